"""Slow and surplus clients, against the real application in this process, with its deadlines shortened."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager, suppress

import pytest

from spkstream.bus.address import split_address
from spkstream.bus.server import open_server
from spkstream.bus.settings import read_settings
from spkstream.web import api_calls, door, routing, webhooks
from spkstream.web.app import build_app


@pytest.fixture(autouse=True)
def short_deadlines(monkeypatch):
    monkeypatch.setattr(door, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(routing, "BODY_SECONDS", 0.2)


@asynccontextmanager
async def opened(**options):
    settings = read_settings(workers=1, calls_per_worker=1, bus="127.0.0.1:0", http="127.0.0.1:0", **options)
    writers, entrance = [], door.Door(settings)
    async with (
        asyncio.timeout(30),
        open_server(settings) as server,
        webhooks.open_webhooks(server.calls, settings.webhooks) as hooks,
        entrance.open(build_app(server, hooks, entrance)) as url,
    ):

        async def send(data):
            (link := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            link.connect(split_address(url.removeprefix("http://")))
            reader, writer = await asyncio.open_connection(sock=link)
            writers.append(writer)
            writer.write(data)
            await asyncio.sleep(0.01)
            return reader

        yield server, entrance, hooks, send
        for writer in writers:
            writer.transport.abort()


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


async def rest(reader):
    with suppress(ConnectionError):
        return await reader.read()
    return b""


def test_a_client_that_never_finishes_its_request_is_let_go(monkeypatch):
    monkeypatch.setattr(door, "FIRST_REQUEST_SECONDS", 0.2)
    monkeypatch.setattr(door, "NEXT_REQUEST_SECONDS", 0.2)

    async def run():
        async with opened() as (_, entrance, _, send):
            body = b"PUT /v1/calls/a/claim HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
            long = b"GET / HTTP/1.1\r\nA: " + b"a" * 9000 + b"\r\n\r\n"
            readers = [await send(data) for data in (b"", get("/")[:-2], get("/healthz") + b"GET", body, long)]
            assert [(await rest(reader))[9:12] for reader in readers] == [b"", b"", b"200", b"408", b"400"]
            assert entrance.refusals["slow"] == 2

    asyncio.run(run())


def test_idle_connections_cannot_lock_others_out_and_busy_ones_are_never_dropped():
    async def run():
        async with opened(http_connections=4) as (server, entrance, _, send):
            streams = [await send(get("/v1/events"))]
            for _ in range(20):
                await send(b"GET")
            assert b" 200 " in await (await send(get("/healthz"))).readline()
            assert len(entrance) == 4
            streams += [await send(get("/v1/events")) for _ in range(3)]
            assert await rest(await send(get("/healthz"))) == b""
            server.calls.events.publish("call.started", {"id": "last"})
            for stream in streams:
                await stream.readuntil(b'"last"')

    asyncio.run(run())


@pytest.mark.parametrize("limit", ["events", "seconds"])
def test_a_stalled_stream_and_a_stalled_webhook_hold_up_nobody(monkeypatch, limit):
    monkeypatch.setattr(*((api_calls, "MAX_UNSENT", 200) if limit == "events" else (door, "UNREAD_SECONDS", 0.3)))
    monkeypatch.setattr(webhooks, "MAX_WAITING", 100)
    monkeypatch.setattr(webhooks, "_FAREWELL_SECONDS", 0)

    async def answer(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"}"):
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async def run(deaf):
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as quick:
            urls = [f"http://127.0.0.1:{link.getsockname()[1]}/" for link in (deaf, quick.sockets[0])]
            async with opened(webhooks=[{"url": url, "secret": "s" * 16} for url in urls]) as (server, _, hooks, send):
                await send(get("/v1/events"))
                reading, slowest = await send(get("/v1/events")), 0
                for number in range(700):
                    began = time.monotonic()
                    server.calls.events.publish("call.ended", {"rehearsal": False, "a": "a" * 20_000, "id": number})
                    await reading.readuntil(b'"id": %d}' % number)
                    slowest = max(slowest, time.monotonic() - began)
                while hooks[1].busy or streams(server) > 1:
                    await asyncio.sleep(0.01)
                assert (hooks[1].outcomes["delivered"], hooks[0].outcomes["dropped"]) == (700, 600)
                assert slowest < 5  # Waiting for the webhook would take its 10 s.

    def streams(server):
        return sum(isinstance(each, api_calls._EventStream) for each in server.calls.events.listeners)

    with socket.create_server(("127.0.0.1", 0)) as deaf:
        asyncio.run(run(deaf))
