"""The demo: a game that plays itself, or a recording, fed to the running system."""
