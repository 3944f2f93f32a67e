"""The C# client, compiled and run under Mono."""

import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

SOURCES = [Path(__file__).with_name("Check.cs"), *(Path(__file__).parents[2] / "examples" / "csharp").glob("*.cs")]


@pytest.fixture(scope="module")
def play(program, tmp_path_factory, gateway):
    built = tmp_path_factory.mktemp("mono") / "Check.exe"
    libraries = "-r:System.Net.Http", "-r:System.Runtime.Serialization"
    subprocess.run([program("mcs"), "-warnaserror", *libraries, f"-out:{built}", *SOURCES], check=True)

    def run(url, match_id):
        command = [program("mono"), built, url, gateway.key, match_id]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=240).stdout.splitlines()

    return run


def assert_all_was_heard_once(lines):
    heard = [line.split()[1:] for line in lines if line.startswith("heard")]
    assert len({id_ for id_, *_ in heard}) == len(heard)
    assert {("formation", "wedge"), ("style", "u0")} <= {tuple(words) for _, *words in heard}
    assert {"flushed True", "slots u0,u1,u2,u3"} <= set(lines)


def test_a_match_with_a_death_and_a_bad_event(play, gateway):
    lines = play(gateway.url, "a match/é?")
    assert_all_was_heard_once(lines)
    (problem,) = (line for line in lines if line.startswith("problem"))
    assert "Rejected: player_id" in problem


def test_a_busy_gateway_a_silent_one_and_a_proxys_page_lose_nothing(play, gateway):
    troubles, posts = {"POST": [429, "silence", 502], "GET": [503]}, []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            posts.extend([(time.monotonic(), body.count(b"\n") + 1)] * bool(body))
            trouble = troubles[self.command].pop(0) if troubles[self.command] else None
            if trouble == "silence":
                return time.sleep(4)
            headers = {"Authorization": self.headers["Authorization"]}
            answer = (
                httpx.Response(trouble, content=b"<html>Later</html>")
                if trouble
                else httpx.request(self.command, gateway.url + self.path, content=body, headers=headers, timeout=60)
            )
            self.send_response(answer.status_code)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            return self.wfile.write(answer.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            lines = play(f"http://127.0.0.1:{proxy.server_port}", "rough")
        finally:
            proxy.shutdown()
    assert_all_was_heard_once(lines)
    assert any("no answer in time" in line for line in lines)
    assert posts[1][0] - posts[0][0] >= 0.9  # as Retry-After asked
    assert max(events for _, events in posts) == 10
