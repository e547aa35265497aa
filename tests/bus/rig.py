"""A call table and real workers in this process, with no sockets and a clock that the test turns."""

import time

import numpy as np

from spkstream.bus.blocks import Block, Report
from spkstream.bus.call import Claim
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import read_settings
from spkstream.bus.worker import Worker


class Rig:
    def __init__(self, engine, **settings):
        self.engine, self.now, self.workers, self.results, self.alerts = engine, 0.0, {}, {}, []
        self.table = CallTable(read_settings(workers=1, calls_per_worker=100, **settings), lambda: self.now)
        self.table.events.listeners.append(lambda event: event["event"] == "alert" and self.alerts.append(event))
        self.kills = lambda block: False
        """Whether a worker dies of this block, after which another takes its place."""
        self.deaths = []
        self.add_worker()

    def add_worker(self):
        self.workers[lane := self.table.add_lane(self.engine.model.id)] = Worker(self.engine, 8)
        return lane

    def lose(self, lane=None, *, replace=True):
        lane = lane or self.table.lanes[0]
        self.deaths.append(len(lane.calls))
        del self.workers[lane]
        self.table.remove_lane(lane)
        if replace:
            self.add_worker()

    def open(self, name=None, text=None):
        call = self.table.open("s16le", lambda call, result: self.results.setdefault(call, []).append(result))
        if name:
            self.claim(call, name, text)
        return call

    def claim(self, call, name, text=None):
        self.table.claim_unattended(call, Claim(name, text))

    def say(self, call, samples):
        self.table.audio(np.array([call.slot]), np.array([0, samples.nbytes]), samples.tobytes())

    def turn(self):
        self.table.sweep()
        for lane, worker in [*self.workers.items()]:
            make = self.table.catch_up if self.table.failover.can_replay(lane) else self.table.block
            if self.kills(block := Block.unpack(make(lane).pack())):
                self.lose(lane)
            else:
                self.table.receive(lane, Report.unpack(worker.work(block).pack()))

    def settle(self):
        """Turn until nothing is left to do."""
        deadline = time.monotonic() + 60
        while any(c.steps or c.recovery or c.replay is not None or self.table.backlog(c) for c in self.table.calls()):
            assert time.monotonic() < deadline
            self.turn()
            time.sleep(0.0002)

    def finish(self, call):
        self.table.finish(call)
        self.settle()
        assert [result.final for result in self.results[call]].count(True) == 1
        return self.results[call][-1]
