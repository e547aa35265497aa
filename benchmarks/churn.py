"""Memory and open files over many calls: `python benchmarks/churn.py [--calls 100000]`.

Calls come 200 at a time, each lot on a new bus connection. One in ten comes by AudioSocket, on a connection of its own.
One in ten claims an enrolled speaker and talks past a decision point. The rest claim a throwaway voice, and are short.
The gateway keeps its last 20,000 results, so its memory rises until then.
"""

import argparse
import socket
import struct
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from servers import LOOPBACK, enrol_copies, running

from spkstream import Engine
from spkstream.audio import RATE, g711, read_audio
from spkstream.bus.address import split_address
from spkstream.bus.connection import Connection
from spkstream.demo_clips import VOICES, clip

AT_ONCE, COPIES = 200, 20
SETTINGS = 'store = "voices.db"\nmax_load = 0\nattempt_seconds = 0.1\naudiosocket.listen = "127.0.0.1:0"\n'
"""Calls come as fast as the server takes them, and many claim each account."""


def play(addresses: dict[str, str], first: int, speech: np.ndarray, outcomes: Counter[str]) -> None:
    long, short = g711.encode_ulaw(speech).tobytes(), speech[: RATE // 5].astype("<i2").tobytes()
    with Connection(addresses["bus"]) as bus:
        bus.send("subscribe", events=["call.ended"])
        bus.status()
        for call in range(AT_ONCE):
            if call % 10 == 0:
                frames = (1, uuid.uuid4().bytes), (0x10, short), (0, b"")
                with socket.create_connection(split_address(addresses["audiosocket"])) as link:
                    link.sendall(b"".join(struct.pack(">BH", kind, len(data)) + data for kind, data in frames))
                continue
            if call % 10 == 1:
                audio, claim = long, {"speaker": f"{VOICES[call % 3]} {call // 10}"}
            else:
                audio, claim = long[: RATE // 5], {"rehearsal": first + call}
            bus.send("open", call=call, encoding="ulaw", **claim)
            bus.send_audio(np.array([call]), np.array([0, len(audio)]), audio)
            bus.send("finish", call=call)
        deadline = time.monotonic() + 60
        while outcomes.total() < first + AT_ONCE:
            if time.monotonic() > deadline:
                raise SystemExit(f"only {outcomes.total()} of {first + AT_ONCE} calls have ended")
            outcomes.update(m["reason"] or m["decision"] for m in bus.receive(1) if m["type"] == "event")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    lots, outcomes = parser.parse_args().calls // AT_ONCE, Counter[str]()
    speech = read_audio(clip(VOICES[0], "call"))[: 4 * RATE]
    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "settings.toml").write_text(SETTINGS)
        with Engine(folder / "voices.db") as engine:
            enrol_copies(engine, COPIES)
        with running(folder, "serve", *LOOPBACK, "--workers", 1) as server, Connection(server.addresses["bus"]) as bus:
            processes, began = (server.process, psutil.Process(bus.status()["workers"][0]["pid"])), time.monotonic()
            print("| Calls | Seconds | Gateway MB | Gateway files | Worker MB | Worker files |\n" + "|---" * 6 + "|")
            for lot in range(lots):
                play(server.addresses, lot * AT_ONCE, speech, outcomes)
                if (lot + 1) % max(lots // 10, 1) == 0:
                    time.sleep(0.5)  # For the last connections to close.
                    held = " | ".join(f"{p.memory_info().rss / 1e6:.1f} | {p.num_fds()}" for p in processes)
                    print(f"| {outcomes.total():,} | {time.monotonic() - began:.0f} | {held} |", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
