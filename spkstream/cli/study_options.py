"""Options that several studies share."""

from pathlib import Path
from typing import Annotated

import typer

ManifestArgument = Annotated[
    Path, typer.Argument(help="The speakers to test: a table, Kaldi or lhotse data, or folders.")
]
OutOption = Annotated[Path, typer.Option("--out", help="The folder for the report, its tables and its plots.")]
BackgroundOption = Annotated[
    Path | None, typer.Option("--background", help="Other speakers to train on. Default: half of the manifest's.")
]
ChangesOption = Annotated[
    list[str] | None, typer.Option("--set", help="Change the study's preset, as with `train --set`.")
]
NoiseOption = Annotated[
    Path | None, typer.Option("--noise", help="A manifest of noises with a `kind` column. Default: synthetic noise.")
]
EnrolmentOption = Annotated[int, typer.Option("--enroll-seconds", min=4, max=300, help="The most to enrol on.")]
TestOption = Annotated[int, typer.Option("--test-seconds", min=2, max=60, help="The longest test.")]
TestsOption = Annotated[int, typer.Option("--tests", min=1, max=50, help="The most tests a speaker and condition.")]
SpeakersOption = Annotated[int, typer.Option("--speakers", min=5, max=500, help="The most speakers to test.")]
TranscribedArgument = Annotated[list[Path], typer.Argument(help="Transcribed speakers whom the model has not heard.")]
OnlyOption = Annotated[list[str] | None, typer.Option("--only", help="Speakers to use, as 'test-*'. Default: all.")]
