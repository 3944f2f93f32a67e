"""Which squads have been sending, so that the gateway can refuse one too many before it reaches Kafka."""

from collections import OrderedDict

from squadsense.settings import Settings

Squad = tuple[str, str | None, str]


class Roster:
    def __init__(self, settings: Settings) -> None:
        self._heard: OrderedDict[Squad, float] = OrderedDict()  # the quietest first
        self._idle_s = settings.idle_s
        self._limit = settings.limits.live_squads

    def has_room_for(self, squad: Squad) -> bool:
        return len(self._heard) < self._limit or squad in self._heard

    def hear(self, squad: Squad, now: float) -> None:
        self._heard[squad] = now
        self._heard.move_to_end(squad)

    def end(self, match_id: str) -> None:
        for squad in [squad for squad in self._heard if squad[0] == match_id]:
            del self._heard[squad]

    def expire(self, now: float) -> None:
        while self._heard and now - next(iter(self._heard.values())) > self._idle_s:
            self._heard.popitem(last=False)
