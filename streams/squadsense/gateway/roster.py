"""Which squads have been sending, so that the gateway can refuse one too many before it reaches Kafka."""

from collections import OrderedDict

from squadsense.settings import Settings

Squad = tuple[str, str | None, str | None]


class Roster:
    """Squads are known by their hashes, which are quicker to look up. A collision would only let one more in."""

    def __init__(self, settings: Settings) -> None:
        self._heard: OrderedDict[int, tuple[float, str]] = OrderedDict()  # when, and in what match; the quietest first
        self._matches: dict[str, set[int]] = {}
        self._idle_s = settings.idle_s
        self._limit = settings.limits.live_squads

    def __len__(self) -> int:
        return len(self._heard)

    def admit(self, squad: Squad, now: float) -> bool:
        """False if the squad is new and there is no room for it."""
        if known := self._heard.get(key := hash(squad)):
            if now - known[0] > 1:  # near enough, for squads that send ten times as often
                self._heard[key] = now, known[1]
                self._heard.move_to_end(key)
        elif len(self._heard) < self._limit:
            self._heard[key] = now, squad[0]
            self._matches.setdefault(squad[0], set()).add(key)
        else:
            return False
        return True

    def end(self, match_id: str) -> None:
        for key in self._matches.pop(match_id, ()):
            del self._heard[key]

    def expire(self, now: float) -> int:
        """Returns how many are left."""
        while self._heard and now - next(iter(self._heard.values()))[0] > self._idle_s:
            key, (_, match_id) = self._heard.popitem(last=False)
            self._matches[match_id].remove(key)
            if not self._matches[match_id]:
                del self._matches[match_id]
        return len(self)
