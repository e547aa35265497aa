"""The demo's calls, and the table that shows their evidence building."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from spkstream import Engine
from spkstream.audio import RATE, g711, read_audio
from spkstream.bus.client import Client, RemoteCall
from spkstream.bus.settings import read_settings
from spkstream.bus.temporary import temporary_server
from spkstream.cli.results import format_result
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.result import LISTENING, Result

_WORKERS = 2
_PACKET_BYTES = 160
_BAR_CELLS, _BAR_LLR = 10, 10.0
_COLOURS = {"accept": "green", "reject": "red", "undecided": "yellow"}


@dataclass
class _Line:
    caller: str
    claim: str
    audio: bytes
    call: RemoteCall
    last: Result = field(default_factory=lambda: Result("undecided", LISTENING))
    decided_at: float | None = None


def run_demo(model: Path | None, *, fast: bool) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    console.print("These voices are synthetic, and easier to tell apart than people. Your own store is not touched.")
    console.print("Enrolling. A first run compiles the kernels, which takes a while.")
    with tempfile.TemporaryDirectory(prefix="spkstream-demo-") as folder:
        store, policy = f"{folder}/voices.db", {"prompts": False}
        settings = read_settings(store=store, model=model, workers=_WORKERS, log_level="warning", policy=policy)
        with Engine(settings.store, model, settings.policy) as engine:
            for voice in VOICES:
                engine.enroll(voice, clip(voice, "enrol"))
                console.print(f"  {voice}: {engine.store.speaker(voice).speech_seconds:.0f} s of speech")
            engine.warm()  # Once here, rather than in each worker.
        console.print(f"Starting a gateway and {_WORKERS} workers.")
        with temporary_server(settings) as endpoint, Client(endpoint) as client:
            audio = {voice: g711.encode_ulaw(read_audio(clip(voice, "call"))).tobytes() for voice in VOICES}
            pairs = [*zip(VOICES, VOICES, strict=True), *zip(VOICES, VOICES[1:] + VOICES[:1], strict=True)]
            lines = [_Line(who, claim, audio[who], client.stream(claim, encoding="ulaw")) for who, claim in pairs]
            console.print(f"Streaming {len(lines)} G.711 calls{'' if fast else ' in real time'}.")
            _play(lines, console, fast=fast)
    accepted = [line.caller == line.claim for line in lines if line.last.decision == "accept"]
    true, false, each = accepted.count(True), accepted.count(False), len(VOICES)
    console.print(f"Accepted {true} of {each} true callers and {false} of {each} impostors.")
    console.print("Next, your own recordings: spkstream enroll NAME AUDIO, then spkstream verify NAME AUDIO")


def _play(lines: list[_Line], console: Console, *, fast: bool) -> None:
    def note(line: _Line, results: list[Result]) -> None:
        for result in results:
            if result.decision != line.last.decision:
                line.decided_at = None if result.decision == "undecided" else result.audio_seconds
            line.last = result
            if not console.is_terminal and not result.final:
                said = format_result(result, as_json=False)
                console.print(f"{result.audio_seconds:5.1f} s  {line.caller:5} claims {line.claim:5}  {said}")

    started, heard = time.monotonic(), 0
    with Live(console=console, get_renderable=lambda: _table(lines, heard / RATE), refresh_per_second=10):
        for heard in range(0, max(len(line.audio) for line in lines), _PACKET_BYTES):
            if not fast:
                time.sleep(max(started + heard / RATE - time.monotonic(), 0))
            for line in lines:
                note(line, line.call.push(line.audio[heard : heard + _PACKET_BYTES]))
        for line in lines:
            final = line.call.finish()
            note(line, [*line.call.updates(), final])
    if not console.is_terminal:
        console.line()


def _table(lines: list[_Line], seconds: float) -> Table:
    table = Table(box=box.SIMPLE_HEAD, caption=f"{seconds:.1f} s into the calls", pad_edge=False, collapse_padding=True)
    for heading in ("caller", "claims", "speech", "llr", "   against | for", "decision"):
        table.add_column(heading, justify="right" if heading in ("speech", "llr") else "left")
    for line in lines:
        result = line.last
        verdict = result.reason or f"{result.decision} at {line.decided_at:.1f} s"
        table.add_row(
            line.caller,
            line.claim,
            f"{result.speech_seconds:.1f} s",
            "" if result.llr is None else f"{result.llr:+.1f}",
            _bar(result.llr or 0.0),
            Text(verdict, _COLOURS[result.decision]),
        )
    return table


def _bar(llr: float) -> Text:
    bar = "=" * min(round(abs(llr) / _BAR_LLR * _BAR_CELLS), _BAR_CELLS)
    against, favour = (bar, "") if llr < 0 else ("", bar)
    return Text.assemble((against.rjust(_BAR_CELLS), "red"), " | ", (favour.ljust(_BAR_CELLS), "green"))
