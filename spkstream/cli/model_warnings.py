"""What the commands that write a model say of its calibration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from spkstream.errors import ModelError

if TYPE_CHECKING:
    from spkstream.engine.model import Model


def print_warnings(model: "Model", warnings: Sequence[str] = ()) -> None:
    warnings = [*warnings]
    if found := model.find_calibration(model.members()):
        if found.impostors.is_fitted(0.01):
            warnings.append(
                f"these speakers measure false accepts only down to {found.impostors.rates[-1]:.0%}, so the threshold "
                "for 1% is extrapolated: calibrate on about 40 speakers or more"
            )
        try:
            model.cascade()
        except ModelError as error:
            warnings.append(str(error))
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
