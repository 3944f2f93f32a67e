"""What the archive costs to write and to study."""
