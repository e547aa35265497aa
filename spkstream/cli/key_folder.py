"""The folder that `spkstream keys` makes. docs/security.md lists its files."""

import ipaddress
import json
import os
import re
import secrets
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import zmq.auth
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from spkstream.bus.access import digest
from spkstream.bus.http_settings import ROLES, TOKEN_NAME
from spkstream.errors import SettingsError
from spkstream.store.keys import create_key

CERTIFICATE_DAYS = 825
_LOCAL = ("localhost", "127.0.0.1", "::1")
_HOST_NAME = re.compile(
    r"(?=.{1,253}\Z)([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?)(\.[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?)*"
)
_SETTINGS = """\
# For `spkstream serve --config`, `gateway` and `worker`. Paths start at this file's folder.
# Add your other settings here, above the tables.

bus_keys = "."
store_key = "store.key"
http_tls = true
hosts = {hosts}

[tls]
certificate = "tls.crt"
key = "tls.key"
"""


class KeyFolder:
    def __init__(self, folder: Path) -> None:
        self._folder, self.settings = folder, folder / "spkstream.toml"

    def create(self, hosts: Sequence[str]) -> str:
        """Make every key, and return the admin's token. The folder may exist, but holds none of these files."""
        hosts = [*dict.fromkeys(map(_host, hosts))]
        with self._staging() as staged:
            for kind in "gateway", "client", "worker":
                zmq.auth.create_certificates(staged, kind)
            for kind in "client", "worker":
                (staged / f"{kind}s").mkdir()
                (staged / f"{kind}.key").rename(staged / f"{kind}s" / f"{kind}.key")
            create_key(staged / "store.key")
            _write_certificate(staged, [*dict.fromkeys([*hosts, *_LOCAL])])
            token, table = _new_token("admin", ["admin"])
            (staged / self.settings.name).write_text(_SETTINGS.format(hosts=json.dumps(hosts)) + table, "utf-8")
            self._publish(staged, *sorted(path.name for path in staged.iterdir()))
        return token

    def add_token(self, name: str, roles: Sequence[str]) -> str:
        _check_name(name)
        if unknown := [role for role in roles if role not in ROLES]:
            raise SettingsError(f"there is no role {unknown[0]!r}; the roles are {', '.join(ROLES)}")
        self._require(self.settings)
        token, table = _new_token(name, [*dict.fromkeys(roles)])
        with self._staging():
            try:
                if name in tomllib.loads(text := self.settings.read_text("utf-8-sig")).get("tokens", ()):
                    raise SettingsError(f"there is a token named {name!r}; to replace it, first delete its table")
                tomllib.loads(text + table)
            except (ValueError, TypeError) as error:
                raise SettingsError(f"cannot add a [tokens.{name}] table to {self.settings}: {error}") from None
            with self.settings.open("a", encoding="utf-8") as file:
                file.write(table)
        return token

    def add_peer(self, kind: str, name: str) -> Path:
        """List a new client or worker, and return the folder of what its machine needs."""
        _check_name(name)
        self._require(gateway := self._folder / "gateway.key")
        with self._staging() as staged:
            (own := staged / f"{kind}-{name}").mkdir()
            zmq.auth.create_certificates(own, kind)
            shutil.copyfile(gateway, own / gateway.name)
            (staged / f"{kind}s").mkdir()
            (self._folder / f"{kind}s").mkdir(exist_ok=True)
            (own / f"{kind}.key").rename(staged / (public := f"{kind}s/{name}.key"))
            self._publish(staged, public, own.name)
        return self._folder / own.name

    def _require(self, path: Path) -> None:
        if not path.is_file():
            raise SettingsError(f"there is no {path}: first run `spkstream keys {self._folder}`")

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        """Files are owner-only from their first byte, and take their places only once all are made."""
        mask = os.umask(0o077)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / ".lock", mode=0o600), tempfile.TemporaryDirectory(dir=self._folder) as staged:
                yield Path(staged)
        finally:
            os.umask(mask)

    def _publish(self, staged: Path, *names: str) -> None:
        if taken := [name for name in names if os.path.lexists(self._folder / name)]:
            raise SettingsError(
                f"{self._folder / taken[0]} exists, and keys are never overwritten: "
                "use another folder or name, or add to this one with --token, --client or --worker"
            )
        for name in names:
            (staged / name).rename(self._folder / name)


def _check_name(name: str) -> None:
    if not re.fullmatch(TOKEN_NAME, name):
        raise SettingsError(
            f"{name!r} cannot be a name: use up to 64 letters, digits, - and _, starting with a letter or digit"
        )


def _new_token(name: str, roles: Sequence[str]) -> tuple[str, str]:
    token = f"spk_{secrets.token_urlsafe(32)}"
    return token, f'\n[tokens.{name}]\nroles = {json.dumps(roles)}\nsha256 = "{digest(token)}"\n'


def _host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip().strip("[]")))
    except ValueError:
        if not _HOST_NAME.fullmatch(name := text.strip().lower().removesuffix(".")):
            raise SettingsError(f"--host {text!r} is not an IP address or an ASCII name, with no port") from None
        return name


def _alternative(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write_certificate(folder: Path, hosts: Sequence[str]) -> None:
    """Self-signed, and no authority: a client that trusts it trusts nothing else by it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"spkstream {secrets.token_hex(4)}")])
    start, end = now - timedelta(days=1), now + timedelta(days=CERTIFICATE_DAYS - 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, end)
        .add_extension(x509.SubjectAlternativeName(map(_alternative, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
