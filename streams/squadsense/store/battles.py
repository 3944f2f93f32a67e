"""Store what tactics know of a live match: a hash with its state, and a ring of its last minute's frames.

A write has only the frames that have changed.
"""

import logging
from collections.abc import Iterator, Sequence

import msgspec

from squadsense.alerts import TacticAlerts
from squadsense.events.outputs import AlertEvent
from squadsense.store.connection import Store
from squadsense.store.transaction import Argument, Transaction
from squadsense_models.tactics.model import Battle, HeldTactic, MatchState
from squadsense_models.tactics.window import MAX_FRAMES, Frame, Shot, SquadKey, Window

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


def view_of(battle: Battle, alerts: TacticAlerts | None) -> BattleView:
    firing = list(alerts.firing.values()) if alerts else []
    return BattleView(battle.state.held, firing, battle.window.recent_shots(FIRE_SHOWN_S))


def save_battle(write: Transaction, match_id: str, battle: Battle | None, alerts: TacticAlerts | None) -> None:
    """Write what has changed, or with no `battle` delete the match."""
    key = write.keys.battle(match_id)
    if battle is None or battle.window.replaces_stored:
        write.add("DEL", key)
    if battle:
        fields: list[Argument] = [_STATE_FIELD, _encode((battle.state, alerts))]
        for frame in battle.window.take_unsaved():
            fields += frame.second % MAX_FRAMES, _encode(frame)
        write.add("HSET", key, *fields)


def read_battles(store: Store, match_ids: Sequence[str]) -> Iterator[tuple[Battle, TacticAlerts | None]]:
    pipeline = store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hgetall(store.keys.battle(match_id))
    for match_id, fields in zip(match_ids, pipeline.execute(), strict=True):
        try:
            if fields:
                state, alerts = _decode_state(fields.pop(_STATE_FIELD))
                yield Battle(match_id, state, Window(state.clock, map(_decode_frame, fields.values()))), alerts
        except (KeyError, ValueError) as error:
            log.error("a match's tactics start afresh", extra={"match_id": match_id, "cause": repr(error)})
