"""Events in and out: the public names of the reader, and the shape of what games get back.

The reader itself is `squadsense_models.events`, since the models use it too.
"""

from squadsense_models.events.faults import Fault, FaultCode, LimitExceeded, Limits
from squadsense_models.events.normalize import Profile
from squadsense_models.events.reader import Reader, read_events
from squadsense_models.events.schema import Incoming, encode

__all__ = ["Fault", "FaultCode", "Incoming", "LimitExceeded", "Limits", "Profile", "Reader", "encode", "read_events"]
