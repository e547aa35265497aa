"""Peak memory of `verify` and `enroll` on short and two-hour files, and of `train` on a corpus and a third of it."""

import os
import shutil
import subprocess
import sys
import time

import soundfile
from dev import parser

from spkstream.audio import read_audio
from spkstream.demo_clips import clip


def measure(name, *arguments):
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "spkstream", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    print(f"| {name} | {usage.ru_maxrss / 1000:.0f} | {time.perf_counter() - started:.1f} |", flush=True)


def main():
    options = parser(__doc__)
    options.add_argument("--train", type=int, metavar="SPEAKERS", help="measure training too, which takes minutes")
    arguments, samples = options.parse_args(), read_audio(clip("linda", "enrol"))[: 30 * 8000]
    for old in arguments.work.glob("memory.db*"):
        old.unlink() if old.is_file() else None
    where = ["--store", arguments.work / "memory.db", *(["--model", arguments.model] if arguments.model else [])]
    print("| Command | Peak MB | Seconds |\n|---|---|---|")
    for length, repeats in ("30 s", 1), ("2 min", 4), ("2 h", 240):
        with soundfile.SoundFile(path := arguments.work / "long.wav", "w", 8000, 1) as file:
            for _ in range(repeats):
                file.write(samples)
        measure(f"enroll, {length}", "enroll", length, path, *where)
        measure(f"verify, {length}", "verify", "30 s", path, *where)
    header, *rows = (arguments.data / "speech" / "background.tsv").read_text().splitlines()
    speakers = sorted({row.split("\t")[2] for row in rows})[: arguments.train]
    for step in (3, 1) if arguments.train else ():
        fields = [row.split("\t") for row in rows if row.split("\t")[2] in speakers[::step]]
        lines = [
            "\t".join([utt, str((arguments.data / "speech" / path).resolve()), *rest]) for utt, path, *rest in fields
        ]
        (manifest := arguments.work / "part.tsv").write_text("\n".join([header, *lines]) + "\n")
        shutil.rmtree(out := arguments.work / f"memory-{step}", ignore_errors=True)  # Or it would resume.
        measure(f"train, {len(speakers[::step])} speakers", "train", manifest, "--out", out)


if __name__ == "__main__":
    main()
