import shutil
from pathlib import Path

import pytest

from spkstream import Engine
from spkstream.decision.calibration import Calibration, Tail
from spkstream.engine.model import Model
from spkstream.engine.model_files import write_description
from spkstream.engine.plugins import registry
from spkstream.lab.additions import Additions, add
from spkstream.lab.pool import Pool
from spkstream.lab.speakers import read_speakers
from tests.extending.installing import install
from tests.voices import speech, write_corpus


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """With guest.py installed, for this process and its children."""
    folder = tmp_path_factory.mktemp("site")
    install(folder, "guest", Path(__file__).with_name("guest.py").read_text())
    (folder / "mood").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        patch.setenv("GUEST_MOOD", str(folder / "mood"))
        registry.cache_clear()
        yield folder
    registry.cache_clear()


@pytest.fixture
def mood(site):
    yield (site / "mood").write_text
    (site / "mood").write_text("")


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    write_corpus(folder := tmp_path_factory.mktemp("corpus"), (0.85, 1.15))
    return folder


@pytest.fixture(scope="package")
def cascade(site, corpus, tmp_path_factory):
    """A model with `moody` as its second stage. Its first stage doubts every call but one with an `llr` above 500."""
    additions = Additions(
        scorers={"moody": {"streams": ["b"], "span": 4, "cohort": 0}}, second="moody", wait=4, first_share=0.1
    )
    out = tmp_path_factory.mktemp("cascade")
    model, _ = add(Model(), additions, read_speakers([corpus]), out, degrade=False, pool=Pool())
    first = model.calibration(model.members())
    middle = Calibration(  # Set by hand: so few voices give an unsteady fit.
        weights=first.weights | {"moody": 0.2},
        slope=(1, 0),
        offset=(-3, 0),
        impostors=Tail(rates=(0.5,), llrs=(0,), slope=1e-6),
        reject=-9,
        change=40,
    )
    changes = {
        "impostors": first.impostors.model_copy(update={"rates": (0.01, 0.001), "llrs": (3.0, 500.0)}),
        "cascade": first.cascade.model_copy(update={"reject": -500.0, "fused": middle}),
    }
    others = [found for found in model.description.calibrations if found != first]
    calibrations = (*others, first.model_copy(update=changes))
    write_description(out, model.description.model_copy(update={"calibrations": calibrations}))
    return Model(out)


@pytest.fixture(scope="package")
def enrolled(tmp_path_factory):
    with Engine(path := tmp_path_factory.mktemp("enrolled") / "voices.db") as engine:
        for voice in "linda", "john":
            engine.enroll(voice, speech(voice, "enrol"), sample_rate=8000)
    return path


@pytest.fixture
def store(enrolled, tmp_path):
    """With linda and john, enrolled under the built-in model."""
    return Path(shutil.copy(enrolled, tmp_path / "voices.db"))
