"""The one reader of incoming events. It lies below the models, so that they read tables as everything else does.

An event comes in through `reader`. If it is in the clean form, `json_events` decodes it straight into a class of
`schema`. If not, `columns` names its fields, and `normalize` rewrites them with the parsers in `values`. `sources`
finds the events in `files` and tables; `rows` reads a table's cells, and `merge` puts its rows in order. `assembler`
makes ticks of positions. `sanity_checks` warns of input that is valid but implausible. Nothing checks an event again.

Programs import the public names from `squadsense.events`.
"""
