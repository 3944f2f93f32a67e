"""The online loop: it assesses each result as it comes, and regroups players every so often.

The online model, as a notebook or a service uses it.

A whole model in one file.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.events.reader import read_results
from squadsense_models.records import MatchResult
from squadsense_models.styles import analysis, matchmaking, storage
from squadsense_models.styles.analysis import (
    Box,
    Coaching,
    Comparison,
    Effect,
    PlayerStyle,
    between,
    box_plots,
    coach,
    effects,
    profile,
)
from squadsense_models.styles.archetypes import with_result
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import Skip, StyleConfig, log_length, log_outcome
from squadsense_models.styles.features import Floats, encode_choices, encode_row, in_steps, read_rows
from squadsense_models.styles.membership import Forecasts, forecasts
from squadsense_models.styles.player import Assessment, Label, Player, digest, has_settled
from squadsense_models.styles.reassign import Backlog, reassign
from squadsense_models.styles.storage import StateError
from squadsense_models.tables import Answers, Table

MODEL_VERSION = "styles-2"
_FIRST_BATCH = 32
_LISTED = 0.001  # the least membership that an assessment shows


class _Entry(NamedTuple):
    """A result that counts."""

    result: MatchResult
    player: Player
    match: bytes
    choices: bytes
    ticket: int
    outcome: float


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

            vocabulary, indicators, ticket = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
            adopted = player.notes and player_id not in self.pending  # left pending by another worker
            if adopted or player.full or vocabulary is not self.catalogue.vocabulary:
                yield from self._learn(run)
                indicators, ticket = self._make_way(result, player)
                player = self.players.get(player_id, player)
            choices = encode_choices(vocabulary.numbers(result), indicators)
            run[player_id] = _Entry(result, self.catalogue.current(player), match, choices, ticket, outcome)
            if self._backlog + len(run) >= self._due:
                yield from self._learn(run)
        yield from self._learn(run)

    def _pending_players(self) -> list[Player]:
        self.players |= {player_id: self.catalogue.current(self.players[player_id]) for player_id in self.pending}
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
        self.catalogue = reassign(self.catalogue, self._pending_players(), self.config, float(ts))
        self.pending.clear()
        self._resume()

    def _make_way(self, result: MatchResult, player: Player) -> tuple[list[int], int]:
        """Take in the player's pending results and the result's new choices. Reassign early if their record is full.

        Returns the result's indicators and ticket.
        """
        if player.notes:
            self.pending.add(result.player_id)
        if player.full:
            self._reassign(result.ts)
        vocabulary, indicators, ticket = self.catalogue.vocabulary.admit(result, self.config.vocabulary_limit)
        if vocabulary is not self.catalogue.vocabulary:
            self.catalogue = self.catalogue.with_vocabulary(vocabulary)
        self._resume()
        return indicators, ticket

    def _learn(self, run: dict[str, _Entry]) -> Iterator[Assessment]:
        """Learn from a run of results, and empty it."""
        if not run:
            return
        results, players, matches, choices, tickets, outcomes = zip(*run.values(), strict=True)
        self.players.update(zip(run, players, strict=True))
        self.pending.update(run)
        run.clear()

        lengths = [log_length(result, self.config) for result in results]
        extra = np.array(list(map(self._length_effect, results, lengths)))
        found = self._forecast(players, choices, outcomes - extra)
        error = outcomes - extra - found.expected
        stored = in_steps(np.array([outcomes, found.residual, found.target, error, found.surprise])).T.tolist()
        for j, (outcome, residual, *noted) in enumerate(stored):
            players[j].record(
                matches[j], choices[j], outcome, residual, (self._turn + j, *noted, lengths[j], tickets[j])
            )
            if self.config.habits:
                players[j].habits = with_result(players[j].habits, results[j], self.config.habits)

        judged = self._assess(players, found, extra)
        for result, player, tenure, (assessment, style, archetype) in zip(
            results, players, found.tenure.tolist(), judged, strict=True
        ):
            player.style, player.archetype, places = style, archetype, self.catalogue.places
            if places.get(player.settled_in) != places.get(style.key) and has_settled(tenure, assessment.probability):
                player.settle(style.key, result.ts)
            self._turn += 1
            self._backlog += 1
            if self._backlog >= self._due:
                self._reassign(result.ts)
            yield assessment

    def _length_effect(self, result: MatchResult, length: float) -> float:
        return self.catalogue.lengths.effect(length, self.catalogue.vocabulary.mode_of(result))

    def _forecast(self, players: Sequence[Player], choices: Sequence[bytes], outcomes: Floats) -> Forecasts:
        known = self.catalogue
        windows = b"".join([player.window + encode_row(row) for player, row in zip(players, choices, strict=True)])
        rows = read_rows(windows, known.scales)
        ends = list(accumulate(player.rows + 1 for player in players))
        if ends[-1] != len(rows.noise):  # compiled code checks no index
            raise StateError("a styles player is damaged: their rows do not match their count")
        homes = np.array([known.places.get(player.pooled_in, -1) for player in players])
        return forecasts(rows, np.array(ends), homes, outcomes, self._tracker, known.mixture, known.average)

    def _predict(self, player: Player, choices: bytes, extra: float = 0.0) -> Assessment:
        players = [self.catalogue.current(player)]
        return self._assess(players, self._forecast(players, [choices], np.array([math.nan])), np.array([extra]))[0][0]

    def _places_of(self, player: Player) -> tuple[int | None, int | None]:
        """Where in the catalogue the player's present style and archetype are."""
        now, known = self._predict(player, b""), self.catalogue
        style = known.ids.index(now.style_id) if now.style_id else None
        return style, known.archetypes.ids.index(now.archetype_id) if now.archetype_id else None

    def _expect(self, player: Player, choices: Sequence[bytes]) -> Floats:
        """The player's expected log outcome with each of these choices."""
        return self._forecast([player] * len(choices), choices, np.full(len(choices), math.nan)).expected

    def _assess(
        self, players: Sequence[Player], found: Forecasts, extra: Floats
    ) -> list[tuple[Assessment, Label, Label]]:
        """Each player's assessment, rounded as an event shows it, and their new style and archetype."""
        known, archetypes, judged = self.catalogue, self.catalogue.archetypes, []
        shares = found.memberships.round(4).tolist()
        expected, surprise = (found.expected + extra).round(4).tolist(), found.surprise.round(3).tolist()
        styles = known.style_labels(players, shares, found.played)
        kinds, chances = known.archetype_labels(players, found.lately, found.played)
        for j, player in enumerate(players):
            listed = {id_: share for id_, share in zip(known.ids, shares[j], strict=False) if share >= _LISTED}
            said = Assessment(
                None, None, 0.0, listed, player.sticky, player.hybrid, expected[j], surprise[j], MODEL_VERSION
            )
            if (k := known.places.get(styles[j].key)) is not None:
                said.style_id, said.style_name, said.probability = known.ids[k], known.styles[k].name, shares[j][k]
                listed[known.ids[k]] = shares[j][k]
            if (k := archetypes.places.get(kinds[j].key)) is not None:
                said.archetype_id, said.archetype_name = archetypes.ids[k], archetypes.living[k].name
                said.archetype_probability = chances[j][k]
            judged.append((said, styles[j], kinds[j]))
        return judged


