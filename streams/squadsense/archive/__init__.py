"""The archive: past matches as plain Parquet, in a folder or on S3.

`schema` defines the tables, `storage` holds their files, and `index` says which files have a match. The two kinds of
`writer` add rows through a `commit`, and `erasure` takes players out. `reader` reads a match back.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["erasure", "reader", "review", "schema", "storage"]

if TYPE_CHECKING:
    from squadsense.archive import erasure, reader, review, schema, storage
else:  # Arrow is slow to load, and not every gateway has an archive

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
