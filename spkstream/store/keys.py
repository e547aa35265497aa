"""The operator's key, and encryption with it: AES-256-GCM, with each value bound to the place where it is kept."""

import base64
import hmac
import json
import os
import secrets
from pathlib import Path

from spkstream.errors import StoreError
from spkstream.files import private, sync, sync_folder

KEY_BYTES = 32
_NONCE_BYTES, _TAG_BYTES = 12, 16


class Cipher:
    """What a store with no key uses: it leaves values as they are."""

    id = ""
    """Tells keys apart, and gives nothing away."""
    overhead = 0

    def seal(self, data: bytes, *place: str | int) -> bytes:
        return data

    def open(self, data: bytes, *place: str | int) -> bytes:
        return data


class _Aes(Cipher):
    overhead = _NONCE_BYTES + _TAG_BYTES

    def __init__(self, key: bytes) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.id = hmac.digest(key, b"spkstream key id", "sha256")[:16].hex()
        self._aes, self._refusals = AESGCM(hmac.digest(key, b"spkstream data", "sha256")), (InvalidTag, ValueError)

    def seal(self, data: bytes, *place: str | int) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, json.dumps(place).encode())

    def open(self, data: bytes, *place: str | int) -> bytes:
        try:
            return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], json.dumps(place).encode())
        except self._refusals:
            raise StoreError(f"an encrypted value ({place[0]}) is damaged, or was changed or moved") from None


PLAIN = Cipher()


def create_key(path: str | os.PathLike[str]) -> None:
    """Write a new key to a file that only its owner can read. It never overwrites one."""
    path = Path(path).expanduser()
    try:
        with open(path, "xb", opener=private) as file:
            file.write(base64.b64encode(secrets.token_bytes(KEY_BYTES)) + b"\n")
            sync(file)
        sync_folder(path.parent)
    except OSError as error:
        raise StoreError(f"cannot write the key {path}: {error.strerror}") from None


def read_key(path: str | os.PathLike[str] | None) -> Cipher:
    if path is None:
        return PLAIN
    try:
        with open(Path(path).expanduser(), encoding="utf-8-sig") as file:
            key = base64.b64decode(file.read(1000).strip(), validate=True)
    except OSError as error:
        if len(os.fspath(path)) == 44 and os.fspath(path).endswith("="):
            raise StoreError("give the path of the store key's file, not the key itself") from None
        raise StoreError(f"cannot read the key {path}: {error.strerror}") from None
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise StoreError(f"{path} is not a store key, which is {KEY_BYTES} bytes as one line of base64 in UTF-8")
    return _Aes(key)
