"""Who may use each route. `admin` may use them all, and alone may use one that is not listed."""

from contextvars import ContextVar
from typing import NamedTuple

from spkstream.bus.http_settings import ROLES, Role


class Holder(NamedTuple):
    """Whoever made a request. With no tokens in the settings, that is an admin with no name."""

    name: str | None
    roles: tuple[Role, ...]

    def has(self, *roles: Role) -> bool:
        return any(role in ("admin", *roles) for role in self.roles)


HOLDER: ContextVar[Holder] = ContextVar("holder")
PROBES = ("/healthz", "/readyz")
"""They need no token."""
PAGE = {"/": "text/html", "/page.css": "text/css", "/page.js": "text/javascript", "/icon.svg": "image/svg+xml"}

GRANTS: dict[str, tuple[Role, ...]] = {
    **{f"GET {path}": ROLES for path in (*PAGE, "/openapi.json", "/v1/token")},
    "GET /metrics": ("monitor",),
    "GET /v1/workers": ("monitor",),
    "GET /v1/self-check": ("monitor",),
    "GET /v1/shadow": ("monitor",),
    "GET /v1/calls": ("agent", "analyst"),
    "GET /v1/calls/{id}": ("agent", "enroller", "analyst"),
    "GET /v1/events": ("agent", "analyst"),
    "GET /v1/alerts": ("agent", "analyst"),
    "DELETE /v1/calls/{id}": ("agent",),
    "PUT /v1/calls/{id}/claim": ("agent",),
    "POST /v1/calls/{id}/claim": ("agent",),
    "POST /v1/prompts": ("agent", "enroller"),
    "POST /v1/speakers/{name}/verify": ("agent",),
    "POST /v1/calls/{id}/enroll": ("enroller",),
    "POST /v1/speakers/{name}": ("enroller",),
    "GET /v1/speakers": ("enroller", "analyst", "auditor"),
    "GET /v1/speakers/{name}": ("enroller", "analyst", "auditor"),
    "POST /v1/identify": ("analyst",),
    "GET /v1/watchlists": ("analyst",),
    "PUT /v1/watchlists/{watchlist}/{name}": ("analyst",),
    "DELETE /v1/watchlists/{watchlist}/{name}": ("analyst",),
    "GET /v1/audit": ("auditor",),
    "DELETE /v1/speakers/{name}": (),
    "POST /v1/reload": (),
}
ENROLMENT_OPTIONS: dict[str, Role] = {"watchlist": "analyst", "force": "admin"}
"""Each of these needs that role too: one marks a person as a fraudster, the other can put a stranger on an account."""


def roles_for(method: str, path: str) -> tuple[Role, ...]:
    return tuple(dict.fromkeys((*GRANTS.get(f"{'GET' if method == 'HEAD' else method} {path}", ()), "admin")))
