"""All that a plugin imports, other than the mathematics in `spkstream.acoustic`."""

from spkstream.acoustic.adapt import Runs
from spkstream.compiled import inner, kernel
from spkstream.engine.contracts import (
    Arrays,
    Corpus,
    Evidence,
    Judgement,
    Listener,
    PromptedScorer,
    Scorer,
    ScorerSettings,
    SimpleScorer,
    SimpleSettings,
    Voice,
)
from spkstream.engine.nuisance import fit_nuisance
from spkstream.engine.plugins import hookimpl
from spkstream.engine.stages import (
    FeatureStage,
    FrameScoringStage,
    FusionStage,
    LatticeStage,
    LatticeStageSettings,
    StageSettings,
    State,
    StreamStageSettings,
    VadStage,
    WarpStage,
)
from spkstream.engine.streams import Block, Heard, Stream

__all__ = [
    "Arrays",
    "Block",
    "Corpus",
    "Evidence",
    "FeatureStage",
    "FrameScoringStage",
    "FusionStage",
    "Heard",
    "Judgement",
    "LatticeStage",
    "LatticeStageSettings",
    "Listener",
    "PromptedScorer",
    "Runs",
    "Scorer",
    "ScorerSettings",
    "SimpleScorer",
    "SimpleSettings",
    "StageSettings",
    "State",
    "Stream",
    "StreamStageSettings",
    "VadStage",
    "Voice",
    "WarpStage",
    "fit_nuisance",
    "hookimpl",
    "inner",
    "kernel",
]
