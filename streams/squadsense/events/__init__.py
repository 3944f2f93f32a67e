"""Events in and out: reading what games send, and the shape of what they get back.

An event comes in through `reader`. If it is clean, `decoder` makes one of the classes of `schema` from its bytes in one
call. If not, `spelling` first rewrites its fields. `sources` finds the events of files and tables, `assembler` makes
ticks of positions, and `doubts` asks whether what was read makes sense. Nothing after that checks an event again.
"""

from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded, Limits
from squadsense_models.events.normalize import Profile
from squadsense_models.events.reader import Reader, read_events
from squadsense_models.events.schema import Incoming, encode

__all__ = ["Fault", "FaultCode", "Incoming", "LimitExceeded", "Limits", "Profile", "Reader", "encode", "read_events"]
