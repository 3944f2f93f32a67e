"""What happens every so many results. Start at `reassignment`.

`backlog` folds the new results into the global fit. `cohort` weighs their players against every style. `births`
tries a few splits (`splitting`), the players are drawn into styles, `merges` retires a style that is not worth its
cost, and `lineage` keeps the ids, names and history straight.
"""
