"""The contract in clients/README.md: the same game, written for each client, plays against a troubled gateway.

The game queues a kill, a result, a bad event and too many ticks. Then it sends a tick each frame, stamped by the wall
clock, until it hears the event `last`. It allows a request 2 s, a batch 50 events and the queue 200.
"""

import json
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from deploy.local import hosts
from deploy.local.services import free_port
from tests.clients.conftest import GAMES

KEY, TIMEOUT_S, RETRY_AFTER_S = "game-server-0123456789", 2, 2
TROUBLES = "restart", "429", "410", "stall", "wrong key"


class Gateway:
    """Takes the first batch, but then has its trouble. Its feed has a repeat and a type that no client knows."""

    def __init__(self, trouble):
        self.trouble, self.port = trouble, free_port()
        self.feed = [("e1", "formation"), ("e2", "weather"), ("e1", "formation"), ("e3", "fight")]
        self.posts, self.taken, self.cursors, self.keys, self.paths = [], [], [], set(), set()
        self.stopped = threading.Event()

    @contextmanager
    def serving(self):
        self._listen()
        yield self
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def _listen(self):
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
                gateway.keys.add(self.headers["Authorization"])
                gateway.paths.add(unquote(url.path))
                if answer := gateway.post(body) if body else gateway.poll(parse_qs(url.query).get("cursor", [""])[0]):
                    status, text = answer[0], json.dumps(answer[1]).encode()
                    with suppress(ConnectionError):
                        self.send_response(status)
                        self.send_header("Content-Length", str(len(text)))
                        if status == 429:
                            self.send_header("Retry-After", str(RETRY_AFTER_S))
                        self.end_headers()
                        self.wfile.write(text)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def post(self, body):
        events = json.loads(body) if body.startswith(b"[") else list(map(json.loads, body.splitlines()))
        self.posts.append((time.monotonic(), events))
        if self.trouble == "429" and len(self.posts) == 1:
            return 429, {"reason": "Too busy.", "retry_after_s": RETRY_AFTER_S}
        if self.trouble == "wrong key" and len(self.posts) <= 3:  # until the operator adds it
            return 401, {"reason": "Unknown key."}
        self.taken += events
        if self.trouble == "stall" and len(self.posts) == 1:
            self.stopped.wait(TIMEOUT_S + 10)
            return None
        if self.trouble == "restart" and len(self.posts) == 1:
            self._server.shutdown()
            self._server.server_close()
            time.sleep(0.5)
            self._listen()
            return None
        if len(self.posts) == 12:
            self.feed += [("e3", "fight"), ("last", "alert")]
        bad = [n for n, event in enumerate(events) if event.get("score") == -1]
        verdicts = [{"index": n, "field": "player_id", "reason": "No player."} for n in bad]
        return 200, {"accepted": 1, "rejected": verdicts, "warnings": [f"Units move at {len(self.posts)} m/s."]}

    def poll(self, cursor):
        self.cursors.append(cursor)
        if self.trouble == "410" and len(self.cursors) == 2:
            return 410, {"reason": "Trimmed away."}
        start = int(cursor.partition("-")[0] or 0)
        while start == len(self.feed):
            if self.stopped.wait(0.02):
                return None
        events = [{"id": id_, "type": type_, "new_field": {"a": [1]}} for id_, type_ in self.feed[start:]]
        return 200, {"events": events, "cursor": f"{start + len(events)}-0"}


@pytest.fixture(scope="module", params=hosts.PROGRAMS, ids=lambda host: host.__name__)
def runs(request, require, tmp_path_factory):
    """One client's game in each trouble. They run side by side, since they mostly wait."""
    with ExitStack() as stack:
        started = {}
        for trouble in TROUBLES:
            gateway, folder = stack.enter_context(Gateway(trouble).serving()), tmp_path_factory.mktemp("game")
            url = f"http://127.0.0.1:{gateway.port}"
            game = hosts.playing(
                require(request.param), GAMES / "contract", folder, url, KEY, SQUADSENSE_MATCH_ID="m/1 é"
            )
            started[trouble] = gateway, stack.enter_context(game)
        return {
            trouble: SimpleNamespace(lines=finish(), **vars(gateway)) for trouble, (gateway, finish) in started.items()
        }


def said(run, word):
    return [line.removeprefix(f"{word} ") for line in run.lines if line.startswith(f"{word} ")]


@pytest.mark.parametrize("trouble", TROUBLES)
def test_nothing_that_matters_is_lost_or_doubled(runs, trouble):
    run = runs[trouble]
    assert said(run, "heard") == ["e1", "e3", "last"]
    [event_id] = {event["event_id"] for event in run.taken if event.get("kind") == "kill"}
    assert event_id
    assert {event["score"] for event in run.taken if "score" in event} == {3000.5, -1}
    assert max(len(events) for _, events in run.posts) == 50
    assert (run.keys, run.paths) == ({f"Bearer {KEY}"}, {"/v1/events", "/v1/matches/m/1 é/events"})


@pytest.mark.parametrize("trouble", TROUBLES)
def test_rejections_warnings_and_drops_are_surfaced(runs, trouble):
    problems = said(runs[trouble], "problem")
    assert [sum(words in problem for problem in problems) for words in ("No player.", "Units move")] == [1, 1]
    assert any("events were dropped" in problem for problem in problems)
    cause = {"429": "Too busy.", "410": "Trimmed away.", "wrong key": "Unknown key."}.get(trouble, "Cannot reach")
    assert any(cause in problem for problem in problems)


def test_a_full_queue_drops_its_oldest_ticks(runs):
    burst = sorted({event["ts"] for event in runs["410"].taken if "units" in event and event["ts"] < 0})
    assert burst[-100:] == list(range(-100, 0))
    assert len(burst) < 300


def test_it_waits_as_long_as_it_is_asked_and_backs_off(runs):
    assert runs["429"].posts[1][0] - runs["429"].posts[0][0] > 0.8 * RETRY_AFTER_S
    assert runs["wrong key"].posts[3][0] - runs["wrong key"].posts[0][0] > 0.5


def test_it_keeps_its_cursor_until_that_is_trimmed_away(runs):
    assert runs["410"].cursors[:4] == ["", "4-0", "", "4-0"]
    assert set(runs["restart"].cursors[1:]) <= {"4-0", "6-0"}


def test_frames_go_on_while_a_request_stalls(runs):
    frames = sorted({event["ts"] for event in runs["stall"].taken if "units" in event and event["ts"] >= 0})
    assert frames[-1] - frames[0] > TIMEOUT_S
    assert max(later - earlier for earlier, later in pairwise(frames)) < 0.9 * TIMEOUT_S
