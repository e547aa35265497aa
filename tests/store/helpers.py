import subprocess

import numpy as np

from spkstream.store import Recording

SAMPLES = np.array([0, 1, -1, 32767, -32768], np.int16)


def enrol(store, name, revision=None, *, samples=SAMPLES, text="", prints=None, **options):
    recordings = [Recording(samples, 2.5, text)]
    return store.enrol(name, recordings, "m1", prints or {"s": b"print"}, expected_revision=revision, **options)


def names(store):
    return [speaker.name for speaker in store.speakers()]


def all_bytes(folder):
    # In another process: closing a descriptor of a database here would drop this process's locks on it.
    files = [path for path in folder.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout
