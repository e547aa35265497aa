"""`spkstream call`: play a file into a server as a live call."""

import time
from pathlib import Path
from typing import Annotated

import typer

from spkstream.bus.address import DEFAULT_BUS
from spkstream.cli.options import ChannelOption, CodecOption, JsonOption, TextOption
from spkstream.cli.server_options import BusKeysOption, FastOption

_PACKET_SAMPLES = 160


def register(app: typer.Typer) -> None:
    app.command()(call)


def call(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The claimed speaker.")],
    audio: Annotated[Path, typer.Argument(metavar="AUDIO", help="The caller's audio.")],
    bus: Annotated[str, typer.Option(metavar="ENDPOINT", help="The server.")] = DEFAULT_BUS,
    bus_keys: BusKeysOption = None,
    channel: ChannelOption = None,
    codec: CodecOption = None,
    text: TextOption = None,
    fast: FastOption = False,
    as_json: JsonOption = False,
) -> None:
    """Play a file into a server as a live call. Exit status: 0 accept, 1 reject, 2 error, 3 undecided."""
    import itertools

    from spkstream.audio import RATE, Capture, read_blocks
    from spkstream.bus.client import Client
    from spkstream.cli.results import EXIT_STATUS, format_result
    from spkstream.engine.result import Result

    def show(results: list[Result]) -> None:
        for result in results:
            moment = "" if as_json else f"{'final' if result.final else f'{result.audio_seconds:.1f} s':>8}  "
            print(moment + format_result(result, as_json=as_json), flush=True)

    packets = blocks = iter(read_blocks(Capture(audio, codec or ()), channel=channel))
    if not fast:
        packets = (b[i : i + _PACKET_SAMPLES] for b in blocks for i in range(0, b.size, _PACKET_SAMPLES))
    first = list(itertools.islice(packets, 1))  # A bad file is refused before a call is opened.
    with Client(bus, keys=bus_keys) as client:
        live, due = client.stream(name, text=text), time.monotonic()
        for packet in itertools.chain(first, packets):
            if not fast:
                due += packet.size / RATE
                time.sleep(max(due - time.monotonic(), 0))
            show(live.push(packet))
            if live.result:
                break
        final = live.finish()
        show([*live.updates(), final])
    raise typer.Exit(EXIT_STATUS[final.decision])
