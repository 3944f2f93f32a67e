"""The online model: it assesses each result as it comes, and reassigns players every so often."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from squadsense_models.errors import StateError
from squadsense_models.events.reader import read_records
from squadsense_models.records import MatchResult
from squadsense_models.styles import storage
from squadsense_models.styles.analysis import StyleView
from squadsense_models.styles.archetypes import update_habits
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import FieldCheck, Skip, StyleConfig, log_length, log_outcome, read_won
from squadsense_models.styles.features import encode_row
from squadsense_models.styles.forecast import Assessment, Match, forecast_matches
from squadsense_models.styles.player import Player
from squadsense_models.styles.reassign import Backlog, reassign
from squadsense_models.styles.simulate import simulate_results
from squadsense_models.styles.winning import encode_outcome
from squadsense_models.tables import Answers, Table

_FIRST_BATCH = 32
_RESULTS_A_PLAYER = 7  # in a batch, so that reassigning them costs less than forecasting their results did
# What it takes for a style to enter a player's progression. Just after a change, old and new can pass for a third.
_SETTLED_MATCHES, _SETTLED_PROBABILITY = 16, 0.95


class _Queued(Match, kw_only=True):
    """A result that counts, and is waiting to be forecast with the rest of its run."""

    result: MatchResult
    note: tuple[float, int]
    """The last two fields of a player's `NOTE`."""


@dataclass(frozen=True)
class Snapshot:
    config: StyleConfig
    catalogue: bytes
    players: dict[str, bytes]
    bookmark: dict[int, int] | None = None
    """The offset that the model has reached in each partition of its source."""
    source: str | None = None
    """The id of that source."""
    erased: dict[str, float] | None = None
    """When each erasure that the model has had was asked for, by a hash of the id."""

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            return storage.unpack("snapshot", Path(path).read_bytes(), cls)
        except StateError as error:
            raise StateError(f"{path}: {error}") from error


