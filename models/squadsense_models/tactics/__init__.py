"""Tactics: what a squad is doing to its enemies, from a whole match's positions and combat. `model.py` is the path."""
