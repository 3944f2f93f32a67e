"""The one reader of incoming events."""
