"""Everything that `train` needs to know, other than the corpus. A model keeps its recipe."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from spkstream.acoustic.gmm import BEST, MAX_GAUSSIANS
from spkstream.acoustic.hmm.settings import HmmRecipe
from spkstream.audio.degrade import KINDS, Codec, Kind
from spkstream.frontend.settings import Features, Framing
from spkstream.settings import Settings

Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]


class StreamRecipe(Settings):
    """A stream of features and its universal background model (UBM)."""

    features: Features = Features()
    gaussians: int = Field(256, ge=BEST, le=MAX_GAUSSIANS)
    mllt: bool = True
    posterior_scale: float = Field(0.6, gt=0, le=1)
    """Statistics take their posteriors from this times the log-likelihood."""
    by_gender: bool = False
    """Pool the UBM from one trained on women and one on men."""
    vtln: bool = False
    """Warp each call's features to fit the UBM, as it goes."""
    hmm: HmmRecipe | None = None
    """Train an HMM on this stream too, from transcripts."""


class CorpusRecipe(Settings):
    """How the corpus is sampled and degraded. These limits bound the time and the disk that training takes."""

    speakers: int = Field(4000, ge=2)
    seconds: float = Field(480, ge=5, le=3600)
    """The most audio to read for each speaker."""
    examples: int = Field(40, ge=1, le=1000)
    """The most excerpts, of about 6 s, to cut from each session."""
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field((1.0,), min_length=1)
    """Each speed makes a new voice of each speaker."""
    degraded: float = Field(0.75, ge=0, le=0.95)
    """The share of excerpts that are degraded."""
    damage: tuple[Kind, ...] = KINDS
    codecs: tuple[Codec, ...] = ("ulaw", "alaw", "gsm", "mp3", "opus")
    frames: int = Field(1_000_000, ge=1000)
    """The most frames to train a UBM on."""
    shared_channels: int = Field(1200, ge=0, le=5000)
    """How many simulated channels, each given to a few voices, teach a scorer to ignore one that strangers share."""
    gate_scenes: int = Field(3000, ge=100)


class Recipe(Settings):
    framing: Framing = Framing()
    streams: dict[Name, StreamRecipe] = Field(min_length=1)
    scorers: dict[Name, dict[str, Any]] = Field(min_length=1)
    """Each scorer's own settings, which its plugin validates."""
    default: tuple[Name, ...] = Field(min_length=1)
    """The scorers that are fused unless others are asked for."""
    second: Name | None = None
    """The simple scorer that is asked about calls which the default ones leave in doubt."""
    stages: dict[Name, dict[str, Any]] = {}  # noqa: RUF012
    """Plugins' stages, in order, each with its own settings."""
    corpus: CorpusRecipe = CorpusRecipe()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if missing := set(self.default) - self.scorers.keys():
            raise ValueError(f"the default scorers {sorted(missing)} are not among the recipe's scorers")
        return self
