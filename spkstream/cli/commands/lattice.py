from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import ChannelOption, ModelOption


def lattice(
    audio: Annotated[Path, typer.Argument(help="A recording.")],
    out: Annotated[Path, typer.Option(help="Where to write the lattice, in HTK's SLF.")],
    tokens: Annotated[int | None, typer.Option(min=1, max=4, help="Tokens a state. Default: the model's.")] = None,
    channel: ChannelOption = None,
    model: ModelOption = None,
) -> None:
    """Write a recording's syllable lattice, and print its best path."""
    from spkstream.acoustic.hmm.lattice import best_path
    from spkstream.acoustic.hmm.listening import decode
    from spkstream.acoustic.hmm.slf import slf_lines
    from spkstream.audio import read_audio
    from spkstream.engine.model import Model
    from spkstream.errors import AudioError
    from spkstream.lab.output import write_atomically

    loaded = Model(model)
    member = loaded.member("lattice")
    [(name, stream), *_], search = member.scorer.streams.items(), member.scorer.settings.search
    hmm, search = stream.hmm, search.model_copy(update={"tokens": tokens or search.tokens})
    if out.exists() and audio.exists() and out.samefile(audio):
        raise AudioError(f"{out} is the recording itself; choose another file for the lattice")
    heard = loaded.ear([member]).recording(read_audio(audio, channel=channel))
    if not (arcs := decode(hmm, search, hmm.rotate(heard.padded(name)))).size:
        raise AudioError(f"{audio} holds no speech")
    with write_atomically(out) as file:
        file.writelines(f"{line}\n" for line in slf_lines(hmm, search, arcs, heard.speech.frames, audio.stem))
    typer.echo(" ".join(hmm.lexicon.name(hmm.syllables[label]) for label in best_path(arcs)["label"] if label > 0))


def register(app: typer.Typer) -> None:
    app.command()(lattice)
