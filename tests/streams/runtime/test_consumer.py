"""What the adapter does with no broker. tests/system has the rest."""

import pytest

from squadsense.errors import UserError
from squadsense.runtime.faust_app import PRIVATE, KafkaSource
from squadsense.settings import Settings


@pytest.mark.parametrize(("owner", "name"), [(owner, name) for owner, names in PRIVATE.items() for name in names])
def test_a_faust_that_lacks_a_private_name_is_refused_at_start(owner, name, monkeypatch, tmp_path):
    for ancestor in owner.__mro__:
        if name in vars(ancestor):
            monkeypatch.delattr(ancestor, name)
    with pytest.raises(UserError, match=f"has no {name}.*pins"):
        KafkaSource(Settings(), "styles", "topic", 1, str(tmp_path), "worker", list)
