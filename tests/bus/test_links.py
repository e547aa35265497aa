"""When a worker gets its blocks. The socket is a list, and the test turns the clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from spkstream.bus import links
from spkstream.bus.blocks import Block, Hello, Report
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import read_settings


class Line:
    """One worker with one call. Its last block took it 50 ms."""

    def __init__(self):
        self.now, self.blocks, self.lost = 100.0, [], []
        self.table = CallTable(settings := read_settings(workers=1, calls_per_worker=4), lambda: self.now)
        self.links = links.Links(self, None, self.table, settings, {"model": "m"})
        self.links.on_local = lambda link: setattr(link, "lane", self.table.add_lane("m"))
        self.links.on_lost = lambda link, cause: self.lost.append(cause)

    def begin(self):
        self.says(Hello("here", 1, {}))
        self.call = self.table.open("ulaw", lambda *_: None)
        self.after(0)
        self.now += 0.05
        self.says(Report())
        self.blocks.clear()

    def send_multipart(self, frames, *_, **__):
        if frames[1] and b"Block" in frames[1][:10]:
            self.blocks.append(Block.unpack(frames[1]))

    def says(self, message):
        self.links._take((self, b"worker"), message)

    def after(self, seconds):
        """How many blocks it has been sent."""
        self.now += seconds
        self.links.dispatch()
        self.links.watch()
        return len(self.blocks)

    def hear(self, payload):
        self.table.audio(np.array([self.call.slot]), np.array([0, len(payload)]), payload)


@pytest.fixture
def line(monkeypatch):
    line = Line()
    monkeypatch.setattr(links, "time", SimpleNamespace(monotonic=lambda: line.now))
    line.begin()
    return line


def test_a_busy_worker_gets_one_block_ahead_shortly_before_it_is_free(line):
    line.hear(b"first")
    assert line.after(0) == 1
    assert line.links.next_dispatch() == pytest.approx(line.now + 0.038)
    line.hear(b"second")
    assert [line.after(0.035), line.after(0.005), line.after(1)] == [1, 2, 2]
    assert [block.payload for block in line.blocks] == [b"first", b"second"]


def test_each_block_has_its_own_time_to_be_answered(line):
    assert [line.after(0), line.after(0.04), line.after(9)] == [1, 2, 2]
    line.says(Report())
    line.after(9)
    assert not line.lost
    line.after(1.1)
    assert line.lost == ["it did not answer for 10 s"]


def test_an_enrolment_waits_for_the_report_on_the_block_that_had_its_audio(line):
    standings = []
    line.after(0)
    line.hear(b"another voice")
    line.table.judged(line.call, standings.append)
    assert line.after(0.04) == 2
    line.says(Report())
    assert (line.after(1), standings) == (2, [])
    line.says(Report())
    assert len(standings) == 1
