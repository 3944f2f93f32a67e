import pyarrow.parquet as pq
import pytest

from tests.game import ambush, end, replay, result


@pytest.fixture(scope="session")
def rows():
    """Read a table as an analyst would, with no code of squadsense's."""
    return lambda archive, table: pq.read_table(f"{archive}/{table}").to_pylist()


@pytest.fixture(scope="session")
def game():
    """An ambush with results and a winner, and one whose match never ends."""
    won = {"blue": (True, "t"), "red": (False, "No")}
    results = [result("m1", f"{team[0]}{n}", team=team, won=won[team][n - 1]) for team in won for n in (1, 2)]
    return [*ambush(), *results, end(winner="blue"), *ambush("m2", seconds=20)]


@pytest.fixture(scope="session")
def archived(tmp_path_factory, game):
    """The game's archive, which tests must not change, and the events that were announced."""
    archive = tmp_path_factory.mktemp("archive")
    return archive, replay(game, "--archive", archive, "--tactics", "on")
