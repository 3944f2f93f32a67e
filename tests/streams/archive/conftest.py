import pyarrow.parquet as pq
import pytest

from squadsense.archive.schema import TABLES
from squadsense.events import Reader
from squadsense.runtime.pipeline import Pipeline
from squadsense.settings import load_settings
from squadsense.stages.base import Options
from squadsense_models.formations import Ensemble
from tests.game import ambush, as_lines, end, replay, result


@pytest.fixture(scope="session")
def rows():
    """Read a table as an analyst would, with no code of squadsense's."""
    return lambda archive, table: pq.read_table(f"{archive}/{table}").to_pylist()


@pytest.fixture(scope="session")
def contents(rows):
    """Every table's rows, in an order that does not depend on the files, and without the times by the clock."""

    def texts(archive, table):
        return sorted(str({k: v for k, v in row.items() if not k.endswith("_at")}) for row in rows(archive, table))

    return lambda archive: {table: texts(archive, table) for table in TABLES}


@pytest.fixture(scope="session")
def keep():
    """Do as `replay --archive` in this process, and return the events. Without `finish`, as if it were interrupted."""
    options = Options(ensemble=Ensemble.load())

    def keep(events, archive, *, finish=True, **settings):
        pipeline = Pipeline(load_settings(archive=str(archive), **settings), options)
        outputs = [event for _, event in pipeline.run(Reader().events(as_lines(events)))]
        return outputs + pipeline.finish() if finish else outputs

    return keep


@pytest.fixture(scope="session")
def game():
    """An ambush with results and a winner, and one whose match never ends."""
    won = {"blue": (True, "t"), "red": (False, "No")}
    results = [result("m1", f"{team[0]}{n}", team=team, won=won[team][n - 1]) for team in won for n in (1, 2)]
    first = ambush()
    first[0]["units"][1] |= {"name": "Bea Eins"}
    first[1]["units"][2] |= {"ai": True}
    return [*first, *results, end(winner="blue"), *ambush("m2", seconds=20)]


@pytest.fixture(scope="session")
def archived(tmp_path_factory, game):
    """The game's archive, which tests must not change, and the events that were announced."""
    archive = tmp_path_factory.mktemp("archive")
    return archive, replay(game, "--archive", archive, "--tactics", "on")
