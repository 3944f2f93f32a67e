"""Runs the stages: as Faust agents on Kafka or on queues in memory, or over files for `replay`."""
