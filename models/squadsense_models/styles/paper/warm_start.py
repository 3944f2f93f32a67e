"""From a batch fit to an online model that carries on where the season ends."""

from dataclasses import replace

import numpy as np

from squadsense_models.styles.archetypes import habits
from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.catalogue import Catalogue, Style
from squadsense_models.styles.lengths import Lengths
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.outcome import log_length
from squadsense_models.styles.paper.fit import PaperFit
from squadsense_models.styles.player import DRAWS_KEPT, MAX_BYTES, Player, digest
from squadsense_models.styles.pool import Pool
from squadsense_models.styles.regression import OUTLIER, Regression
from squadsense_models.styles.regrouping import lineage
from squadsense_models.styles.regrouping.births import MOST_STYLES
from squadsense_models.styles.regrouping.reassignment import regroup, with_trend
from squadsense_models.styles.regrouping.splitting import FEWEST_MEMBERS
from squadsense_models.styles.rows import SHORTEST_ROW, encode_choices, encode_row, steps
from squadsense_models.styles.variances import Variances

_RECENT = 20_000  # results that the global fit is credited with, so that it can still move
_AT_ONCE = 2000  # players


def warm_start(fit: PaperFit) -> StyleModel:
    """The fit's larger clusters become styles, and are regrouped until none is left to merge.

    The paper's method has no merges, so it finds many more clusters than the online model would keep.
    """
    ts = float(max(result.ts for result in fit.season.results))
    residual = fit.season.y - fit.season.x @ fit.shared
    lengths, extra = _lengths(fit, residual)
    catalogue, players = (
        replace(_catalogue(fit, residual - extra, ts), lengths=lengths),
        _players(fit, residual - extra),
    )
    everyone, calm = list(players.values()), 0
    for _ in range(2 * MOST_STYLES):
        before = catalogue.ids + catalogue.archetypes.ids
        for first in range(0, len(everyone), _AT_ONCE):
            catalogue = regroup(catalogue, everyone[first : first + _AT_ONCE], fit.config, ts)
        calm = calm + 1 if catalogue.ids + catalogue.archetypes.ids == before else 0
        if calm == DRAWS_KEPT:
            break
    # Clusters that merged on the way were never anyone's style, so they have no place in the history.
    newborn = replace(catalogue, history=(), styles=tuple(replace(style, name="") for style in catalogue.styles))
    return StyleModel(fit.config, replace(with_trend(lineage.named(newborn, ts, {})), revision=1), players)


def _lengths(fit: PaperFit, residual: Floats) -> tuple[Lengths, Floats]:
    """What the paper's model leaves out: the effect of a match's length, and how much of each residual (M,) it is."""
    season, noise = fit.season, np.full(len(residual), max(fit.clustering.rmse[-1] ** 2, 1e-4))
    length = np.array([log_length(result, fit.config) for result in season.results])
    modes = np.array([season.vocabulary.mode_of(result) for result in season.results])
    lengths = Lengths().widened(len(season.vocabulary))
    lengths = lengths.updated(length[-_RECENT:], modes[-_RECENT:], residual[-_RECENT:], noise[-_RECENT:])
    return lengths, np.array(list(map(lengths.effect, length.tolist(), modes.tolist())))


def _catalogue(fit: PaperFit, residual: Floats, ts: float) -> Catalogue:
    season, clustering = fit.season, fit.clustering
    features, x = len(season.vocabulary), season.x[-_RECENT:].toarray()
    miss = residual[-_RECENT:] - (x * clustering.centres[clustering.cluster[season.player[-_RECENT:]]]).sum(axis=1)
    variances = Variances.start(season.vocabulary).with_noise((x != 0).astype(float), miss**2)
    blank = Regression.start(features)
    catalogue = replace(
        Catalogue.start(fit.config),
        vocabulary=season.vocabulary,
        origin=season.origin,
        gain=season.gain,
        regression=replace(blank, weights=fit.shared, precision=blank.precision + x.T @ x / variances.noise),
        variances=variances,
        results=len(season.y),
    )
    sizes, pool = np.bincount(clustering.cluster), Pool.empty(features)
    for k in np.argsort(-sizes, kind="stable")[:MOST_STYLES]:
        if sizes[k] >= FEWEST_MEMBERS:
            key, level_variance = lineage.new_key(catalogue, ts), pool.level_variance(variances.noise)
            style = Style(key, clustering.centres[k], level_variance, pool, float(sizes[k] / sizes.sum()))
            catalogue = replace(catalogue, styles=(*catalogue.styles, style))
    return catalogue


def _players(fit: PaperFit, residual: Floats) -> dict[str, Player]:
    season, vocabulary = fit.season, fit.season.vocabulary
    limit = 2 * OUTLIER * fit.clustering.rmse[-1]
    residual, matches = residual.clip(-limit, limit), np.bincount(season.player)
    careers = np.split(np.argsort(season.player, kind="stable"), matches.cumsum()[:-1])
    players = {}
    for player_id, career in zip(season.player_ids, careers, strict=True):
        recent = career[-(MAX_BYTES // SHORTEST_ROW) :]
        player = players[player_id] = Player(matches=len(career) - len(recent))
        for i in recent.tolist():
            result = season.results[i]
            choices = encode_choices(vocabulary.numbers(result), vocabulary.indicators(vocabulary.choices(result)))
            player.remember(digest(result.match_id), encode_row(choices, steps(season.y[i]), steps(residual[i])))
            player.habits = habits.with_result(player.habits, result, fit.config.habits)
    return players
