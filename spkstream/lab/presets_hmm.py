"""The recipes that have an HMM. `hmm` and `mandarin` are meant to extend a model; the others are the papers'."""

from typing import Any

# Outside the telephone band lies the line, which an impostor may share with the enrolment.
_BAND = {"filters": 26, "low_hz": 260, "high_hz": 3450}
_FEATURES = _BAND | {"last_cepstrum": 16, "last_delta": 10, "pitch": True, "remove_mean": False, "floor": 0.003}
# `lattice` is rescored on two streams that err differently: few cepstra less their running mean, and many as they are.
_STEADY = {"low_hz": 40, "high_hz": 3950, "last_cepstrum": 14, "last_delta": 12, "pitch": True}
_DETAILED = {"filters": 32, "first_cepstrum": 1, "last_cepstrum": 20, "deltas": 1, "pitch": True}
_FURTHER = {
    "h-a": {"features": _STEADY, "gaussians": 64},
    "h-b": {"features": _DETAILED | {"remove_mean": False, "floor": 0.003}, "gaussians": 64},
}
_PAPER = {"energy": True, "low_hz": 20, "high_hz": 4000}
_CLEAN = {"degraded": 0, "speeds": [1], "examples": 32}
_RAW = {"normalise": "none", "cohort": 0}


def _extension(**hmm: Any) -> dict[str, Any]:
    return {
        "streams": {"h": {"features": _FEATURES, "gaussians": 8, "mllt": False, "hmm": hmm}, **_FURTHER},
        "scorers": {"lattice": {"streams": ["h", *_FURTHER]}, "phrase": {"streams": ["h"]}},
        "default": ["lattice"],
        "corpus": {"speeds": [1], "frames": 200_000},
    }


HMM_PRESETS: dict[str, dict[str, Any]] = {
    "hmm": _extension(),
    "mandarin": _extension(language="zh", syllables=1300),
    "lattice": {
        "streams": {
            "h": {
                "features": _PAPER,
                "gaussians": 1024,
                "posterior_scale": 1,
                "by_gender": True,
                "hmm": {"codebooks": "state", "states": 400, "channels": 0, "copies": 1, "passes": 0.1},
            }
        },
        "scorers": {
            "lattice": {"streams": ["h"], "search": {"active": 64}, "length": 0, "shrink": 0, "nuisance": 0, **_RAW},
            "gmm-ubm": {"streams": ["h"], **_RAW},
        },
        "default": ["lattice", "gmm-ubm"],
        "corpus": _CLEAN,
    },
    "vtln": {
        "streams": {
            "h": {
                "features": _PAPER,
                "mllt": False,
                "posterior_scale": 1,
                "hmm": {"codebooks": "position", "mllt": False, "channels": 0},
            }
        },
        "scorers": {
            "phrase": {"streams": ["h"], "copies": 0, "fused": ["warped"], **_RAW},
            "gmm-ubm": {"streams": ["h"], **_RAW},
        },
        "default": ["gmm-ubm"],
        "corpus": _CLEAN,
    },
}
