"""Fights: which enemy squads are trading hits and kills, and which soon will."""
