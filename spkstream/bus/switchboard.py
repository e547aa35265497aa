"""Requests about a call by its id, whichever gateway has it.

A query goes to every peer, and then a request to the one that has the call. A claim for a call that has yet to come is
copied to every peer, and to any that joins later, and the gateway that gets the call tells the others to drop it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from spkstream.bus.blocks import Answer, Message, Question
from spkstream.bus.call import Call, Claim
from spkstream.bus.calls import CallTable
from spkstream.bus.clerk import JOB_SECONDS
from spkstream.bus.desk import Desk
from spkstream.bus.dial import Dial
from spkstream.bus.peers import IDENTIFY, Peers
from spkstream.bus.protocol import CallEndedError
from spkstream.engine.result import NO_AUDIO, Result
from spkstream.errors import BusError, CallError, SpkstreamError

log = structlog.get_logger()

Description = dict[str, Any]
MAX_QUESTIONS = 10_000
_CLAIMS_A_MESSAGE = 500
_STATES = ("ended", "expected", "live")


class Switchboard:
    def __init__(self, calls: CallTable, desk: Desk, peers: Peers) -> None:
        self._calls, self._desk, self._peers = calls, desk, peers
        self._answering: set[asyncio.Task[None]] = set()
        self._actions: dict[str, Callable[..., Awaitable[Any]]] = {
            IDENTIFY: self._identify,
            "describe": self._describe,
            "claim": self._claim,
            "expect": self._expect,
            "drop": self._drop,
            "finish": self._finish,
            "enroll": self._enroll,
        }
        calls.on_expected = lambda call_id: peers.tell(peers.connected, "drop", call_id=call_id)
        peers.on_join = self._share_claims

    # For a client of this gateway.

    async def find(self, call_id: str) -> Description | None:
        """How a call stands or ended, or the claim that waits for it."""
        return (await self._locate(call_id))[1]

    async def claim(self, call_id: str, claim: Claim, *, again: bool = True) -> Description:
        """Make a claim on a live call, or keep it for one to come. `again` allows the id of a call that has ended."""
        peer, found = await self._locate(call_id, sure=False)
        if found and found["state"] == "ended" and not again:
            raise CallEndedError("the call has ended")
        if found and found["state"] == "live":
            return await self._at(peer, "claim", call_id=call_id, claim=claim)
        claim = await self._desk.checked(claim)
        if self._calls.get(call_id):
            return await self._claim(call_id, claim)
        self._calls.expect(call_id, claim)
        kept = _awaited(call_id, claim)
        asked = (self._peers.ask(peer, "expect", claims=[(call_id, claim, 0)]) for peer in self._peers.connected)
        await asyncio.gather(*asked, return_exceptions=True)  # A peer that is lost gets it when it is back.
        return kept

    async def finish(self, call_id: str) -> bool:
        """Finish a live call, or drop the claim that waits for it. Return whether the id is known."""
        peer, found = await self._locate(call_id)
        if found and found["state"] == "live":
            await self._at(peer, "finish", call_id=call_id)
        elif found:
            await self._drop(call_id)
            asked = (self._peers.ask(peer, "drop", call_id=call_id) for peer in self._peers.connected)
            await asyncio.gather(*asked)
        return found is not None

    async def enroll(self, call_id: str, **request: Any) -> dict[str, Any] | None:
        """As `Desk.enroll_call`. None if the id is unknown."""
        peer, found = await self._locate(call_id)
        if found and found["state"] != "live":
            raise CallError(f"the call is {found['state']}, not live")
        return found and await self._at(peer, "enroll", call_id=call_id, request=request)

    async def _at(self, peer: Dial | None, action: str, **arguments: Any) -> Any:
        if peer is None:
            return await self._actions[action](**arguments)
        return await self._peers.ask(peer, action, JOB_SECONDS, **arguments)

    async def _locate(self, call_id: str, *, sure: bool = True) -> tuple[Dial | None, Description | None]:
        """With `sure`, a peer that does not answer is an error, unless another has the call live."""
        best: tuple[Dial | None, Description | None] = None, await self._describe(call_id)
        if not self._peers.connected or self._calls.get(call_id):
            return best

        async def ask(peer: Dial) -> tuple[Dial, Description | BusError | None]:
            try:
                return peer, await self._peers.ask(peer, "describe", call_id=call_id)
            except BusError as error:
                return peer, error

        silence, asking = None, [asyncio.ensure_future(ask(peer)) for peer in self._peers.connected]
        try:
            for answer in asyncio.as_completed(asking):
                peer, found = await answer
                if isinstance(found, BusError):
                    silence = found
                elif found and found["state"] == "live":
                    return peer, found
                elif _rank(found) > _rank(best[1]):
                    best = peer, found
        finally:
            for task in asking:
                task.cancel()
        if silence and sure and not (best[1] and best[1]["state"] == "ended"):
            raise silence
        return best

    def _share_claims(self, peer: Dial) -> None:
        claims = self._calls.ledger.expectations()
        for first in range(0, len(claims), _CLAIMS_A_MESSAGE):
            self._peers.tell([peer], "expect", claims=claims[first : first + _CLAIMS_A_MESSAGE])

    # For a peer: these look no further than this gateway.

    def answer(self, question: Question, reply: Callable[[Message], object]) -> None:
        async def run() -> None:
            try:
                reply(Answer(question.number, await self._actions[question.action](**question.arguments)))
            except SpkstreamError as error:
                reply(Answer(question.number, str(error), type(error).__name__))
            except Exception:
                log.exception("a peer's question failed")
                reply(Answer(question.number, "the gateway that has the call failed; see its log", BusError.__name__))

        if len(self._answering) >= MAX_QUESTIONS:
            reply(Answer(question.number, "the gateway that has the call is busy; try again", BusError.__name__))
        else:
            self._answering.add(task := asyncio.create_task(run()))
            task.add_done_callback(self._answering.discard)

    async def _identify(self) -> str:
        return self._peers.identity

    async def _describe(self, call_id: str) -> Description | None:
        if not (call := self._calls.get(call_id)) and (claim := self._calls.ledger.expected(call_id)):
            return _awaited(call_id, claim)
        call = call or self._calls.ledger.ended(call_id)
        return call.describe() if call else None

    def _live(self, call_id: str) -> Call:
        if (call := self._calls.get(call_id)) is None:
            raise CallEndedError("the call has ended")
        return call

    async def _claim(self, call_id: str, claim: Claim) -> Description:
        await self._desk.claim(call := self._live(call_id), Claim(*claim))
        return call.describe()

    async def _expect(self, claims: list[tuple[str, Claim, float]]) -> None:
        for call_id, claim, age in claims:
            call = self._calls.get(call_id)
            if call and not (age and call.claims):
                self._calls.claim_unattended(call, Claim(*claim))
            if call or (age and self._calls.ledger.ended_within(call_id, age)):
                self._calls.on_expected(call_id)
            elif not (age and self._calls.ledger.expected_within(call_id, age)):
                self._calls.expect(call_id, Claim(*claim), age)

    async def _drop(self, call_id: str) -> None:
        self._calls.ledger.expected(call_id, take=True)

    async def _finish(self, call_id: str) -> None:
        if call := self._calls.get(call_id):
            self._calls.finish(call)

    async def _enroll(self, call_id: str, request: dict[str, Any]) -> dict[str, Any]:
        return await self._desk.enroll_call(self._live(call_id), **request)


def _awaited(call_id: str, claim: Claim) -> Description:
    result = Result("undecided", NO_AUDIO, speaker=str(claim.speaker), text=claim.text or "")
    unknown = dict.fromkeys(("source", "started", "claim_error"))
    return {"id": call_id, "state": "expected", **unknown, "rehearsal": False, "trail": [], **result.to_dict()}


def _rank(found: Description | None) -> tuple[int, float]:
    return (_STATES.index(found["state"]), found["started"] or 0) if found else (-1, 0)