class StyleModel(Learner):
    """Learns play styles from a stream of results.

    All its state is `catalogue` and `players`. A model built from a catalogue and the `pending` players carries on
    exactly as the one they came from would. Between calls, the caller may add stored players to `players` and
    delete any that are not pending.
    """

    def learn_one(self, result: MatchResult) -> Assessment | Skip:
        """Forecast a result, then learn from it."""
        return self.learn_many([result])[0]

    def learn_many(self, results: Iterable[MatchResult | object] | Table) -> Answers[Assessment | Skip]:
        """The same as `learn_one` for each result in turn, in about half the time. They may be a table's rows."""
        given = read_results(results, self.config)
        return Answers(
            self.learning(given),
            lambda: ({"match_id": r.match_id, "player_id": r.player_id, "ts": r.ts} for r in given),
        )

    def predict_one(self, result: MatchResult) -> Assessment:
        """The forecast for a match and the player's present style. The outcome is not read, and nothing changes."""
        player, vocabulary = self.players.get(result.player_id) or Player(), self.catalogue.vocabulary
        choices = encode_choices(vocabulary.numbers(result), vocabulary.indicators(vocabulary.choices(result)))
        return self._predict(player, choices, self._length_effect(result, log_length(result, self.config)))

    def forget(self, player_id: str) -> None:
        """Erase a player, who must be in `players` to be taken out of their style's size."""
        if (player := self.players.pop(player_id, None)) is not None:
            self.catalogue = self.catalogue.without(player)
            self.pending.discard(player_id)
            self._resume()

    def styles(self) -> list[analysis.StyleSummary]:
        """The living styles, largest first."""
        return analysis.summarise(self.catalogue)

    def archetypes(self) -> list[analysis.ArchetypeSummary]:
        """The living archetypes, largest first."""
        return analysis.summarise_archetypes(self.catalogue)

    def members(self, group_id: str) -> list[str]:
        """Those of `players` whose `profile` has this style or archetype, the ones with the most matches first."""
        living, now = self.resolve(group_id), {id_: self._predict(p, b"") for id_, p in self.players.items()}
        found = [id_ for id_, said in now.items() if living and living in (said.style_id, said.archetype_id)]
        return sorted(found, key=lambda id_: (-self.players[id_].matches, id_))

    def population(self) -> list[Effect]:
        """What each choice is worth to the average player."""
        return effects(self.catalogue)

    def compare(self, since: float | None = None, until: float | None = None) -> Comparison | None:
        """How `population` moved between two times. None until there have been two reassignments."""
        return between(self.catalogue, since, until)

    def warnings(self) -> list[str]:
        """Doubts about the settings and the input, each with what to change."""
        return analysis.warnings(self.catalogue, self.config)

    def history(self) -> list[StyleChange]:
        """The last 500 births, merges and deaths, oldest first."""
        return list(self.catalogue.history)

    def resolve(self, style_id: str) -> str | None:
        """The living style or archetype that an id now stands for, or None if it died or never was."""
        return self.catalogue.resolve(style_id)

    def health(self) -> analysis.Health:
        return analysis.health(self.catalogue)

    def profile(self, player_id: str) -> PlayerStyle:
        """A player's style, judged against today's catalogue. Raises KeyError if they are not in `players`."""
        player = self.players[player_id]
        return profile(self.catalogue, player, self._predict(player, b""))

    def coach(self, player_id: str) -> Coaching:
        """The roles, modes and maps where a player does best and worst."""
        player, (style, _) = self.catalogue.current(self.players[player_id]), self._places_of(self.players[player_id])
        return coach(self.catalogue, player, style)

    def box_plots(self, player_id: str) -> list[Box]:
        """A player's recent log scores: overall, and for each role, mode and map that they have played."""
        return box_plots(self.catalogue, self.catalogue.current(self.players[player_id]))

    def balance(
        self,
        player_ids: Sequence[str],
        *,
        mode: str | None = None,
        map: str | None = None,
        teams: int = 2,
        parties: Sequence[Sequence[str]] = (),
        ratings: Mapping[str, float] | None = None,
    ) -> matchmaking.Lineup:
        """Split players into teams whose sizes differ by one at most, with each party in one team.

        `ratings` are expected scores for players with under five matches. Without one, a stranger counts as average.
        """
        matchmaking.check(player_ids, teams, parties, ratings or {})
        venue = {kind: " ".join(name.split()).casefold() for kind, name in (("mode", mode), ("map", map)) if name}
        players = {id_: self.catalogue.current(self.players.get(id_) or Player()) for id_ in player_ids}
        prospects = {
            player_id: matchmaking.prospect(self.catalogue, player, self._places_of(player)[1], venue, self._expect)
            for player_id, player in players.items()
        }
        return matchmaking.lineup(self.catalogue, prospects, teams, parties, ratings or {})

    def save(self, path: str | Path, *, bookmark: dict[int, int] | None = None, source: str | None = None) -> None:
        """Write the settings, the catalogue and all of `players` to one file, with the offsets reached in `source`."""
        write(Path(path), self.config, self.catalogue, self.players, bookmark, source)

    @classmethod
    def load(cls, path: str | Path, config: StyleConfig | None = None) -> Self:
        """Restore a saved model, with the settings that it had unless others are given."""
        saved, catalogue, players = read(Path(path))
        return cls(config or saved, catalogue, players)


