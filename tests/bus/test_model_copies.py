import os
import shutil
import signal

import pytest

from spkstream.bus.client import Client
from spkstream.bus.model_copies import ModelCopies
from spkstream.bus.settings import read_settings
from spkstream.engine.model import Model
from spkstream.errors import ModelError


def test_a_restarted_worker_loads_what_the_server_runs_whatever_became_of_the_folder(
    engine, start_server, speech, tmp_path
):
    folder = shutil.copytree(engine.model.folder, tmp_path / "model")
    expected = engine.verify("john", speech["john"], sample_rate=8000)
    with start_server(model=folder) as endpoint, Client(endpoint) as client:
        (call := client.stream("john")).push(speech["john"][:24000])
        for path in folder.iterdir():
            path.write_bytes(b"half of another model")
        os.kill(client.connection.status()["workers"][0]["pid"], signal.SIGKILL)
        call.push(speech["john"][24000:])
        result = call.finish()
    assert (result.decision, result.model, result.llr) == (
        "accept",
        expected.model,
        pytest.approx(expected.llr, abs=1e-3),
    )


def test_copies_last_while_they_are_in_use_and_damage_is_named_where_it_lies(engine, tmp_path):
    folder = shutil.copytree(engine.model.folder, tmp_path / "model")
    copies, settings = ModelCopies(tmp_path), read_settings(model=folder, shadow={"model": folder})
    first = copies.pinned(settings)
    assert copies.pinned(settings).model == first.model == first.shadow.model != folder
    assert copies.with_sources(f"{first.model}/gate.npz is damaged") == f"{folder}/gate.npz is damaged"

    def edit():
        (folder / "model.json").write_text((folder / "model.json").read_text() + "\n")

    edit()
    copies.keep_only([second := copies.pinned(settings)])
    assert (first.model.exists(), Model(second.model).id) == (False, engine.model.id)

    edit()
    (folder / "gate.npz").write_bytes(b"")
    with pytest.raises(ModelError, match=f"{folder / 'gate.npz'} is damaged"):
        copies.pinned(settings)
