import httpx
import orjson
import pytest

from squadsense.client import Client, GatewayError

ACCEPTED = httpx.Response(200, json={"accepted": 1, "rejected": []})


@pytest.fixture
def gateway(monkeypatch):
    """A gateway that gives the answers it is handed, and keeps the requests and the pauses between them."""

    class Script:
        answers, requests, pauses = [], [], []

        @classmethod
        def answer(cls, request):
            cls.requests.append(request)
            return cls.answers.pop(0)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: Script.answer(request))
    monkeypatch.setattr("time.sleep", Script.pauses.append)
    return Script


def test_events_leave_in_batches(gateway):
    gateway.answers += [ACCEPTED] * 3
    with Client(batch_size=2, linger_s=3600, profile="godot") as client:
        for n in range(5):
            client.send({"n": n})
    assert [len(orjson.loads(request.content)) for request in gateway.requests] == [2, 2, 1]
    assert gateway.requests[0].url.params["profile"] == "godot"


def test_a_busy_gateway_is_retried_when_it_says(gateway):
    gateway.answers += [httpx.Response(429, headers={"Retry-After": "7"}), httpx.Response(502), ACCEPTED]
    Client(batch_size=1).send({"n": 1})
    assert (len(gateway.requests), gateway.pauses[0]) == (3, 7)


def test_a_refusal_is_not_retried_and_the_batch_is_kept(gateway):
    gateway.answers += [httpx.Response(401, json={"reason": "Send a key."}), ACCEPTED]
    client = Client(batch_size=1)
    with pytest.raises(GatewayError, match="Send a key"):
        client.send({"n": 1})
    client.flush()
    assert [request.content for request in gateway.requests] == [b'[{"n":1}]'] * 2


def test_a_batch_that_can_never_pass_is_rejected_and_holds_up_nothing(gateway):
    gateway.answers += [httpx.Response(413, json={"reason": "Too large."}), ACCEPTED]
    client = Client(batch_size=1)
    assert [(r.event, r.reason) for r in client.send({"n": 1})] == [({"n": 1}, "Too large.")]
    assert (client.send({"n": 2}), gateway.requests[-1].content) == ([], b'[{"n":2}]')


def test_rejections_outlast_an_end_that_fails(gateway):
    verdict = httpx.Response(200, json={"accepted": 0, "rejected": [{"index": 0, "field": "ts", "reason": "No ts."}]})
    gateway.answers += [verdict, httpx.Response(503), httpx.Response(200, json={"queued": True})]
    client = Client(linger_s=3600, retry_s=0)
    client.send({"n": 1})
    with pytest.raises(GatewayError):
        client.end("m1")
    assert [rejection.reason for rejection in client.end("m1")] == ["No ts."]


def test_the_last_flushs_rejections_are_kept_and_logged(gateway, caplog):
    gateway.answers += [httpx.Response(200, json={"rejected": [{"index": 0, "field": "ts", "reason": "No ts."}]})]
    with Client(linger_s=3600) as client:
        client.send({"n": 1})
    assert ([rejection.event for rejection in client.rejections], caplog.messages) == ([{"n": 1}], ["Rejected: No ts."])


def test_identical_blows_get_their_own_ids_and_the_same_ones_when_the_match_is_sent_again(gateway):
    gateway.answers += [ACCEPTED] * 2
    client = Client(linger_s=3600)
    for _ in range(2):
        for ts in (1, 1, 2):
            client.send({"type": "combat", "kind": "hit", "match_id": "m1", "ts": ts})
        client.flush()
    first, again = ([blow["event_id"] for blow in orjson.loads(request.content)] for request in gateway.requests)
    assert (len(set(first)), again) == (3, first)


def test_a_trimmed_cursor_is_reported_once_and_then_dropped(gateway):
    page = httpx.Response(200, json={"events": [], "cursor": "5-0"})
    gateway.answers += [page, httpx.Response(410, json={"reason": "Trimmed."}), page]
    client = Client()
    client.poll("m1")
    with pytest.raises(GatewayError) as gone:
        client.poll("m1")
    client.poll("m1")
    assert (gone.value.status, [request.url.params["cursor"] for request in gateway.requests]) == (410, ["", "5-0", ""])
