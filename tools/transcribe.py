"""Fill a manifest's empty English `text` cells with Whisper's transcripts: `python tools/transcribe.py IN.tsv OUT.tsv`.

It needs torch, transformers, soundfile and soxr, and not spkstream. The manifest is tab-separated, with a `path` and a
`text` column. OUT has the same rows, and a column `labelled_by` that names the model wherever the text is its own.
"""

import argparse
import csv
import os
import re
import sys
from pathlib import Path

import soundfile
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE, MOST_SECONDS, BATCH, MOST_TOKENS = 16000, 30, 12, 160
TSV = {"delimiter": "\t", "quoting": csv.QUOTE_NONE, "quotechar": None, "lineterminator": "\n"}


def plain(text: str) -> str:
    """Lower-case words. A text with numerals is dropped, since they do not tell which words were said."""
    return "" if re.search(r"\d", text) else " ".join(re.findall(r"[^\W_]+(?:'[^\W_]+)*", text.lower()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on the hub, or a folder")
    options = parser.parse_args()
    with options.manifest.open(encoding="utf-8-sig", newline="") as file:
        rows = [*csv.DictReader(file, **TSV)]
    if not rows or not {"path", "text"} <= rows[0].keys():
        sys.exit(f"{options.manifest} needs rows with the columns `path` and `text`")
    seconds = {}
    for number, row in enumerate(rows):
        path = (options.manifest.parent / row["path"]).resolve()
        row |= {"path": os.path.relpath(path, options.out.resolve().parent), "labelled_by": row.get("labelled_by", "")}
        if not row["text"] and row.get("language", "") in ("", "en"):
            seconds[number] = soundfile.info(path).duration
    wanted = sorted((number for number in seconds if seconds[number] <= MOST_SECONDS), key=seconds.get)

    processor = WhisperProcessor.from_pretrained(options.model)
    model = WhisperForConditionalGeneration.from_pretrained(options.model).eval()
    for first in range(0, len(wanted), BATCH):
        batch = [rows[number] for number in wanted[first : first + BATCH]]
        sounds = (soundfile.read(options.out.resolve().parent / row["path"], always_2d=True) for row in batch)
        audio = [soxr.resample(samples.mean(axis=1), rate, RATE) for samples, rate in sounds]
        inputs = processor(audio, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
        with torch.inference_mode():
            tokens = model.generate(**inputs, language="en", task="transcribe", max_new_tokens=MOST_TOKENS)
        for row, text in zip(batch, processor.batch_decode(tokens, skip_special_tokens=True), strict=True):
            if words := plain(text):
                row |= {"text": words, "labelled_by": options.model}
        print(f"{first + len(batch)} of {len(wanted)} recordings", file=sys.stderr)

    with options.out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]], **TSV)
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
