import orjson
import pytest

from squadsense.events import Fault
from squadsense.events.outputs import event_id, rejection


def test_ids_that_would_run_together_give_different_events():
    assert event_id("style", "m1", "1p") != event_id("style", "m11", "p")
    assert event_id("formation", "m", None, "a") != event_id("formation", "m", "None", "a")


def test_an_id_never_changes():
    assert event_id("style", "m929", "p158") == "2c649a76e20ee0d9dc17bf8c"


@pytest.mark.parametrize("original", [b'{"a": "\xc3\xa6"}', b"\xff\x00binary"])
def test_a_rejection_keeps_the_original_bytes(original):
    assert rejection(Fault("why", None, "malformed", original), {}).original_bytes == original


def test_the_rejection_of_a_huge_record_fits_in_a_record():
    event = rejection(Fault("why", None, "malformed", b"\x01" * 8_000_000), {})
    assert event.truncated
    assert len(orjson.dumps(event)) < 1_000_000
