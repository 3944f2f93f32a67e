"""Store what tactics know of a live match: a hash with its state, and a ring of its last minute's frames.

A write has only the frames that have changed.
"""

import logging
import math
from collections.abc import Iterator, Sequence

import msgspec

from squadsense.alerts import TacticAlerts
from squadsense.events.outputs import AlertEvent
from squadsense.store.connection import Store
from squadsense.store.transaction import Argument, Transaction
from squadsense_models.fights.tracker import SquadKey
from squadsense_models.tactics.model import Battle, HeldTactic, MatchState
from squadsense_models.tactics.window import MAX_FRAMES, Frame, Shot, Window

log = logging.getLogger(__name__)

FIRE_SHOWN_S = 3
_STATE_FIELD = b"battle"  # the frames' fields are numbers


class BattleView(msgspec.Struct, array_like=True):
    """The tactics' part of a match's live view."""

    held: dict[SquadKey, HeldTactic]
    alerts: list[AlertEvent]
    fire: list[Shot]


_encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(tuple[MatchState, TacticAlerts | None]).decode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


def view_of(battle: Battle | None) -> BattleView | None:
    if battle is None or battle.state.active_from == math.inf:
        return None
    firing = list(battle.alerts.firing.values()) if battle.alerts else []
    return BattleView(battle.state.held, firing, battle.window.recent_shots(FIRE_SHOWN_S))


def save_battle(write: Transaction, match_id: str, battle: Battle | None) -> None:
    """Write what has changed, or with no `battle` delete the match."""
    key = write.keys.battle(match_id)
    if battle is None or battle.window.unsaved_from == -math.inf:
        write.add("DEL", key)
    if battle:
        since, battle.window.unsaved_from = battle.window.unsaved_from, math.inf
        fields: list[Argument] = [_STATE_FIELD, _encode((battle.state, battle.alerts))]
        for second in [second for second in battle.window.frames if second >= since]:
            fields += second % MAX_FRAMES, _encode(battle.window.frames[second])
        write.add("HSET", key, *fields)


def read_battles(store: Store, match_ids: Sequence[str]) -> Iterator[tuple[str, Battle]]:
    pipeline = store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hgetall(store.keys.battle(match_id))
    for match_id, fields in zip(match_ids, pipeline.execute(), strict=True):
        try:
            if fields:
                state, alerts = _decode_state(fields.pop(_STATE_FIELD))
                window = Window(state.clock, map(_decode_frame, fields.values()))
                yield match_id, Battle(match_id, state, window, alerts)
        except (KeyError, ValueError) as error:
            log.error("a match's tactics start afresh", extra={"match_id": match_id, "cause": repr(error)})
