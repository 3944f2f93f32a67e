"""What the styles model says of a result."""

from dataclasses import dataclass


@dataclass(slots=True)
class Assessment:
    """The forecast that was made before the result was seen, and the player's style now that it has been."""

    style_id: str | None
    """None until there is evidence."""
    style_name: str | None
    probability: float
    """Of `style_id`, or 0 if there is none."""
    memberships: dict[str, float]
    """Probabilities by style id, leaving out those under a thousandth."""
    sticky: bool
    hybrid: bool
    expected_log_score: float
    surprise: float
    """The miss, in standard deviations."""
    model_version: str
    archetype_id: str | None = None
    """None until there is evidence."""
    archetype_name: str | None = None
    archetype_probability: float = 0.0
