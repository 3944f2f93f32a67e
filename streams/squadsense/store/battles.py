"""What tactics need of a live match. Its last minute is a ring of frames, so a write has only those that are new."""

import logging
from collections.abc import Iterator, Sequence

import msgspec

from squadsense.alerts import TacticAlerts
from squadsense.events.outgoing import AlertEvent
from squadsense.store.connection import Store
from squadsense.store.transaction import Argument, Transaction
from squadsense_models.tactics.model import Battle, Header, Held
from squadsense_models.tactics.window import FRAMES, Frame, Minute, Shot, SquadKey

log = logging.getLogger(__name__)

FIRE_SHOWN_S = 3
_HEADER = b"battle"  # the field beside the frames', which are numbers


class BattleView(msgspec.Struct, array_like=True):
    held: dict[SquadKey, Held]
    alerts: list[AlertEvent]
    fire: list[Shot]


_encode = msgspec.msgpack.Encoder().encode
_decode_header = msgspec.msgpack.Decoder(tuple[Header, TacticAlerts | None]).decode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


def view_of(battle: Battle, watch: TacticAlerts | None) -> BattleView:
    return BattleView(battle.header.held, [*watch.firing.values()] if watch else [], battle.minute.fire(FIRE_SHOWN_S))


def save_battle(write: Transaction, match_id: str, battle: Battle | None, watch: TacticAlerts | None) -> None:
    key = write.keys.battle(match_id)
    if battle is None or battle.minute.is_new:
        write.add("DEL", key)
    if battle:
        fields: list[Argument] = [_HEADER, _encode((battle.header, watch))]
        for frame in battle.minute.take_unsaved():
            fields += frame.second % FRAMES, _encode(frame)
        write.add("HSET", key, *fields)


def read_battles(store: Store, match_ids: Sequence[str]) -> Iterator[tuple[str, Battle, TacticAlerts | None]]:
    pipeline = store.redis.pipeline(transaction=False)
    for match_id in match_ids:
        pipeline.hgetall(store.keys.battle(match_id))
    for match_id, fields in zip(match_ids, pipeline.execute(), strict=True):
        try:
            if fields:
                header, watch = _decode_header(fields.pop(_HEADER))
                yield match_id, Battle(header, Minute(header.clock, map(_decode_frame, fields.values()))), watch
        except (KeyError, ValueError) as error:
            log.error("a match's tactics start afresh", extra={"match_id": match_id, "cause": repr(error)})
