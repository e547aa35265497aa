"""Time every feature through every interface, beside its peers, and print each target as met or missed.

Use a quiet machine with two cores or more. Kaldi's programs must be on PATH or in KALDI_BIN, and scikit-learn and
librosa installed. The first run also makes the trials and trains two peers' models, and keeps them in the work folder.
The exit status is 1 if a target is missed or a part fails.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An install has its bytecode.

import importlib
import sys
import time
import traceback

from dev import parser
from timing import Row, heading, line

PARTS = {
    "files": ("speed_files", "files_to_scores"),
    "kernels": ("speed_kernels", "kernels"),
    "score": ("speed_trials", "score"),
    "evaluate": ("speed_trials", "evaluate"),
    "interfaces": ("speed_interfaces", "interfaces"),
    "first-run": ("speed_start", "first_run"),
    "store": ("speed_start", "large_store"),
    "live": ("speed_live", "live"),
    "taps": ("speed_live", "taps"),
}


def main():
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=PARTS, default=[*PARTS])
    options.add_argument("--skip", nargs="+", choices=PARTS, default=[])
    arguments, rows, took = options.parse_args(), [], {}
    arguments.data, arguments.work = arguments.data.resolve(), arguments.work.resolve()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ["SPKSTREAM_MODEL"] = str(arguments.model.resolve()) if arguments.model else ""
    for part in (part for part in arguments.only if part not in arguments.skip):
        (module, function), began = PARTS[part], time.monotonic()
        try:
            for row in getattr(importlib.import_module(module), function)(arguments):
                rows.append(row)
        except Exception as error:
            traceback.print_exc()
            rows.append(Row(f"the part `{part}`", "", f"failed: {type(error).__name__}", False))
        took[part] = time.monotonic() - began
    heading("Work", "Target", "Measured", "")
    for row in rows:
        line(*row[:3], "" if row.met is None else "met" if row.met else "missed")
    print("\nSeconds taken:", ", ".join(f"{part} {seconds:.0f}" for part, seconds in took.items()))
    sys.exit(any(row.met is not None and not row.met for row in rows))


if __name__ == "__main__":
    main()