class StyleModel(StyleView):
    """Learns play styles and archetypes from a stream of match results.

    All its state is `catalogue` and `players`. A model built from a catalogue and the `pending` players carries on
    exactly as the one they came from would. Between calls, the caller may add stored players to `players` and
    delete any that are not pending.

    Args:
        config: The settings. By default, `StyleConfig()`.
        catalogue: Shared state to carry on from. By default, nothing is known.
        players: Players to carry on with, by id. The model keeps this dict, and changes it.

    Raises:
        StateError: The catalogue was learned with another outcome or other features.

    >>> from squadsense_models.styles import simulate_results
    >>> model = StyleModel()
    >>> assessments = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> [style.name for style in model.styles()]
    ['Below average', 'All-Star']
    >>> model.profile("p0").style_name
    'All-Star'
    """

    def __init__(
        self,
        config: StyleConfig | None = None,
        catalogue: Catalogue | None = None,
        players: dict[str, Player] | None = None,
    ) -> None:
        config = config or StyleConfig()
        super().__init__(config, catalogue, {} if players is None else players)
        self.pending = {player_id for player_id, player in self.players.items() if player.notes}
        """Ids of the players with results that are not yet in the catalogue."""
        self._field_check = FieldCheck(self.config)
        self._replay_backlog()

    def learn_one(self, result: MatchResult) -> Assessment | Skip:
        """Forecast a result and then learn from it, or return why it does not count."""
        (answer,) = self.learn_each([result])
        return answer

    def learn_many(self, results: Iterable[MatchResult | object] | Table) -> Answers[Assessment | Skip]:
        """Give the same answers as `learn_one` would for each result in turn, in less time.

        Args:
            results: Results, dicts, or a pandas, Polars or Arrow table. Events of other types are passed over.

        Returns:
            A list with an answer for each result, which also has `to_pandas`, `to_polars` and `to_arrow`.
        """
        given = read_records(results, MatchResult, styles=self.config)
        return Answers(
            self.learn_each(given),
            lambda: ({"match_id": r.match_id, "player_id": r.player_id, "ts": r.ts} for r in given),
        )

    def learn_each(self, results: Sequence[MatchResult]) -> Iterator[Assessment | Skip]:
        """Yield each result's answer while `catalogue` is as that result left it. The caller must read to the end.

        Results are forecast a run at a time, which is quicker. A run ends before any result that depends on how the
        others turn out, so where runs end makes no difference.
        """
        run: dict[str, _Queued] = {}
        for result in results:
            self._field_check.observe(result)
            player_id, outcome = result.player_id, log_outcome(result, self.config)
            if player_id in run:
                yield from self._learn_run(run)
            player = self._find(player_id)
            if isinstance(outcome, Skip) or player.has_played(result.match_id, result.ts, outcome):
                yield from self._learn_run(run)
                yield outcome if isinstance(outcome, Skip) else Skip.REPEAT
                continue

            vocabulary, overflow = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
            left_by_another_worker = player.notes and player_id not in self.pending
            if left_by_another_worker or player.is_full or vocabulary is not self.catalogue.vocabulary:
                yield from self._learn_run(run)
                overflow = self._make_room(result, player)
                player, vocabulary = self._find(player_id), self.catalogue.vocabulary
            if self.config.habits:
                player.habits = update_habits(player.habits, result, self.config.habits)
            choices, length = vocabulary.encode(result), log_length(result, self.config)
            excess = self.catalogue.lengths.excess(length, vocabulary.mode_column(result))
            run[player_id] = _Queued(player, choices, excess, outcome, result=result, note=(length, overflow))
            self.pending.add(player_id)
            if self._is_due(self._backlog + len(run)):
                yield from self._learn_run(run)
        yield from self._learn_run(run)

    def predict_one(self, result: MatchResult) -> Assessment:
        """Return the forecast for a match and the player's present style. The outcome is not read; nothing changes."""
        catalogue, vocabulary, player = self.catalogue, self.catalogue.vocabulary, self._find(result.player_id)
        excess = catalogue.lengths.excess(log_length(result, self.config), vocabulary.mode_column(result))
        match = Match(player, vocabulary.encode(result), excess)
        return next(forecast_matches(catalogue, self._kalman, [match])).assessment

    def forget(self, player_id: str) -> None:
        """Erase a player, who must be in `players` to be taken out of their style's statistics."""
        if (player := self.players.pop(player_id, None)) is not None:
            self.catalogue = self.catalogue.without_player(player)
            self.pending.discard(player_id)
            self._replay_backlog()

    def save(self, path: str | Path, **position: Any) -> None:
        """Write the settings, the catalogue and all of `players` to one file, with any further fields of `Snapshot`."""
        players = {player_id: self.players[player_id].to_bytes() for player_id in sorted(self.players)}
        snapshot = Snapshot(self.config, self.catalogue.to_bytes(), players, **position)
        # Written beside the file and then moved, so that a crash cannot spoil the last good snapshot.
        partial = Path(f"{Path(path)}.partial")
        try:
            partial.write_bytes(storage.pack("snapshot", snapshot))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | Path, config: StyleConfig | None = None) -> Self:
        """Restore a saved model, with the settings that it had unless others are given. May raise `StateError`."""
        snapshot = Snapshot.read(path)
        players = {player_id: Player.from_bytes(data) for player_id, data in snapshot.players.items()}
        return cls(config or snapshot.config, Catalogue.from_bytes(snapshot.catalogue), players)

    @classmethod
    def warm_up(cls) -> None:
        """Load or compile all the kernels, by running them on a few results."""
        model = cls()
        model.learn_many(simulate_results(players=4, results=_FIRST_BATCH + 1, styles=1).results)
        model._replay_backlog()

    def _learn_run(self, run: dict[str, _Queued]) -> Iterator[Assessment]:
        """Learn from a run of results, each of a different player, and empty it."""
        if not (queued := list(run.values())):
            return
        run.clear()
        for each, forecast in zip(queued, forecast_matches(self.catalogue, self._kalman, queued), strict=True):
            result, player, (outcome, residual, *errors) = each.result, each.player, forecast.steps
            row, won = encode_row(each.choices, outcome, residual), encode_outcome(read_won(result), each.excess_length)
            player.add_row(result, row, won, note=(self._turn, *errors, *each.note))
            player.style, player.archetype = forecast.style, forecast.archetype
            if forecast.tenure >= _SETTLED_MATCHES and forecast.assessment.probability >= _SETTLED_PROBABILITY:
                self._settle(player, forecast.tenure)
            self.players[result.player_id] = player
            self._turn += 1
            self._backlog += 1
            if self._is_due(self._backlog):  # only ever at a run's last result
                self._reassign(result.ts)
            yield forecast.assessment

    def _settle(self, player: Player, tenure: int) -> None:
        """Note that a player is almost certainly of their style. It is a new stage only if it was they who changed."""
        key, catalogue = player.style.key, self.catalogue
        if key != player.settled_in or player.confirmed_at != catalogue.reassignments:
            if (is_renaming := catalogue.has_moved_under(player, key, tenure)) or key != player.settled_in:
                player.add_to_progression(key, replacing_last=is_renaming)
            player.confirmed_at = catalogue.reassignments

    def _make_room(self, result: MatchResult, player: Player) -> int:
        """Take in the player's pending results and the result's new choices, and return its overflow hash."""
        if player.notes:
            self.pending.add(result.player_id)
        if player.is_full:
            self._reassign(result.ts)
        vocabulary, overflow_hash = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
        if vocabulary is not self.catalogue.vocabulary:
            self.catalogue = self.catalogue.with_vocabulary(vocabulary)
        self._replay_backlog()
        return overflow_hash

    def _is_due(self, backlog: int) -> bool:
        return backlog >= self._least_batch and backlog >= min(_RESULTS_A_PLAYER * len(self.pending), self._most_batch)

    def _reassign(self, ts: float) -> None:
        self.catalogue = reassign(self.catalogue, self._pending_players(), self.config, float(ts))
        self.pending.clear()
        self._replay_backlog()

    def _pending_players(self) -> list[Player]:
        self.players |= {id_: self._find(id_) for id_ in self.pending}
        return [self.players[id_] for id_ in sorted(self.pending)]

    def _replay_backlog(self) -> None:
        """Derive all that changes between reassignments from the catalogue and the pending players."""
        backlog = Backlog(self._pending_players())
        self._kalman = backlog.replay(self.catalogue)
        self._backlog, self._turn = len(backlog), int(backlog.turns.max(initial=-1)) + 1
        seen = self.catalogue.results  # the less there is to go on, the more a batch can change
        self._least_batch = min(self.config.reassign_every, max(_FIRST_BATCH + 7 * math.isqrt(seen), seen // 36))
        self._most_batch = min(self.config.reassign_every, seen // 8)
