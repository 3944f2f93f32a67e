"""The time of a count, a page and a search in the index of players as it grows, and what a survey costs."""

from collections.abc import Callable
from time import perf_counter, process_time
from typing import Annotated

import typer

from benchmarks.publishing import publish
from benchmarks.styles.memory import own_redis
from squadsense.store.connection import Store
from squadsense.store.keys import Keys
from squadsense.store.player_index import Listing, count_members, find_players, list_members, update_index
from squadsense.store.players import ModelReader, save_players, survey_players, swap_catalogue
from squadsense.store.transaction import Transaction
from squadsense_models.styles import StyleModel, simulate_results

_STYLES = [f"s{n:08x}" for n in range(12)]
_AT_ONCE = 5000


def least_ms(call: Callable[[], object], tries: int = 20) -> float:
    def once() -> float:
        started = perf_counter()
        call()
        return 1000 * (perf_counter() - started)

    return min(once() for _ in range(tries))


def measure_lookups(store: Store, players: int) -> dict[str, float]:
    for first in range(0, players, _AT_ONCE):
        transaction, numbers = Transaction(store), range(first, min(first + _AT_ONCE, players))
        update_index(transaction, {f"p{n}": Listing(_STYLES[n % len(_STYLES)], None, None) for n in numbers})
        transaction.commit()
    return {
        "sizes_ms": least_ms(lambda: count_members(store, _STYLES)),
        "page_of_500_ms": least_ms(lambda: list_members(store, _STYLES[0], 500, after="p2")),
        "search_ms": least_ms(lambda: find_players(store, "p77", 24)),
    }


def measure_survey(store: Store) -> float:
    """Return the worker's CPU time for each player, in microseconds."""
    model, transaction = StyleModel(), Transaction(store)
    model.learn_many(simulate_results(players=100, results=15_000, styles=4).results)
    swap_catalogue(transaction, model.catalogue, b"")
    save_players(transaction, {f"{id_}-{n}": player for id_, player in model.players.items() for n in range(20)}, ())
    transaction.commit()
    started = process_time()
    list(survey_players(store, ModelReader(store, model.config)))
    return 1e6 * (process_time() - started) / (20 * len(model.players))


def main(players: Annotated[int, typer.Option(help="In the larger game.")] = 1_000_000) -> None:
    with own_redis() as client:
        found: dict[str, object] = {
            f"{count:,} players": measure_lookups(Store(client, Keys(f"game-{count}"), object), count)
            for count in (10_000, players)
        }
        found["survey_us_a_player"] = measure_survey(Store(client, Keys("survey"), object))
    publish("styles-index", found)


if __name__ == "__main__":
    typer.run(main)
