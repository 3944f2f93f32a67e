"""Many records as one of Faust's messages, since Faust costs more for each message than a result does to learn."""

from collections.abc import Sequence

from faust.types import Message

from squadsense.broker.topics import Record


class Delivery(Message):
    """All the records of one fetch. To Faust it looks like the last of them, with nothing to decode."""

    def __init__(self, topic: str, records: Sequence[Record], generation: int) -> None:
        last = records[-1]
        super().__init__(topic, last.partition, last.offset, last.arrived, 1, None, None, b"", None)
        self.generation_id = generation
        self.records = records
