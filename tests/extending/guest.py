"""A stranger's plugin, as the tests install it: one stage of each kind, and a scorer that fails on request."""

import os
import time
from pathlib import Path

import numpy as np

from spkstream import plugin


class Moody(plugin.SimpleScorer):
    """The distance between mean features. The file `GUEST_MOOD` says how it is to fail."""

    @property
    def print_size(self):
        return self.streams["b"].ubm.dimension

    def enrol(self, voice):
        return self.speech(voice.recordings).mean(axis=0)

    def compare(self, speech, voiceprints):
        mood = Path(os.environ.get("GUEST_MOOD", os.devnull)).read_text()
        if mood == "raise":
            raise RuntimeError("out of sorts")
        if mood == "crash":
            os._exit(7)
        if mood == "hang":
            time.sleep(60)
        return -np.linalg.norm(voiceprints - speech.mean(axis=0), axis=1) * (np.nan if mood == "nan" else 1)


class EveryOther(plugin.VadStage):
    def speech(self, state, samples, speech):
        first = state.get("frames", 0)
        state["frames"] = first + len(speech)
        return speech & (np.arange(first, state["frames"]) % 2 == 0)


class Clip(plugin.FeatureStage):
    def features(self, state, stream, features, samples):
        return np.clip(features, -1, 1)


class Stretch(plugin.WarpStage):
    def warps(self, state, stream, features):
        return np.full(len(features), 1.1)


class Exact(plugin.FrameScoringStage):
    def log_likelihoods(self, stream, features):
        return np.column_stack([features, features**2, np.ones(len(features))]) @ stream.ubm.coefficients().T


class _Doubled(plugin.Listener):
    def __init__(self, own):
        self._own = own
        self.reserve, self.reset, self.meet_cohort = own.reserve, own.reset, own.meet_cohort

    def hear(self, block, runs, prints, who):
        return 2 * self._own.hear(block, runs, prints, who)


class Doubled(plugin.LatticeStage):
    def listener(self, scorer, own):
        return _Doubled(own)


class Squashed(plugin.FusionStage):
    def fuse(self, scores, seconds):
        return np.arcsinh(np.mean([*scores.values()], axis=0))


@plugin.hookimpl
def spkstream_register_scorers(register):
    register("moody", Moody)


@plugin.hookimpl
def spkstream_register_stages(register):
    for stage in EveryOther, Clip, Stretch, Exact, Doubled, Squashed:
        register(stage.__name__.lower(), stage)
