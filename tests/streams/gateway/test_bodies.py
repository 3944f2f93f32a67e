"""The bounds on a body's memory and time."""

import asyncio
import gzip
from contextlib import aclosing

import httpx
import pytest
from fastapi import FastAPI, HTTPException, Request
from hypothesis import given
from hypothesis import strategies as st

from squadsense.gateway import limits
from squadsense.gateway.errors import answer_error
from squadsense.gateway.limits import BodyMiddleware, gunzip

MIB = 2**20


@given(
    st.lists(st.tuples(st.binary(max_size=40), st.sampled_from([1, 999]), st.sampled_from([0, 3, 20_000])), min_size=1)
)
def test_members_and_their_padding_are_read_as_the_gzip_module_reads_them(members):
    body = b"".join(gzip.compress(text * times, compresslevel=0) + bytes(padding) for text, times, padding in members)
    plain = gzip.decompress(body)
    assert gunzip(body, len(plain)) == plain


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(gzip.compress(b"") * 400_000, 413, id="empty members"),
        pytest.param(gzip.compress(b"x" * 600) * 2, 413, id="too long together"),
        pytest.param(b"\x1f\x8b\x08\x08" + bytes(6) + b"n" * 8 * MIB, 400, id="an endless name"),
        pytest.param(gzip.compress(b"{}") + b"{}", 400, id="a plain tail"),
        pytest.param(gzip.compress(b"{}")[:-1], 400, id="cut short"),
    ],
)
def test_gzip_that_is_not_sound_is_refused(body, status):
    with pytest.raises(HTTPException) as refusal:
        gunzip(body, 1000)
    assert refusal.value.status_code == status


def gateway():
    app = FastAPI(exception_handlers={HTTPException: answer_error})
    app.add_middleware(BodyMiddleware, limit=8 * MIB)

    @app.post("/v1/{_}")
    async def measure(request: Request):
        return len(await request.body())

    return aclosing(httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost"))


def test_unfinished_uploads_are_bounded_leave_room_for_small_ones_and_are_dropped(monkeypatch):
    monkeypatch.setattr(limits, "PAUSE_S", 0.5)

    async def unfinished():
        yield bytes(8 * MIB)
        await asyncio.Event().wait()

    async def scenario():
        async with gateway() as http:
            uploads = asyncio.gather(*(http.post("/v1/events", content=unfinished()) for _ in range(40)))
            await asyncio.sleep(0.1)
            meanwhile = [
                await http.post(path, content=bytes(size))
                for path, size in (("/v1/events", 50_000), ("/v1/teams", MIB))
            ]
            return await uploads, [*meanwhile, await http.post("/v1/events", content=bytes(8 * MIB))]

    uploads, others = asyncio.run(scenario())
    assert sorted(answer.status_code for answer in uploads) == [408] * 8 + [429] * 32
    assert [answer.json() for answer in others] == [50_000, MIB, 8 * MIB]


def test_a_body_that_trickles_without_a_pause_is_dropped_too(monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_S", 0.2)

    async def trickle():
        for _ in range(1000):
            yield b" "
            await asyncio.sleep(0.01)

    async def scenario():
        async with gateway() as http:
            return await http.post("/v1/events", content=trickle())

    assert asyncio.run(scenario()).status_code == 408
