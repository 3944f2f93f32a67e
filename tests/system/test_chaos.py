"""Short forms of some rows of `make chaos`, and proof that its instruments can tell a fault when they meet one."""

import select
import socket
import time
from random import Random
from types import SimpleNamespace

import orjson
import pytest

from chaos import storm, verifier
from chaos.rows import ROWS, Run, running
from chaos.trial import Watchdog
from chaos.verifier import Broken
from deploy.local.deployment import until
from deploy.local.kafka_tools import Record
from deploy.local.links import Link
from deploy.local.release import release
from deploy.local.services import LOOPBACK, CannotStart

SHORT = """
    upgrade kills stale_owner redis_restart redis_full death_in_reassignment
    odd_records sigterm topic_remade planted_loss
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory, program):
    """Of the rows that were selected. They run side by side."""
    program("java")
    program("redis-server")
    names = [item.callspec.params["row"] for item in request.session.items if "outcomes" in item.fixturenames]
    runs = [Run(name, ROWS[name], short=True) for name in names]
    with running(runs, tmp_path_factory.mktemp("chaos"), lanes=2) as futures:
        yield dict(zip(names, futures, strict=True))


@pytest.mark.parametrize("row", SHORT)
def test_the_promise_holds_through(row, outcomes):
    if row == "upgrade":
        try:
            release()
        except CannotStart as error:
            pytest.skip(str(error))
    outcome = outcomes[row].result()
    if outcome.error:
        raise outcome.error
    assert "results" in outcome.seen


def result(at, match_id):
    return Record(0, 0, at, orjson.dumps({"match_id": match_id, "player_id": "p", "score": 500}), None)


def label(ts, previous, label):
    squad = {"match_id": "m", "team": "blue", "squad_id": "alpha"}
    return {"type": "formation", "id": str(ts), **squad, "ts": ts, "previous": previous, "label": label}


def alert(ts, state):
    return {"type": "alert", "id": str(ts), "rule": "held", "subject": {"squad_id": "alpha"}, "state": state}


ERASED_BETWEEN = [result(3, "m2"), result(1, "m1"), Record(1, 0, 2, b'{"player_id": "p"}', b"erasure")]
LABELS = [label(1, None, "line"), label(2, "line", "wedge"), label(3, "wedge", "none")]


def test_the_verifier_passes_repeats_and_counts_from_an_erasure():
    verifier.check_counts([*ERASED_BETWEEN, result(4, "m2")], {"p": 1})
    assert verifier.check_continuity([*LABELS, *LABELS, alert(4, "firing"), alert(5, "cleared")]) == 3


@pytest.mark.parametrize(
    ("check", "evidence", "complaint"),
    [
        (verifier.check_counts, (ERASED_BETWEEN, {"p": 2}), "p has 2, not 1"),
        (verifier.check_repeats, ([label(1, None, "line"), label(1, None, "wedge")],), "two events"),
        (verifier.check_squads, (LABELS[:2], LABELS), "1 of 3 squad events are missing"),
        (verifier.check_squads, ([*LABELS, alert(4, "firing")], LABELS), "1 squad events are false"),
        (verifier.check_continuity, (LABELS[::2],), "a squad that held line"),
        (verifier.check_continuity, ([alert(1, "firing"), alert(2, "firing")],), "firing twice"),
    ],
)
def test_the_verifier_names_what_is_wrong(check, evidence, complaint):
    with pytest.raises(Broken, match=complaint):
        check(*evidence)


def test_the_watchdog_names_only_a_process_that_is_green_and_stuck_with_work_to_do():
    def process(name, failing=None, progress=lambda: 7):
        return SimpleNamespace(name=name, passes=lambda probe: probe != failing, metric=lambda *_: progress())

    watchdog = Watchdog(limit_s=0.2)
    watchdog.watch(process("idle"), lambda: False)
    for each in (process("unready", "readyz"), process("unwell", "healthz"), process("busy", None, time.monotonic)):
        watchdog.watch(each, lambda: True)
    watchdog.watch(process("hung"), lambda: True)
    until(lambda: watchdog.stuck)
    time.sleep(0.2)
    watchdog.stop()
    with pytest.raises(Broken, match=r"^hung had work"):
        watchdog.check()


@pytest.mark.parametrize(("cut", "heard"), [("closed", b""), ("silent", None), ("delayed", b"during")])
def test_a_cut_link_resets_or_swallows_or_holds(cut, heard):
    with socket.create_server((LOOPBACK, 0)) as server, Link(f"{LOOPBACK}:{server.getsockname()[1]}") as link:
        address = LOOPBACK, int(link.address.rpartition(":")[2])
        with socket.create_connection(address) as near, server.accept()[0] as far:
            near.sendall(b"before")
            assert far.recv(100) == b"before"
            link.cut(cut)
            near.sendall(b"during")
            assert bool(select.select([far], [], [], 0.2)[0]) == (cut == "closed")
            link.mend()
            assert (far.recv(100) if select.select([far], [], [], 0.5)[0] else None) == heard
        with socket.create_connection(address) as near, server.accept()[0] as far:
            near.sendall(b"after")
            assert far.recv(100) == b"after"


def test_a_seed_draws_the_same_overlapping_faults_with_one_to_a_target():
    harms = {f"target {n}": ["killed", "frozen"] for n in range(17)}
    waves = storm.draw(Random(3), harms, 25)
    assert waves == storm.draw(Random(3), harms, 25) != storm.draw(Random(4), harms, 25)
    assert [len({fault.target for fault in wave}) for wave in waves] == [10, 10, 5]
    assert any(a.begins_s < b.begins_s < a.begins_s + a.lasts_s for a in waves[0] for b in waves[0])
