"""What runs the stages: over files in memory, or over a topic's partitions with checkpoints in Redis."""
