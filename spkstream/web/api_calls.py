"""The routes for calls, claims and events."""

import asyncio
import itertools
import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from typing import Any, TypeVar

from aiohttp import web

from spkstream.bus.call import Call, Claim
from spkstream.bus.events import EVENT_TYPES, Event, names_any, names_in
from spkstream.taps.feed import MAX_ID_CHARACTERS
from spkstream.web import schemas
from spkstream.web.roles import HOLDER
from spkstream.web.routing import SERVER, HttpError, route

T = TypeVar("T")

MAX_STREAMS, MAX_UNSENT = 100, 20_000
_KEEP_ALIVE_SECONDS = 15.0
_REUSED_IDS = "rtp:"
STREAMS = web.AppKey("streams", set["_EventStream"])


def _known(found: T | None) -> T:
    if not found:
        raise HttpError(404, "there is no such call, or it ended too long ago")
    return found


@route("GET", "/v1/calls", schemas.Calls)
async def calls(request: web.Request, query: schemas.CallsQuery) -> dict[str, Any]:
    """List this gateway's live calls and then ended ones, each newest first."""
    table, search = request.app[SERVER].calls, query.search.casefold()
    live = table.calls()
    held: Iterable[Call] = itertools.chain(
        reversed(live) if query.state != "ended" else (), table.ledger.ended_calls() if query.state != "live" else ()
    )
    if query.decision:
        held = (call for call in held if call.last.decision == query.decision)
    if query.alerted:
        held = (call for call in held if call.alerted)
    if search:
        held = (call for call in held if search in f"{call.id}\n{call.last.speaker or ''}".casefold())
    found = [*itertools.islice(held, query.limit + 1)]
    counts = dict.fromkeys(("accept", "reject", "undecided"), 0) | Counter(call.last.decision for call in live)
    return {
        "calls": [call.describe() for call in found[: query.limit]],
        "more": len(found) > query.limit,
        "live": counts,
    }


@route("GET", "/v1/calls/{id}", schemas.Call)
async def call(request: web.Request, id: str) -> dict[str, Any]:
    """How a call stands, or how it ended, on whichever gateway."""
    return _known(await request.app[SERVER].switchboard.find(id))


@route("DELETE", "/v1/calls/{id}")
async def finish(request: web.Request, id: str) -> None:
    """Stop listening to a call, and decide it on the audio so far. The phone call goes on."""
    _known(await request.app[SERVER].switchboard.finish(id))


@route("PUT POST", "/v1/calls/{id}/claim", schemas.Call, statuses=(200, 202))
async def claim(request: web.Request, id: str, body: schemas.ClaimRequest) -> web.Response:
    """Say who the caller claims to be, before or during the call.

    The last 30 s count towards a late claim. With a text only later audio counts, so claim before playing the prompt.
    The status is 202 if the call has yet to come.
    """
    server, text = request.app[SERVER], body.text
    if len(id) > MAX_ID_CHARACTERS:
        raise HttpError(400, f"a call's id has at most {MAX_ID_CHARACTERS} characters")
    if body.prompt and text is not None:
        raise HttpError(400, "give `text` or `prompt`, not both")
    if body.prompt:
        text = await server.desk.clerk.do("prompt")
    found = await server.switchboard.claim(id, Claim(body.speaker, text), again=id.startswith(_REUSED_IDS))
    return web.json_response(found, status=202 if found["state"] == "expected" else 200)


@route("POST", "/v1/calls/{id}/enroll", schemas.Enrolled)
async def enroll_from_call(request: web.Request, id: str, body: schemas.EnrolmentRequest) -> dict[str, Any]:
    """Enrol from a live call's last 30 s. Adding to a known speaker needs the call to stand accepted as them."""
    return _known(await request.app[SERVER].switchboard.enroll(id, **body.model_dump(), actor=HOLDER.get().name))


@route("POST", "/v1/prompts", schemas.Prompt)
async def prompt(request: web.Request) -> dict[str, Any]:
    """Random digits for a caller to say. Pass them as the `text` of a claim or an upload."""
    return {"text": await request.app[SERVER].desk.clerk.do("prompt")}


@route("GET", "/v1/alerts", schemas.Alerts)
async def alerts(request: web.Request, query: schemas.AlertsQuery) -> dict[str, Any]:
    """The latest alerts, newest first."""
    return {"alerts": [*itertools.islice(reversed(request.app[SERVER].calls.ledger.alerts), query.limit)]}


class _EventStream:
    def __init__(self, wanted: Iterable[str], transport: asyncio.Transport | None) -> None:
        self._wanted, self._transport = set(wanted), transport
        self.unsent: deque[Event] = deque()
        self.wake = asyncio.Event()
        self.closed = False

    def __call__(self, event: Event) -> None:
        if event["event"] in self._wanted and not self.closed:
            self.unsent.append(event)
            self.wake.set()
            if len(self.unsent) > MAX_UNSENT and self._transport:
                self._transport.abort()
                self.unsent.clear()
                self.close()

    def close(self) -> None:
        self.closed = True
        self.wake.set()

    def names(self) -> Iterator[str]:
        return (name for event in self.unsent for name in names_in(event))

    def forget(self, names: Set[str]) -> None:
        self.unsent = deque(event for event in self.unsent if not names_any(event, names))


@route("GET", "/v1/events", "text/event-stream")
async def events(request: web.Request, query: schemas.EventsQuery) -> web.StreamResponse:
    """Server-sent events from now on. A reader that falls 20,000 events behind is cut off."""
    table, streams = request.app[SERVER].calls, request.app[STREAMS]
    if len(streams) >= MAX_STREAMS:
        raise HttpError(503, f"{MAX_STREAMS} event streams are open")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    streams.add(stream := _EventStream(query.event or EVENT_TYPES, request.transport))
    table.events.listeners.append(stream)
    table.erasure.holders.append(stream)
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while stream.unsent or not stream.closed:
                batch = [stream.unsent.popleft() for _ in range(min(len(stream.unsent), 100))]
                text = "".join(f"event: {e['event']}\nid: {e['sequence']}\ndata: {json.dumps(e)}\n\n" for e in batch)
                stream.wake.clear()
                await response.write(text.encode() or b":\n\n")
                if not stream.unsent and not stream.closed:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(stream.wake.wait(), _KEEP_ALIVE_SECONDS)
    finally:
        streams.remove(stream)
        table.events.listeners.remove(stream)
        table.erasure.holders.remove(stream)
    return response
