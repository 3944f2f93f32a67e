"""The batch method of Normoyle and Jensen, "Bayesian Clustering of Player Styles for Multiplayer Games" (2015)."""

from squadsense_models.styles.paper.comparison import compare
from squadsense_models.styles.paper.fit import Cluster, HeldOut, Member, PaperFit, fit_paper
from squadsense_models.styles.paper.warm_start import warm_start

__all__ = ["Cluster", "HeldOut", "Member", "PaperFit", "compare", "fit_paper", "warm_start"]
