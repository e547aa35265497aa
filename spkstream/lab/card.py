"""The model card, written from what the model's description holds."""

from pathlib import Path

from spkstream.engine.model_files import Description

CARD = "CARD.md"


def write_card(folder: Path, description: Description) -> None:
    facts, recipe = description.facts, description.recipe
    lines = [
        f"# spkstream model {description.id}",
        "",
        "Speaker verification on 8 kHz telephone audio. `model.json` has the whole recipe.",
        "",
        "## Training",
        "",
        f"{facts.get('hours')} hours from {facts.get('speakers')} speakers "
        f"of {facts.get('source')}, with seed {facts.get('seed')}.",
        f"Degraded excerpts: {recipe.corpus.degraded:.0%}, with {facts.get('noises')} recordings of noise and rooms.",
        "",
        *(
            line
            for added in facts.get("extensions", ())
            for line in (
                f"Added: {' and '.join(added['scorers'])}, from {added['hours']} hours of {added['speakers']} speakers "
                f"of {added['source']}.",
                "",
            )
        ),
        "| Stream | Features | Gaussians |",
        "|---|---|---|",
        *(f"| {name} | {s.features.dimension} | {s.gaussians} |" for name, s in recipe.streams.items()),
        "",
        f"Scorers: {', '.join(recipe.scorers)}. Default: {' + '.join(recipe.default)}."
        + (f" Calls in doubt then go to {recipe.second}." if recipe.second else ""),
        "",
        "## Calibration",
        "",
    ]
    if found := facts.get("calibration"):
        lines += [
            f"{found['speakers']} speakers of {found['source']}: {found['true calls']} true "
            f"and {found['impostor calls']} "
            f"impostor calls{', two thirds of them through simulated channels' if found['degraded'] else ''}.",
            "",
            "| Scorers | `llr` to accept at 1 % false accepts | Rarest rate measured | `llr` to reject early |",
            "|---|---|---|---|",
            *(
                f"| {' + '.join(c.weights)} | {c.impostors.threshold(0.01):.2f} "
                f"| {c.impostors.rates[-1]:.2%} | {c.reject:.2f} |"
                for c in description.calibrations
            ),
        ]
    else:
        lines.append("None. The model can score trials, and cannot decide until `spkstream calibrate` has been run.")
    noted = (part["notes"].strip() for part in (facts, *facts.get("extensions", ())) if part.get("notes"))
    notes = [line for text in noted for line in ("", text)]
    (folder / CARD).write_text("\n".join([*lines, *notes]) + "\n", encoding="utf-8")
