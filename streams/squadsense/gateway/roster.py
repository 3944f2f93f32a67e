"""Which squads have been sending, so that the gateway can refuse one too many before it reaches Kafka."""

from collections import OrderedDict

from squadsense.settings import Settings

Squad = tuple[str, str | None, str | None]


class Roster:
    def __init__(self, settings: Settings) -> None:
        self._heard: OrderedDict[Squad, float] = OrderedDict()  # the quietest first
        self._matches: dict[str, set[Squad]] = {}
        self._idle_s = settings.idle_s
        self._limit = settings.limits.live_squads

    def __len__(self) -> int:
        return len(self._heard)

    def admit(self, squad: Squad, now: float) -> bool:
        """False if the squad is new and there is no room for it."""
        heard = self._heard.get(squad)
        if heard is not None and now - heard < 1:  # near enough, for squads that send ten times as often
            return True
        if heard is not None:
            self._heard.move_to_end(squad)
        elif len(self._heard) < self._limit:
            self._matches.setdefault(squad[0], set()).add(squad)
        else:
            return False
        self._heard[squad] = now
        return True

    def end(self, match_id: str) -> None:
        for squad in self._matches.pop(match_id, ()):
            del self._heard[squad]

    def expire(self, now: float) -> int:
        """Returns how many are left."""
        while self._heard and now - next(iter(self._heard.values())) > self._idle_s:
            squad, _ = self._heard.popitem(last=False)
            self._matches[squad[0]].remove(squad)
            if not self._matches[squad[0]]:
                del self._matches[squad[0]]
        return len(self)
