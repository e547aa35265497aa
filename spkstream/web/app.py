"""The HTTP application: who may ask, how errors are told, and the live page's files."""

import asyncio
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from spkstream import errors
from spkstream.bus.access import foreign_site, token_in
from spkstream.bus.address import is_allowed
from spkstream.bus.protocol import ProtocolError
from spkstream.bus.server import Server
from spkstream.store import BadNameError, ConflictError
from spkstream.web import api_calls, api_server, api_speakers  # noqa: F401  Each adds its routes.
from spkstream.web.door import DOOR, Door
from spkstream.web.metrics import METRICS, Metrics
from spkstream.web.roles import HOLDER, PAGE, PROBES, Holder, roles_for
from spkstream.web.routing import MAX_BODY_BYTES, SERVER, HttpError, add_routes
from spkstream.web.webhooks import Webhook

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="spkstream", charset="UTF-8"'}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES: tuple[tuple[type[Exception], int], ...] = (
    (errors.UnknownSpeakerError, 404),
    (BadNameError, 400),
    (ConflictError, 409),
    (errors.CallError, 409),
    (ProtocolError, 409),
    (errors.StoreError, 503),
    (errors.BusError, 503),
    (errors.SpkstreamError, 422),
)


def _error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)


def _foreign(request: web.Request) -> str | None:
    header, names = request.headers.get, request.app[SERVER].settings.hosts
    # A browser adds a password to any site's requests, but never a bearer token. With one, any Host will do.
    if request.app[DOOR].needs_token and header("Authorization", "").lower().startswith("bearer"):
        names = (*names, header("Host", "").rsplit(":", 1)[0])
    followed_link = request.path == "/" and header("Sec-Fetch-Dest") == "document"
    if header("Sec-Fetch-Site") in ("cross-site", "same-site") and not followed_link:
        return "another web site sent this"
    return foreign_site(header("Host"), header("Origin"), names)


def _refusal(request: web.Request, holder: Holder | None) -> tuple[str, web.Response] | None:
    if not is_allowed(request.remote, request.app[SERVER].settings.allow):
        return "address", _error(403, "this address is not on the server's allow-list")
    if request.path in PROBES:
        return None
    if cause := _foreign(request):
        return "site", _error(403, cause)
    if holder is None:
        return "token", _error(401, "give an API token, as a bearer token or as any user's password", **_CHALLENGE)
    if resource := request.match_info.route.resource:  # Otherwise it is a 404 or a 405.
        roles = roles_for(request.method, resource.canonical)
        if not holder.has(*roles):
            return "role", _error(403, f"this needs the role {' or '.join(roles)}, which {holder.name!r} lacks")
    return None


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    door = request.app[DOOR]
    holder = door.holder(token_in(request.headers.get("Authorization")))
    if refusal := _refusal(request, holder):
        door.refusals[refusal[0]] += 1
        refusal[1].force_close()
        return refusal[1]
    if holder:
        HOLDER.set(holder)
    try:
        with door.serving(request, holder):
            return await handler(request)
    except HttpError as error:
        return _error(error.status, str(error))
    except web.HTTPClientError as error:
        return _error(error.status, error.text or error.reason)
    except ConnectionError:
        return _error(400, "the request was cut off")
    except errors.SpkstreamError as error:
        return _error(next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error))


async def _page(request: web.Request) -> web.Response:
    content = files("spkstream.web").joinpath("page", request.path[1:] or "index.html").read_text("utf-8")
    return web.Response(text=content, content_type=PAGE[request.path])


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _close_streams(app: web.Application) -> None:
    for stream in app[api_calls.STREAMS]:
        stream.close()


def build_app(server: Server, webhooks: list[Webhook], door: Door) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=MAX_BODY_BYTES)
    app[SERVER], app[DOOR], app[METRICS] = server, door, Metrics(server, webhooks, door)
    app[api_calls.STREAMS], app[api_speakers.UPLOADS] = set(), asyncio.Semaphore(api_speakers.MAX_UPLOADS)
    app.on_response_prepare.append(_add_headers)
    app.on_shutdown.append(_close_streams)
    add_routes(app)
    for path in PAGE:
        app.router.add_get(path, _page)
    return app