@dataclass(frozen=True)
class _Snapshot:
    config: StyleConfig
    catalogue: bytes
    players: dict[str, bytes]
    bookmark: dict[int, int] | None
    source: str | None = None


def write(
    path: Path,
    config: StyleConfig,
    catalogue: Catalogue,
    players: dict[str, Player],
    bookmark: dict[int, int] | None,
    source: str | None,
) -> None:
    stored = {player_id: players[player_id].to_bytes() for player_id in sorted(players)}
    # Written beside the file and then moved, so that a crash cannot spoil the last good snapshot.
    partial = path.with_name(path.name + ".partial")
    try:
        partial.write_bytes(storage.pack("snapshot", _Snapshot(config, catalogue.to_bytes(), stored, bookmark, source)))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[StyleConfig, Catalogue, dict[str, Player]]:
    snapshot = _open(path)
    players = {player_id: Player.from_bytes(data) for player_id, data in snapshot.players.items()}
    return snapshot.config, Catalogue.from_bytes(snapshot.catalogue), players


def read_bookmark(path: Path) -> tuple[dict[int, int], str | None]:
    """How far the snapshot reaches into each partition of its source, and that source's id, if its writer said."""
    snapshot = _open(path)
    return snapshot.bookmark or {}, snapshot.source


def _open(path: Path) -> _Snapshot:
    try:
        return storage.unpack("snapshot", path.read_bytes(), _Snapshot)
    except storage.StateError as error:
        raise storage.StateError(f"{path}: {error}") from error
