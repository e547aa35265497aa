"""The operator's choices about decisions and enrolment."""

from pydantic import Field

from spkstream.settings import Settings


class Policy(Settings):
    false_accept_rate: float = Field(0.01, ge=1e-6, le=0.5)
    """The share of impostors' calls that may be accepted, however long they stay on the line."""
    false_alarm_rate: float = Field(0.01, ge=1e-6, le=0.5)
    """The share of calls from unlisted voices that may match a watchlist."""
    scorers: tuple[str, ...] | None = None
    """The scorers to fuse. None is the model's default, with its cascade if it has one."""
    side_seconds: float = Field(10.0, gt=0, le=600)
    """How long a call waits for a simple or neural scorer to begin, and then for its answer."""
    enrolment_seconds: float = Field(8.0, ge=1, le=300)
    """The least speech that a new speaker needs."""
    phrase_enrolment_seconds: float = Field(2.0, ge=1, le=300)
    """The same, if every recording comes with its words and the model has a prompted scorer."""
    prompts: bool = True
    """Whether calls may have a text. Without, a server starts sooner: half of its kernels are for checking words."""
    prompt_digits: int = Field(6, ge=3, le=20)
    """How many digits a prompt has."""
    keep_speech: bool = True
    """Without the speech, an enrolment cannot be added to, nor rebuilt for another model."""
    self_check: bool = True
    """Measure false accepts on live calls, and tighten the threshold when there are too many."""
