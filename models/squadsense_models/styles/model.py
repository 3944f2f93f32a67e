"""The online model, as a notebook or a service uses it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from squadsense_models.styles import snapshot
from squadsense_models.styles.assessment import Assessment
from squadsense_models.styles.catalogue import StyleChange
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.frames import results_in
from squadsense_models.styles.learner import Learner
from squadsense_models.styles.outcome import Skip, log_length
from squadsense_models.styles.player import Player
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.rows import encode_choices
from squadsense_models.styles.views import matchmaking, summaries
from squadsense_models.styles.views.box_plots import Box, box_plots
from squadsense_models.styles.views.coaching import Coaching, coach
from squadsense_models.styles.views.population import Comparison, Effect, between, effects
from squadsense_models.styles.views.profile import PlayerStyle, profile
from squadsense_models.tables import Answers, Table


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
        given = list(results_in(results))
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

    def styles(self) -> list[summaries.StyleSummary]:
        """The living styles, largest first."""
        return summaries.summarise(self.catalogue)

    def archetypes(self) -> list[summaries.ArchetypeSummary]:
        """The living archetypes, largest first."""
        return summaries.summarise_archetypes(self.catalogue)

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
        return summaries.warnings(self.catalogue, self.config)

    def history(self) -> list[StyleChange]:
        """The last 500 births, merges and deaths, oldest first."""
        return list(self.catalogue.history)

    def resolve(self, style_id: str) -> str | None:
        """The living style or archetype that an id now stands for, or None if it died or never was."""
        return self.catalogue.resolve(style_id)

    def health(self) -> summaries.Health:
        return summaries.health(self.catalogue)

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
        snapshot.write(Path(path), self.config, self.catalogue, self.players, bookmark, source)

    @classmethod
    def load(cls, path: str | Path, config: StyleConfig | None = None) -> Self:
        """Restore a saved model, with the settings that it had unless others are given."""
        saved, catalogue, players = snapshot.read(Path(path))
        return cls(config or saved, catalogue, players)
