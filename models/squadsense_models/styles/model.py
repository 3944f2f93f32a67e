"""The online model: it assesses each result as it comes, and reassigns players every so often."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from squadsense_models.errors import StateError
from squadsense_models.events.reader import read_results
from squadsense_models.records import MatchResult
from squadsense_models.styles import analysis, matchmaking, storage
from squadsense_models.styles.archetypes import update_habits
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import FieldCheck, Skip, StyleConfig, log_length, log_outcome, read_won
from squadsense_models.styles.features import encode_row
from squadsense_models.styles.forecast import Assessment, assess, forecast_matches
from squadsense_models.styles.player import Player
from squadsense_models.styles.reassign import Backlog, reassign
from squadsense_models.styles.win_rates import WinRate, WinTally
from squadsense_models.styles.winning import encode_outcome
from squadsense_models.tables import Answers, Table

_FIRST_BATCH = 32
_PLAYERS_AT_ONCE = 1000
# What it takes for a style to enter a player's progression. Just after a change, old and new can pass for a third.
_SETTLED_MATCHES, _SETTLED_PROBABILITY = 16, 0.95


class _Queued(msgspec.Struct):
    """A result that counts, and is waiting to be forecast with the rest of its run."""

    result: MatchResult
    player: Player
    choices: bytes
    overflow_hash: int
    length: float
    excess_length: float
    log_outcome: float


@dataclass(frozen=True)
class _Snapshot:
    config: StyleConfig
    catalogue: bytes
    players: dict[str, bytes]
    bookmark: dict[int, int] | None
    source: str | None = None
    erased: dict[str, float] | None = None


class StyleModel:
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
        self.config = config or StyleConfig()
        self.catalogue = catalogue or Catalogue.start(self.config)
        self.catalogue.check_settings(self.config)
        self.players = {} if players is None else players
        self.pending = {player_id for player_id, player in self.players.items() if player.notes}
        """Ids of the players with results that are not yet in the catalogue."""
        self._field_check = FieldCheck(self.config)
        self._replay_backlog()

    def learn_one(self, result: MatchResult) -> Assessment | Skip:
        """Forecast a result and then learn from it, or return why it does not count."""
        return self.learn_many([result])[0]

    def learn_many(self, results: Iterable[MatchResult | object] | Table) -> Answers[Assessment | Skip]:
        """Give the same answers as `learn_one` would for each result in turn, in less time.

        Args:
            results: Results, dicts, or a pandas, Polars or Arrow table. Events of other types are passed over.

        Returns:
            A list with an answer for each result, which also has `to_pandas`, `to_polars` and `to_arrow`.
        """
        given = list(read_results(results))
        return Answers(
            self.learn_each(given),
            lambda: ({"match_id": r.match_id, "player_id": r.player_id, "ts": r.ts} for r in given),
        )

    def learn_each(self, results: Sequence[MatchResult]) -> Iterator[Assessment | Skip]:
        """Yield each result's answer while `catalogue` is as that result left it. The caller must read to the end."""
        self._field_check.observe(results)
        outcomes = [log_outcome(result, self.config) for result in results]
        answers = self._learn_in_runs((r, y) for r, y in zip(results, outcomes, strict=True) if isinstance(y, float))
        return (outcome if isinstance(outcome, Skip) else next(answers) for outcome in outcomes)

    def predict_one(self, result: MatchResult) -> Assessment:
        """Return the forecast for a match and the player's present style. The outcome is not read; nothing changes."""
        catalogue, vocabulary = self.catalogue, self.catalogue.vocabulary
        player = catalogue.refresh_player(self.players.get(result.player_id) or Player())
        excess = catalogue.lengths.excess(log_length(result, self.config), vocabulary.mode_column(result))
        outcome = math.nan, catalogue.lengths.slope * excess
        (forecast,) = forecast_matches(catalogue, self._kalman, [player], [vocabulary.encode(result)], [outcome])
        return assess(catalogue, player, forecast)[0]

    def forget(self, player_id: str) -> None:
        """Erase a player, who must be in `players` to be taken out of their style's statistics."""
        if (player := self.players.pop(player_id, None)) is not None:
            self.catalogue = self.catalogue.without_player(player)
            self.pending.discard(player_id)
            self._replay_backlog()

    def styles(self) -> Answers[analysis.StyleSummary]:
        """Return the living styles, largest first. Like the other lists, it has `to_pandas` and its kin."""
        return Answers(analysis.summarise_styles(self.catalogue, self._count_members()))

    def archetypes(self) -> Answers[analysis.ArchetypeSummary]:
        """Return the living archetypes, largest first."""
        return Answers(analysis.summarise_archetypes(self.catalogue, self._count_members()))

    def members(self, group_id: str) -> list[str]:
        """Return the ids of the `players` whose `profile` has this style or archetype, with most matches first."""
        living, profiles = self.resolve(group_id), zip(self.players, self.profiles(), strict=True)
        found = [id_ for id_, each in profiles if living and living in (each.style_id, each.archetype_id)]
        return sorted(found, key=lambda id_: (-self.players[id_].matches, id_))

    def population(self) -> Answers[analysis.Effect]:
        """Return what each choice is worth to the average player, by kind, and the most generous of each first."""
        return Answers(analysis.list_effects(self.catalogue))

    def win_rates(self) -> Answers[WinRate]:
        """Return how often each choice and each archetype won. It is empty unless results say who won."""
        tally = WinTally(self.catalogue)
        for players, profiles in self._profile_pages(list(self.players)):
            tally.add(players, [profile.archetype_id for profile in profiles])
        return Answers(tally.rates())

    def compare(self, since: float | None = None, until: float | None = None) -> analysis.Comparison | None:
        """Return how `population` moved between two values of `ts`, or None if too few results lie between them.

        By default it compares the time when a tenth of the results had come with the present.
        """
        return analysis.compare_times(self.catalogue, since, until)

    def warnings(self) -> list[str]:
        """Return warnings about the settings and the input, each with what to change."""
        return analysis.list_warnings(self.catalogue, self.config)

    def history(self) -> Answers[StyleChange]:
        """Return the last 500 births, merges and deaths, oldest first."""
        return Answers(self.catalogue.history)

    def resolve(self, style_id: str) -> str | None:
        """Return the living style or archetype that an id now stands for, or None if it died or never was."""
        return self.catalogue.living_ids.get(style_id)

    def health(self) -> analysis.Health:
        """Return how well the model has lately been forecasting."""
        return analysis.measure_health(self.catalogue)

    def profile(self, player_id: str) -> analysis.PlayerStyle:
        """Return a player's style, judged against today's catalogue. Raises KeyError if they are not in `players`."""
        return self.profiles([player_id])[0]

    def profiles(self, player_ids: Iterable[str] | None = None) -> Answers[analysis.PlayerStyle]:
        """Return the `profile` of each of these players, or of all. Every size and list of members comes from these."""
        ids = list(self.players if player_ids is None else player_ids)
        profiles = (profile for _, page in self._profile_pages(ids) for profile in page)
        return Answers(profiles, lambda: ({"player_id": id_} for id_ in ids))

    def coach(self, player_id: str) -> analysis.Coaching:
        """Return the choices with which a player clearly does best and worst. Raises KeyError as `profile` does."""
        player = self.catalogue.refresh_player(self.players[player_id])
        return analysis.coach_player(self.catalogue, player, self.profile(player_id))

    def box_plots(self, player_id: str) -> Answers[analysis.Box]:
        """Return a player's recent log scores: overall, and for each role, mode and map that they have played."""
        return Answers(analysis.make_boxes(self.catalogue, self.catalogue.refresh_player(self.players[player_id])))

    def balance(
        self,
        player_ids: Sequence[str],
        *,
        mode: str | None = None,
        map: str | None = None,
        teams: int = 2,
        parties: Sequence[Sequence[str]] = (),
        ratings: Mapping[str, float] | None = None,
        skill: Mapping[str, float] | None = None,
        skill_scale: float = 400.0,
    ) -> matchmaking.Lineup:
        """Split players into teams with even chances of winning, whose sizes differ by one at most.

        Args:
            player_ids: Who is playing. One whom the model does not know counts as average.
            mode: The mode to be played, if it is known.
            map: The map to be played, if it is known.
            teams: How many teams to make.
            parties: Groups of players, each of which must be in one team.
            ratings: Expected scores, by id, to use for players with under five matches.
            skill: The game's own ratings, by id. If it is given, it decides the balance.
            skill_scale: The lead in a team's mean `skill` that gives it odds of ten to one. The default is Elo's.

        Raises:
            ValueError: A player is listed twice, a rating is unusable, or no such teams can be made.
        """
        venue = {kind: " ".join(name.split()).casefold() for kind, name in (("mode", mode), ("map", map)) if name}
        request = matchmaking.Request(player_ids, venue, teams, parties, ratings or {}, skill or {}, skill_scale)
        players = [self.catalogue.refresh_player(self.players.get(id_) or Player()) for id_ in player_ids]
        return matchmaking.make_lineup(self.catalogue, self._kalman, players, request)

    def save(
        self,
        path: str | Path,
        *,
        bookmark: dict[int, int] | None = None,
        source: str | None = None,
        erased: dict[str, float] | None = None,
    ) -> None:
        """Write the settings, the catalogue and all of `players` to one file.

        Args:
            path: The file to write or replace.
            bookmark: The offset that the model has reached in each partition of its source.
            source: The id of that source.
            erased: When each erasure that the model has had was asked for, by a hash of the id.
        """
        players = {player_id: self.players[player_id].to_bytes() for player_id in sorted(self.players)}
        snapshot = _Snapshot(self.config, self.catalogue.to_bytes(), players, bookmark, source, erased)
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
        snapshot = _read_snapshot(Path(path))
        players = {player_id: Player.from_bytes(data) for player_id, data in snapshot.players.items()}
        return cls(config or snapshot.config, Catalogue.from_bytes(snapshot.catalogue), players)

    def _profile_pages(self, player_ids: list[str]) -> Iterator[tuple[list[Player], list[analysis.PlayerStyle]]]:
        catalogue = self.catalogue
        for first in range(0, len(player_ids), _PLAYERS_AT_ONCE):
            page = [catalogue.refresh_player(self.players[id_]) for id_ in player_ids[first : first + _PLAYERS_AT_ONCE]]
            forecasts = forecast_matches(catalogue, self._kalman, page, [b""] * len(page), [(math.nan, 0)] * len(page))
            yield (
                page,
                [
                    analysis.profile_player(catalogue, player, assess(catalogue, player, forecast)[0], forecast.tenure)
                    for player, forecast in zip(page, forecasts, strict=True)
                ],
            )

    def _count_members(self) -> Counter[str]:
        return Counter(filter(None, (id_ for each in self.profiles() for id_ in (each.style_id, each.archetype_id))))

    def _learn_in_runs(self, counted: Iterable[tuple[MatchResult, float]]) -> Iterator[Assessment | Skip]:
        """Learn results a run at a time, with one call of the kernel for each run.

        A run ends before any result that depends on how the others turn out, so where runs end makes no difference.
        """
        run: dict[str, _Queued] = {}
        for result, outcome in counted:
            player_id = result.player_id
            if player_id in run:
                yield from self._learn_run(run)
            player = self.players.get(player_id) or Player()
            if player.has_played(result.match_id, result.ts, outcome):
                yield from self._learn_run(run)
                yield Skip.REPEAT
                continue

            vocabulary, indicators, overflow = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
            left_by_another_worker = player.notes and player_id not in self.pending
            if left_by_another_worker or player.is_full or vocabulary is not self.catalogue.vocabulary:
                yield from self._learn_run(run)
                indicators, overflow = self._make_room(result, player)
                player = self.players.get(player_id, player)

            catalogue, length = self.catalogue, log_length(result, self.config)
            choices = catalogue.vocabulary.encode(result, indicators)
            excess = catalogue.lengths.excess(length, catalogue.vocabulary.mode_column(result))
            player = catalogue.refresh_player(player)
            run[player_id] = _Queued(result, player, choices, overflow, length, excess, outcome)
            if self._backlog + len(run) >= self._batch_size:
                yield from self._learn_run(run)
        yield from self._learn_run(run)

    def _learn_run(self, run: dict[str, _Queued]) -> Iterator[Assessment]:
        """Learn from a run of results, each of a different player, and empty it."""
        if not run:
            return
        queued, catalogue = list(run.values()), self.catalogue
        run.clear()
        if self.config.habits:
            for each in queued:
                each.player.habits = update_habits(each.player.habits, each.result, self.config.habits)
        players, rows = [each.player for each in queued], [each.choices for each in queued]
        outcomes = [(each.log_outcome, catalogue.lengths.slope * each.excess_length) for each in queued]
        forecasts = forecast_matches(catalogue, self._kalman, players, rows, outcomes)

        for each, forecast in zip(queued, forecasts, strict=True):
            result, player = each.result, each.player
            self.players[result.player_id] = player
            self.pending.add(result.player_id)
            outcome, residual, target, error, surprise = forecast.steps
            note = (self._turn, target, error, surprise, each.length, each.overflow_hash)
            won = encode_outcome(read_won(result), each.excess_length) if result.extras else 0
            player.add_pending_row(result, encode_row(each.choices, outcome, residual), won, note)

            assessment, player.style, player.archetype = assess(catalogue, player, forecast)
            if forecast.tenure >= _SETTLED_MATCHES and assessment.probability >= _SETTLED_PROBABILITY:
                self._settle(player, forecast.tenure)
            self._turn += 1
            self._backlog += 1
            if self._backlog >= self._batch_size:  # only ever at a run's last result
                self._reassign(result.ts)
            yield assessment

    def _settle(self, player: Player, tenure: int) -> None:
        """Note that a player is almost certainly of their style. It is a new stage only if it was they who changed."""
        key, catalogue = player.style.key, self.catalogue
        if key != player.settled_in or player.confirmed_at != catalogue.reassignments:
            if (is_renaming := catalogue.has_moved_under(player, key, tenure)) or key != player.settled_in:
                player.add_to_progression(key, replacing_last=is_renaming)
            player.confirmed_at = catalogue.reassignments

    def _make_room(self, result: MatchResult, player: Player) -> tuple[list[int], int]:
        """Take in the player's pending results and the result's new choices. Reassign early if their record is full.

        Returns the result's indicators and overflow hash.
        """
        if player.notes:
            self.pending.add(result.player_id)
        if player.is_full:
            self._reassign(result.ts)
        vocabulary, indicators, overflow = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
        if vocabulary is not self.catalogue.vocabulary:
            self.catalogue = self.catalogue.with_vocabulary(vocabulary)
        self._replay_backlog()
        return indicators, overflow

    def _reassign(self, ts: float) -> None:
        self.catalogue = reassign(self.catalogue, self._pending_players(), self.config, float(ts))
        self.pending.clear()
        self._replay_backlog()

    def _pending_players(self) -> list[Player]:
        self.players |= {id_: self.catalogue.refresh_player(self.players[id_]) for id_ in self.pending}
        return [self.players[id_] for id_ in sorted(self.pending)]

    def _replay_backlog(self) -> None:
        """Derive all that changes between reassignments from the catalogue and the pending players."""
        backlog = Backlog(self._pending_players())
        self._kalman = backlog.replay(self.catalogue)
        self._backlog, self._turn = len(backlog), int(backlog.turns.max(initial=-1)) + 1
        seen = self.catalogue.results  # the less there is to go on, the more a batch can change
        self._batch_size = min(self.config.reassign_every, max(_FIRST_BATCH + 7 * math.isqrt(seen), seen // 36))


def read_bookmark(path: Path) -> tuple[dict[int, int], str | None, dict[str, float]]:
    """Return the `bookmark`, the `source` and the `erased` that a snapshot was saved with."""
    snapshot = _read_snapshot(path)
    return snapshot.bookmark or {}, snapshot.source, snapshot.erased or {}


def _read_snapshot(path: Path) -> _Snapshot:
    try:
        return storage.unpack("snapshot", path.read_bytes(), _Snapshot)
    except StateError as error:
        raise StateError(f"{path}: {error}") from error
