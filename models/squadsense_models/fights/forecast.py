"""Forecast whether two enemy squads who are not fighting will soon trade a kill."""

import numpy as np

_FACTS = (
    "range_m enemy_m crowding people mounted still_s facing moved_m gained_m gained_longer_m "
    "fired_s fired_on_s fired_at_them_s party_facing party_people party_still_s fire_share squad_fired_s"
)
CONTACT = np.dtype([("at", "<c16"), ("squad", "<u4"), *((name, "<f4") for name in _FACTS.split())], align=True)
