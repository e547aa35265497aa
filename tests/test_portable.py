"""The main kernels as generic code, and as LLVM lowers them for processors that this machine is not."""

import json
import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba.core.codegen import CPUCodeLibrary

from spkstream.acoustic import adapt, em, gmm, packed
from spkstream.audio import RATE, filters
from spkstream.engine.model import Model
from spkstream.frontend import dynamics, mfcc, vad
from tests.voices import speech

KERNELS = {
    "analyse": mfcc._analyse,
    "detect": vad._detect,
    "features": dynamics._features,
    "select": gmm._select,
    "accumulate": adapt._accumulate,
    "ratios": adapt._ratios,
    "abreast": adapt._ratios_abreast,
    "expect": em._expect,
    "product": packed._product,
    "correlate": filters._correlate,
}


def results():
    model, rng, samples = Model(), np.random.default_rng(0), speech("linda")[: 6 * RATE]
    heard = model.ear(model.members()).recording(samples)
    name, stream = next(iter(heard.streams.items()))
    statistics, rows, best = heard.statistics(name), heard.padded(name), heard.selection(name)
    speakers = np.stack([adapt.speaker_row(stream.ubm, adapt.map_shifts(statistics, r)) for r in range(8, 28)])
    ratios = [adapt.log_ratios(stream.units, rows, best, heard.run(), speakers, np.arange(n)[None]) for n in (2, 20)]
    small = packed.Packed(rng.integers(-127, 128, (5, 640), np.int8), np.ones(5, np.float32))
    large = packed.Packed(rng.integers(-32767, 32768, (3, 640), np.int16), np.ones(3, np.float32))
    return {
        "frames": heard.speech.frames,
        "features": rows,
        "gaussians": best.gaussians[:, 0],
        "statistics": statistics,
        "ratios": np.hstack(ratios),
        "moments": em.expect(stream.ubm, [rows]).first,
        "product": packed.product(small, large),
        "filtered": filters.convolve(samples[RATE : RATE + 999] / np.float32(32768), rng.normal(size=128)),
    }


@pytest.fixture(scope="module")
def generic(tmp_path_factory, pytestconfig):
    """The results, and each kernel's LLVM code, from a process that compiles for no processor in particular."""
    folder = tmp_path_factory.mktemp("generic")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(folder)}
    command = [sys.executable, "-m", "tests.test_portable", folder]
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True)
    return dict(np.load(folder / "results.npz")), json.loads((folder / "code.json").read_text())


def test_generic_code_gives_this_processors_results(generic):
    theirs, ours = generic[0], results()

    for name in "frames", "product":
        np.testing.assert_array_equal(theirs[name], ours[name])
    assert (theirs["gaussians"] == ours["gaussians"]).mean() > 0.99
    for name in "features", "statistics", "ratios", "moments", "filtered":
        assert np.linalg.norm(theirs[name] - ours[name]) < 2e-3 * np.linalg.norm(ours[name]), name


@pytest.mark.parametrize(
    ("triple", "cpu", "floats", "whole"),
    [
        ("aarch64-unknown-linux-gnu", "generic", r"fmla\s+v\d+\.4s", r"smull|smlal"),
        ("x86_64-unknown-linux-gnu", "x86-64", "mulps", "pmaddwd"),
        ("x86_64-unknown-linux-gnu", "znver4", r"vfmadd\w+ps.*zmm", r"(vpmaddwd|vpdpwssd).*zmm"),
    ],
)
def test_kernels_lower_to_vector_instructions_and_call_no_mathematics_library(generic, triple, cpu, floats, whole):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1, codemodel="small")
    for name, code in generic[1].items():
        code = code.replace("@llvm.x86.atomic.", "@atomic.")  # numba's own count of references, built for the host
        assert not re.search(r"@llvm\.(x86|aarch64)\.", code), name
        module = llvm.parse_assembly(code)
        module.triple, module.data_layout = triple, str(machine.target_data)
        assembly = machine.emit_assembly(module)

        vectors = re.search(whole if name == "product" else floats, assembly)
        calls = re.findall(r"(?:call|bl|\$)\w*\s*((?:fma|exp|log|rint|floor|sqrt|fmax|fmin)f?)\b", assembly)
        assert (bool(vectors), calls) == (True, []), name


def main(folder):
    code, emit = {}, CPUCodeLibrary._finalize_final_module

    def note_and_emit(library):
        """Emitting machine code leaves the target's own intrinsics in the module, so take it before."""
        code[library] = str(library._final_module)
        emit(library)

    CPUCodeLibrary._finalize_final_module = note_and_emit
    np.savez(f"{folder}/results.npz", **results())
    with open(f"{folder}/code.json", "w") as file:
        json.dump({name: code[k.overloads[k.signatures[0]].library] for name, k in KERNELS.items()}, file)


if __name__ == "__main__":
    main(sys.argv[1])
