"""A runtime whose times, memory and answers are synthetic, so that a test knows what is best."""

import math
import os
import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from edgeprof.errors import DeviceError, InputError
from edgeprof.measure import variants
from edgeprof.measure.tune import trials
from edgeprof.runtimes.base import DrivenRuntime, ModelProcess, Produced, Timing
from edgeprof.runtimes.settings import ENV, THREADS, Setting
from tests.targets.short_rounds import short_rounds

START_NS, START_BYTES = 20_000_000, 200 * 2**20


@dataclass
class World:
    """Each table is by `KEY=VALUE`. The runtime offers every such setting as worth trying."""

    times: dict = field(default_factory=dict)  # Factors, as are the next.
    memory: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)  # Of the answers, over their size.
    faults: dict = field(default_factory=dict)  # `load` or `run`.
    spread: float = 0.002  # Between processes.
    seed: int = 0
    on_start: object = None  # Called with the settings of each process.
    starts: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)


class Process(ModelProcess):
    pid = os.getpid()

    def __init__(self, world, settings):
        self.world, self.own = world, [f"{key}={value}" for key, value in settings.items()]
        self.luck = math.exp(world.random.gauss(0, world.spread))
        world.starts.append(self.own)
        if world.on_start:
            world.on_start(self.own)

    def __exit__(self, *error):
        pass

    def _factor(self, table):
        return math.prod(table.get(each, 1) for each in self.own)

    def _fails_in(self, step):
        return any(self.world.faults.get(each) == step for each in self.own)

    def load(self, *, profiled, alone=True):
        if self._fails_in("load"):
            raise InputError("the runtime rejects the model")
        return 1000

    def run(self, count, *, period_ns=0):
        if self._fails_in("run"):
            raise DeviceError("the process crashed")
        duration_ns = round(START_NS * self.luck * self._factor(self.world.times))
        return [Timing(number * duration_ns, duration_ns) for number in range(count)]

    def peak_memory_bytes(self):
        return round(START_BYTES * self._factor(self.world.memory))

    def outputs(self):
        error = sum(self.world.errors.get(each, 0) for each in self.own)
        yield Produced("y", [np.arange(1, 17, dtype=np.float32) * (1 + error)], "", "inputs")


@contextmanager
def simulating(world):
    class Simulated(DrivenRuntime):
        format, description = "simulated", "any file"
        settings = (THREADS, ENV, *(Setting(key, "", str) for key in "abcde"))
        may_share_cpus = False

        @classmethod
        def accepts(cls, variant, options):
            return True

        def prepare(self):
            pass

        def start(self, shared_cpus=()):
            return Process(world, self.variant.settings)

        def worth_trying(self, wish, start):
            for each in world.times | world.memory | world.errors | world.faults:
                yield dict([each.split("=")])

    with mock.patch.object(variants, "runtime_kinds", lambda: [Simulated]), short_searches():
        yield


@contextmanager
def short_searches():
    """With the fewest runs in a round, and the fewest rounds that give a verdict."""
    with mock.patch.object(trials, "_MEASURING_S", 0), short_rounds(rounds=5):
        yield
