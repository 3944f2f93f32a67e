"""Archetypes: how people play, whatever they score. A Dirichlet-process mixture over picks and habits.

`mixture` is the model, `habits` turns statistics into a mix, `refinement` is what a reassignment does to the
archetypes, and `names` says what each is.
"""
