"""The HTTP server: events in, labels and alerts out, lookups, and the dashboard."""
