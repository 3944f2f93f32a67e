"""The online loop: it assesses each result as it comes, and regroups players every so often."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from squadsense_models.styles.assessment import Assessment
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.forecast import Forecasts, forecasts
from squadsense_models.styles.outcome import Skip, log_outcome
from squadsense_models.styles.player import Player, digest
from squadsense_models.styles.regrouping.backlog import Backlog
from squadsense_models.styles.regrouping.reassignment import reassign
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.rows import encode_choices, encode_row
from squadsense_models.styles.standing import has_settled, has_style
from squadsense_models.styles.vocabulary import Vocabulary

MODEL_VERSION = "styles-1"
_FIRST_BATCH = 32
_LISTED = 0.001  # the least membership that an assessment shows

_Entry = tuple[MatchResult, Player, bytes, bytes, float]
"""A result that counts, with its player, its match's digest, its encoded choices and its log outcome."""


class Learner:
    """The state of a `StyleModel` and how results change it. Only what `StyleModel` documents is public."""

    def __init__(
        self,
        config: StyleConfig | None = None,
        catalogue: Catalogue | None = None,
        players: dict[str, Player] | None = None,
    ) -> None:
        self.config = config or StyleConfig()
        self.catalogue = catalogue or Catalogue.start(self.config)
        self.catalogue.check(self.config)
        self.players = {} if players is None else players
        self.pending = {player_id for player_id, player in self.players.items() if player.notes}
        """Ids of the players with results that are not yet in the catalogue."""
        self._resume()

    def learning(self, results: Sequence[MatchResult]) -> Iterator[Assessment | Skip]:
        """Learn each result, and yield its assessment while `catalogue` is as that result left it. Read to the end.

        Results are forecast a run at a time, in one compiled call. A run ends before any result that depends on how
        the others turn out, so where runs end makes no difference.
        """
        run: dict[str, _Entry] = {}
        for result in results:
            player_id, outcome = result.player_id, log_outcome(result, self.config)
            if player_id in run:
                yield from self._learn(run)
            player, match = self.players.get(player_id) or Player(), digest(result.match_id)
            if isinstance(outcome, Skip) or player.has_played(match):
                yield from self._learn(run)
                yield outcome if isinstance(outcome, Skip) else Skip.REPEAT
                continue

            vocabulary, indicators = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
            adopted = player.notes and player_id not in self.pending  # left pending by another worker
            if adopted or player.full or vocabulary is not self.catalogue.vocabulary:
                yield from self._learn(run)
                self._make_way(result, player, vocabulary)
            run[player_id] = result, player, match, encode_choices(vocabulary.numbers(result), indicators), outcome
            if self._backlog + len(run) >= self._due:
                yield from self._learn(run)
        yield from self._learn(run)

    def _pending_players(self) -> list[Player]:
        return [self.players[player_id] for player_id in sorted(self.pending)]

    def _resume(self) -> None:
        """Derive all that changes between reassignments from the catalogue and the pending players."""
        backlog = Backlog.of(self._pending_players())
        self._tracker = backlog.tracker(self.catalogue)
        self._backlog = len(backlog)
        seen = self.catalogue.results  # the less there is to go on, the more a batch can change
        self._due = min(self.config.reassign_every, max(_FIRST_BATCH + 7 * math.isqrt(seen), seen // 36))
        self._turn = int(backlog.turn.max(initial=-1)) + 1

    def _reassign(self, ts: float) -> None:
        self.catalogue = reassign(self.catalogue, self._pending_players(), self.config.seed, float(ts))
        self.pending.clear()
        self._resume()

    def _make_way(self, result: MatchResult, player: Player, vocabulary: Vocabulary) -> None:
        """Take in the player's pending results and the result's new choices. Reassign early if their record is full."""
        if player.notes:
            self.pending.add(result.player_id)
        if player.full:
            self._reassign(result.ts)
        if vocabulary is not self.catalogue.vocabulary:
            self.catalogue = self.catalogue.widened(vocabulary)
        self._resume()

    def _learn(self, run: dict[str, _Entry]) -> Iterator[Assessment]:
        """Learn from a run of results, and empty it."""
        if not run:
            return
        results, players, matches, choices, outcomes = zip(*run.values(), strict=True)
        self.players.update(zip(run, players, strict=True))
        self.pending.update(run)
        run.clear()
        arrays = self._forecast(players, map(encode_row, choices), outcomes)
        found = Forecasts(*[array.tolist() for array in arrays])  # a list is quicker to index
        for j, (result, player) in enumerate(zip(results, players, strict=True)):
            player.record(matches[j], choices[j], self._turn, *found.stored[j])
            k = found.likeliest[j]
            assessment = self._assess(player, found.expected[j], found.surprise[j], found.memberships[j], k)
            moved = self.catalogue.places.get(player.settled_in) != k
            if moved and has_settled(found.tenure[j], assessment.probability):
                player.settle(self.catalogue.styles[k].key, result.ts)
            self._turn += 1
            self._backlog += 1
            if self._backlog >= self._due:
                self._reassign(result.ts)
            yield assessment

    def _forecast(self, players: Sequence[Player], rows: Iterable[bytes], outcomes: Sequence[float]) -> Forecasts:
        known, windows = self.catalogue, [player.window + row for player, row in zip(players, rows, strict=True)]
        return forecasts(
            np.frombuffer(b"".join(windows), np.uint8),
            np.array(list(accumulate(map(len, windows)))),
            np.array([known.places.get(player.pooled_in, -1) for player in players]),
            np.array(outcomes),
            known.scales,
            self._tracker,
            known.mixture,
            known.average,
        )

    def _predict(self, player: Player, row: bytes) -> Assessment:
        found = self._forecast([player], [row], [math.nan])
        return self._assess(player, found.expected.item(), 0.0, found.memberships[0].tolist(), found.likeliest.item())

    def _expect(self, player: Player, row: bytes) -> float:
        return self._predict(player, row).expected_log_score

    def _assess(self, player: Player, expected: float, surprise: float, shares: list[float], k: int) -> Assessment:
        ids, style_id, name, probability = self.catalogue.ids, None, None, 0.0
        if ids and has_style(player.matches, shares[k]):
            style_id, name, probability = ids[k], self.catalogue.styles[k].name, shares[k]
        if style_id and probability > 1 - _LISTED:
            listed = {style_id: probability}
        else:
            listed = {id_: share for id_, share in zip(ids, shares, strict=False) if share >= _LISTED}
        return Assessment(
            style_id, name, probability, listed, player.sticky, player.hybrid, expected, surprise, MODEL_VERSION
        )
