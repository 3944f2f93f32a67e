"""The online model: it assesses each result as it comes, and regroups players every so often."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np

from squadsense_models.styles import snapshot
from squadsense_models.styles.assessment import Assessment
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.forecast import Forecasts, forecasts
from squadsense_models.styles.outcome import Skip, log_outcome
from squadsense_models.styles.player import Player, digest
from squadsense_models.styles.regrouping.backlog import Backlog
from squadsense_models.styles.regrouping.reassignment import reassign
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.rows import encode_choices, encode_row
from squadsense_models.styles.standing import has_settled, has_style
from squadsense_models.styles.views import matchmaking, summaries
from squadsense_models.styles.views.box_plots import Box, box_plots
from squadsense_models.styles.views.coaching import Coaching, coach
from squadsense_models.styles.views.profile import PlayerStyle, profile
from squadsense_models.styles.vocabulary import Vocabulary

MODEL_VERSION = "styles-1"
_FIRST_BATCH = 32
_LISTED = 0.001  # the least membership that an assessment shows

_Entry = tuple[MatchResult, Player, bytes, bytes, float]
"""A result that counts, with its player, its match's digest, its encoded choices and its log outcome."""


class StyleModel:
    """Learns play styles from a stream of results.

    All its state is `catalogue` and `players`. A model built from a catalogue and the `pending` players carries on
    exactly as the one they came from would. Between calls, the caller may add stored players to `players` and
    delete any that are not pending.
    """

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

    def learn_one(self, result: MatchResult) -> Assessment | Skip:
        """Forecast a result, then learn from it."""
        return self.learn_many([result])[0]

    def learn_many(self, results: Iterable[MatchResult]) -> list[Assessment | Skip]:
        """The same as `learn_one` for each in turn, and several times faster."""
        return list(self.learning(list(results)))

    def learning(self, results: Sequence[MatchResult]) -> Iterator[Assessment | Skip]:
        """Not public. `learn_many` with a pause after each result, when `catalogue` is as that result left it.

        It must be read to its end. Results are forecast a run at a time, and a run ends at any result that depends on
        how the others turn out.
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

    def predict_one(self, result: MatchResult) -> Assessment:
        """The forecast for a match and the player's present style. The outcome is not read, and nothing changes."""
        player, vocabulary = self.players.get(result.player_id) or Player(), self.catalogue.vocabulary
        choices = encode_choices(vocabulary.numbers(result), vocabulary.indicators(vocabulary.choices(result)))
        return self._predict(player, encode_row(choices))

    def forget(self, player_id: str) -> None:
        """Erase a player, who must be in `players` to be taken out of their style's size."""
        if (player := self.players.pop(player_id, None)) is not None:
            self.catalogue = self.catalogue.without(player)
            self.pending.discard(player_id)
            self._resume()

    def styles(self) -> list[summaries.StyleSummary]:
        """The living styles, largest first."""
        return summaries.summarise(self.catalogue)

    def history(self) -> list[StyleChange]:
        """The last 500 births, merges and deaths, oldest first."""
        return list(self.catalogue.history)

    def resolve(self, style_id: str) -> str | None:
        """The living style that an id now stands for, or None if it died or never was."""
        return self.catalogue.resolve(style_id)

    def health(self) -> summaries.Health:
        return summaries.health(self.catalogue)

    def profile(self, player_id: str) -> PlayerStyle:
        """A player's style, judged against today's catalogue. Raises KeyError if they are not in `players`."""
        player = self.players[player_id]
        return profile(self.catalogue, player, self._predict(player, encode_row(b"")))

    def coach(self, player_id: str) -> Coaching:
        """The roles, modes and maps where a player does best and worst."""
        return coach(self.catalogue, self.players[player_id])

    def box_plots(self, player_id: str) -> list[Box]:
        """A player's recent log scores: overall, and for each role, mode and map that they have played."""
        return box_plots(self.catalogue, self.players[player_id])

    def balance(
        self, player_ids: Sequence[str], *, mode: str | None = None, map: str | None = None, teams: int = 2
    ) -> matchmaking.Lineup:
        """Split players into teams whose sizes differ by one at most. Unknown players count as average."""
        venue = {kind: " ".join(name.split()).casefold() for kind, name in (("mode", mode), ("map", map)) if name}
        prospects = [
            matchmaking.prospect(self.catalogue, self.players.get(player_id) or Player(), venue, self._expect)
            for player_id in player_ids
        ]
        return matchmaking.lineup(self.catalogue, player_ids, prospects, teams)

    def save(self, path: str | Path, *, bookmark: dict[int, int] | None = None) -> None:
        """Write the settings, the catalogue and all of `players` to one file, with a note of the offsets reached."""
        snapshot.write(Path(path), self.config, self.catalogue, self.players, bookmark)

    @classmethod
    def load(cls, path: str | Path, config: StyleConfig | None = None) -> Self:
        """Restore a saved model, with the settings that it had unless others are given."""
        saved, catalogue, players = snapshot.read(Path(path))
        return cls(config or saved, catalogue, players)

    def _pending_players(self) -> list[Player]:
        return [self.players[player_id] for player_id in sorted(self.pending)]

    def _resume(self) -> None:
        """Derive all that changes between reassignments from the catalogue and the pending players."""
        backlog = Backlog.of(self._pending_players())
        self._tracker = backlog.tracker(self.catalogue)
        self._backlog = len(backlog)
        self._due = min(self.config.reassign_every, _FIRST_BATCH + 7 * math.isqrt(self.catalogue.results))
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
        found = self._forecast(players, map(encode_row, choices), outcomes)
        columns = (column.tolist() for column in found)
        for result, player, match, chosen, expected, surprise, shares, k, tenure, stored in zip(
            results, players, matches, choices, *columns, strict=True
        ):
            player.record(match, chosen, self._turn, *stored)
            assessment = self._assess(player, expected, surprise, shares, k)
            if self.catalogue.places.get(player.settled_in) != k and has_settled(tenure, assessment.probability):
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
