"""How a stream's HMM is trained, how it decodes, and how it is adapted to a speaker."""

from typing import Annotated, Literal

from pydantic import Field

from spkstream.settings import Settings

Language = Literal["en", "zh", "other"]
Adaptation = Literal["map", "mllr", "mllr+map", "lat-map", "lat-mllr", "lat-mllr+map"]
MOST_TOKENS = 4


class HmmRecipe(Settings):
    language: Language = "en"
    """`other` takes every pronunciation from `lexicon`."""
    lexicon: str | None = None
    """A file of pronunciations. Its words replace the language's own."""
    states: int = Field(600, ge=1, le=8000)
    """The most tied states."""
    codebooks: Literal["phone", "position", "state"] = "phone"
    """Which states share 16 Gaussians, each with its own weights: a phone's, a third of a phone's, or none."""
    syllables: int = Field(1000, ge=0, le=5000)
    """How many of the commonest syllables the free loop has, beside single phones."""
    mllt: bool = True
    channels: int = Field(32, ge=0, le=200)
    """How many directions of channel and noise to learn."""
    frames: int = Field(2_500_000, ge=1000)
    """The most frames to train on."""
    copies: int = Field(6, ge=1, le=20)
    """How many altered copies of each recording the perceptron of the word check learns from."""
    passes: float = Field(2, gt=0, le=100)
    """How often it goes over their frames."""
    emphasis: dict[str, Annotated[float, Field(ge=0, le=20)]] = {}  # noqa: RUF012
    """How many times the speech of some speakers counts, by a pattern of their names such as `native-*`."""


class Search(Settings):
    """The free syllable loop. Beams are in nats of unscaled log-likelihood."""

    tokens: int = Field(3, ge=1, le=MOST_TOKENS)
    """Kept in each state, each from another predecessor."""
    beam: float = Field(30, gt=0)
    active: int = Field(32, ge=4, le=2048)
    """The most states alive in a frame."""
    lattice_beam: float = Field(12, ge=0)
    """With 0, the lattice is the best path alone."""
    grammar_scale: float = Field(3, ge=0)
    """The weight of a syllable's log probability against the acoustics."""
    acoustic_scale: float = Field(0.2, gt=0, le=1)
    """Paths are summed at this power, which keeps rivals alive."""
