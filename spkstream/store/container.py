"""The file of an export or a backup: gzip around a msgpack header, then msgpack items, then a nil.

With a key, each item and the nil are encrypted apart, bound to the header and to their place in the file.
"""

import gzip
import hashlib
import itertools
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack
from pydantic import ValidationError

from spkstream.errors import StoreError
from spkstream.files import private, replacing, sync, sync_folder
from spkstream.store.keys import PLAIN, Cipher

VERSION = 1
MAX_ITEM_BYTES = 1 << 30
_LIMITS = {"max_array_len": 1 << 20, "max_map_len": 1 << 16, "timestamp": 3}
_COMMANDS = {"spkstream export": "speakers import", "spkstream backup": "restore"}


def _place(header: Any) -> tuple[str, str]:
    return header["format"], hashlib.sha256(msgpack.packb(header)).hexdigest()


def write(path: Path, kind: str, items: Iterable[Any], cipher: Cipher) -> None:
    """Write an owner-only file, which appears whole or not at all."""
    header = {"format": f"spkstream {kind}", "version": VERSION, "key": cipher.id, "id": secrets.token_hex(16)}
    try:
        with replacing(path, opener=private) as file:
            with gzip.GzipFile("", "wb", 0 if cipher.id else 1, file) as packed:
                packed.write(msgpack.packb(header))
                for number, item in enumerate(itertools.chain(items, [None])):
                    data = msgpack.packb(item, datetime=True)
                    packed.write(msgpack.packb(cipher.seal(data, *_place(header), number)) if cipher.id else data)
            sync(file)
        sync_folder(path.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def clear_errors(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise StoreError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError, msgpack.UnpackException) as error:
        raise StoreError(f"{path} is damaged, or is not a spkstream {kind}: {error}") from error
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error


def _cipher(path: Path, kind: str, header: Any, cipher: Cipher) -> Cipher:
    found = str(header.get("format")) if isinstance(header, dict) else ""
    if found != f"spkstream {kind}":
        advice = f": it is a {found}, for `spkstream {_COMMANDS[found]}`" if found in _COMMANDS else ""
        raise StoreError(f"{path} is not a spkstream {kind}{advice}")
    if header.get("version") != VERSION:
        raise StoreError(f"{path} has {kind} format {header.get('version')!r}; this spkstream reads {VERSION}")
    if header.get("key") and header["key"] != cipher.id:
        raise StoreError(f"{path} is encrypted{' with another key' if cipher.id else ''}: give its key file with --key")
    return cipher if header.get("key") else PLAIN


def read(path: Path, kind: str, cipher: Cipher) -> Iterator[Any]:
    """Yield the items, under `clear_errors`. Damage may show only at the end."""
    with gzip.open(path) as packed:
        items = msgpack.Unpacker(packed, max_buffer_size=MAX_ITEM_BYTES, **_LIMITS)
        cipher = _cipher(path, kind, header := next(items, None), cipher)
        for number, item in enumerate(items):
            if cipher.id:
                sealed = item if isinstance(item, bytes) else b""
                item = msgpack.unpackb(cipher.open(sealed, *_place(header), number), **_LIMITS)
            if item is None:
                if items.read_bytes(1):  # This also makes gzip check its sum.
                    raise ValueError("there is more after its end")
                return
            yield item
        raise EOFError("it is cut off")
