"""Fights to train on: `troops` follow `scripts`, and `telemetry` reports them as a game would."""
