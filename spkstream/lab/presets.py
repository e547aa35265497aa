"""Named recipes: the default, and each paper's set-up. A paper's differs from it only in rate, causality and size."""

import tomllib
from collections.abc import Iterable
from typing import Any

from spkstream.engine.recipe import Recipe
from spkstream.errors import SettingsError
from spkstream.lab.presets_hmm import HMM_PRESETS

_PLAIN = {"degraded": 0}
_BAND = {"low_hz": 20, "high_hz": 4000}
# Two streams that err differently: few cepstra less their running mean, and many as they are.
_STEADY = {"floor": 0.003, "pitch": True}
_DETAILED = _STEADY | {"filters": 32, "first_cepstrum": 1, "last_cepstrum": 19, "deltas": 1, "remove_mean": False}
# With the mean left in, what lies outside the telephone band tells the line, not the speaker.
_TELEPHONE = {"low_hz": 260, "high_hz": 3450}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "streams": {
            "a": {"features": _STEADY, "posterior_scale": 0.5},
            "b": {"features": _DETAILED | _TELEPHONE | {"filters": 28}, "posterior_scale": 0.5},
            "small-a": {"features": _STEADY, "gaussians": 128, "posterior_scale": 1},
            "small-b": {"features": _DETAILED, "gaussians": 128, "posterior_scale": 1},
        },
        "scorers": {
            "supervector": {"streams": ["a", "b"], "cohort": 440, "nearest": 80, "copies": 0.5, "mismatch": 0.6},
            "gmm-ubm": {
                "streams": ["small-a", "small-b"],
                "relevance": 32,
                "nuisance": 120,
                "cohort": 320,
                "mismatch": 0.6,
            },
            "gmm": {"streams": ["small-b"], "normalise": "none", "cohort": 0},
        },
        "default": ["supervector"],
    },
    "mismatch": {
        "framing": {"frame_ms": 20},
        "streams": {
            "a": {
                "features": {"first_cepstrum": 1, "last_cepstrum": 13, **_BAND},
                "gaussians": 1024,
                "mllt": False,
                "posterior_scale": 1,
            }
        },
        "scorers": {"gmm-ubm": {"streams": ["a"], "normalise": "none", "cohort": 0}},
        "default": ["gmm-ubm"],
        "corpus": _PLAIN,
    },
    "variational": {
        "framing": {"frame_ms": 30},
        "streams": {
            "a": {
                "features": {"first_cepstrum": 1, "deltas": 0, "remove_mean": False, **_BAND},
                "gaussians": 64,
                "mllt": False,
            }
        },
        "scorers": {"gmm": {"streams": ["a"], "cohort": 50, "standardise": False}},
        "default": ["gmm"],
        "corpus": _PLAIN,
    },
    **HMM_PRESETS,
}


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    return base | changes | {key: _merged(base[key], changes[key]) for key in both}


def recipe_for(preset: str = "default", changes: Iterable[str] = ()) -> Recipe:
    """A preset, changed by lines of TOML such as `streams.a.gaussians = 512`. `false` drops a stream or scorer."""
    if preset not in PRESETS:
        raise SettingsError(f"there is no preset named {preset!r}; choose from {', '.join(PRESETS)}")
    values = PRESETS[preset]
    for change in changes:
        try:
            values = _merged(values, tomllib.loads(change))
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(
                f"{change!r} is not TOML such as streams.a.gaussians=512 (quote any text): {error}"
            ) from None
    for part in (part for part in ("streams", "scorers") if isinstance(values[part], dict)):
        values = values | {part: {name: found for name, found in values[part].items() if found is not False}}
    return Recipe.parse(values, f"preset {preset}")
