"""Tokens, and the checks that keep another web site from using a visitor's browser to reach us."""

import base64
import hashlib
import hmac
import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit


def same_secret(given: str | None, secret: str | None) -> bool:
    if not given or not secret:
        return False
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def digest(token: str) -> str:
    """What the settings hold of an API token. Tokens are long and random, so a quick hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def token_in(authorization: str | None) -> str | None:
    """The token that an Authorization header brings: as a bearer's, or as the password of any user."""
    scheme, _, value = (authorization or "").strip().partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2].strip()
        except ValueError:
            return None
    return value.strip() if scheme.lower() == "bearer" else None


def has_token(authorization: str | None, token: str | None) -> bool:
    return same_secret(token_in(authorization), token)


def foreign_site(host: str | None, origin: str | None, names: Sequence[str]) -> str | None:
    """Say why a request may come from another site's page, if it may.

    A site can point its own name at our address, so the Host must be an IP address, `localhost` or one of `names`.
    """
    known = {name.lower() for name in names}
    try:
        own, source = urlsplit(f"//{host or 'localhost'}"), urlsplit(origin or "")
        if own.hostname != "localhost" and own.hostname not in known:
            ipaddress.ip_address(own.hostname or "")
    except ValueError:
        return "the Host is not an IP address, localhost, or a name in the `hosts` setting"
    if origin is None or source.netloc.lower() == own.netloc.lower():
        return None
    # A proxy may put its own Host on a request from our page.
    return None if source.netloc.lower() in known else "the request comes from another web site"
