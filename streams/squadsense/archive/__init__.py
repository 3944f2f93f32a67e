"""The archive: past matches as plain Parquet, in a folder or on S3.

`schema` defines the tables, `storage` holds their files, and `index` says which files have a match. `writer` and its
two kinds add rows, and `erasure` takes players out. `reader` reads a match back.
"""
