"""An archive of many matches with known effects, made without playing them."""

import math
import random
from collections.abc import Iterator

from squadsense.archive.history_writer import HistoryWriter
from squadsense.archive.storage import Archive
from squadsense.archive.tick_writer import TickWriter
from squadsense.archive.writer import GIVE_UP_S
from squadsense.events.outputs import FightRow, FormationSpell, MatchRow, ResultRow, Row, TacticSpell
from squadsense_models.events.schema import CombatEvent
from squadsense_models.records import Side

TEAMS, SECONDS = ("blue", "red"), 900
FORMATIONS = ("wedge", "line", "column", "cluster", "none")
TACTICS = ("flank", "assault", "withdraw", "fortify")
ARCHETYPES = ("Medic", "Sniper", "Engineer")


def write_season(location: str, matches: int, *, squads: int = 2, planted: bool = False, seed: int = 0) -> None:
    """`squads` are of each team. With `planted`, winners favour the wedge and medics, a flank brings a kill, and a
    squad that meets an enemy in line wins the fight.
    """
    archive = Archive(location, create=True)
    chance = random.Random(seed)
    ticks, history = TickWriter(archive), HistoryWriter(archive)
    for n in range(matches):
        for row in _match(f"m{n}", squads, planted, chance):
            if isinstance(row, CombatEvent):
                ticks.add_event(ticks.open.get(row.match_id) or ticks.begin(row.match_id, 0), row)
            else:
                history.add_row(row, 0)
        if n % 200 == 199 or n == matches - 1:
            ticks.close_idle(math.inf)
            for writer in (ticks, history):
                writer.flush(GIVE_UP_S)  # there are no positions to wait for


def _match(match_id: str, squads: int, planted: bool, chance: random.Random) -> Iterator[Row | CombatEvent]:
    winner, map_ = chance.choice(TEAMS), chance.choice(("metro", "caspian"))
    members = {(team, str(n)): [f"{team}-{n}-{unit}" for unit in range(4)] for team in TEAMS for n in range(squads)}
    lines = set()
    for (team, squad_id), own in members.items():
        enemies = [unit for (other, _), units in members.items() if other != team for unit in units]
        favoured = planted and team == winner
        # A squad has habits of its own, so its spells are far from independent.
        habits = [chance.expovariate(1) * (2.5 if favoured and label == "wedge" else 1) for label in FORMATIONS]
        kills = [chance.uniform(0, SECONDS) for _ in range(chance.randrange(12))]
        for start in range(0, SECONDS, 15):
            about, (label,) = (
                (f"{match_id}{team}{squad_id}-{start}", match_id, None, team, squad_id),
                chance.choices(FORMATIONS, habits),
            )
            yield FormationSpell(*about, label, start, start + 15, 0.9, "", own)
            lines |= {(team, squad_id, start)} if label == "line" else set()
            if chance.random() < 0.05:
                tactic = chance.choice(TACTICS)
                yield TacticSpell(*about, tactic, start, start + 10, 0.9, "", None, None, None, {})
                kills += [start + 12] * (planted and tactic == "flank")
        for ts in kills:
            killer, victim = chance.choice(own), chance.choice(enemies)
            yield CombatEvent(kind="kill", match_id=match_id, ts=ts, attacker=killer, victim=victim)
        for player in own:
            (name,) = chance.choices(ARCHETYPES, (2 if favoured else 1, 1, 1))
            result = ResultRow(
                match_id + player, match_id, player, 0, 1000, None, (), "rush", map_, None, team, None, "{}"
            )
            result.archetype_id = result.archetype_name = name
            yield result
    for start in range(0, SECONDS, 90):
        sides = [Side(team, str(start % squads), members[team, str(start % squads)]) for team in TEAMS]
        odds = [1 + 5 * (planted and (side.team, side.squad_id, start) in lines) for side in sides]
        id_, ts, (won,) = f"{match_id}-{start}", start + 5, chance.choices((0, 1), odds)
        yield FightRow(
            id_, match_id, id_, None, ts, "ended", None, None, ts, ts, None, None, 0, won, sides, "", None, None
        )
    yield MatchRow("end", match_id, True, winner)
