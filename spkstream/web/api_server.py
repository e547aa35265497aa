"""The routes that tell of the server itself."""

from functools import cache
from typing import Any

from aiohttp import web

from spkstream.engine.result import CheckReport
from spkstream.web import schemas
from spkstream.web.metrics import CONTENT_TYPE, METRICS
from spkstream.web.roles import GRANTS, HOLDER
from spkstream.web.routing import SERVER, HttpError, openapi, route

_document = cache(openapi)


@route("GET", "/healthz", schemas.Status)
async def health(request: web.Request) -> dict[str, Any]:
    """Answered by the loop that carries the calls, so an answer shows that it is turning."""
    return {"status": "ok"}


@route("GET", "/readyz", schemas.Status, statuses=(200, 503))
async def readiness(request: web.Request) -> web.Response:
    """Whether a new call would find a worker."""
    server = request.app[SERVER]
    if server.ready:
        return web.json_response({"status": "ready"})
    return web.json_response({"status": "draining" if server.calls.draining else "no worker is ready"}, status=503)


@route("GET", "/metrics", "text/plain")
async def metrics(request: web.Request) -> web.Response:
    """Metrics for Prometheus."""
    return web.Response(body=await request.app[METRICS].render(), headers={"Content-Type": CONTENT_TYPE})


@route("GET", "/v1/token", schemas.Token)
async def token(request: web.Request) -> dict[str, Any]:
    """The name and roles of the request's token, and the requests that it may make."""
    holder = HOLDER.get()
    return {**holder._asdict(), "may": [name for name, roles in GRANTS.items() if holder.has(*roles)]}


@route("GET", "/v1/workers", schemas.Workers)
async def workers(request: web.Request) -> dict[str, Any]:
    """The worker processes and their load."""
    return {"workers": request.app[SERVER].supervisor.describe()}


@route("GET", "/v1/self-check", CheckReport)
async def self_check(request: web.Request) -> dict[str, Any]:
    """The false-accept rate that live calls have shown on this channel, and the threshold in force."""
    return await request.app[SERVER].desk.clerk.do("self_check")


@route("POST", "/v1/reload", schemas.Reloaded)
async def reload(request: web.Request) -> dict[str, Any]:
    """Read the settings file and the model again, without dropping a call. After an error, nothing has changed."""
    return await request.app[SERVER].swapper.reload()


@route("GET", "/v1/shadow", schemas.Shadow)
async def shadow(request: web.Request) -> dict[str, Any]:
    """How the shadow candidate compares with the scorers in force."""
    if (found := request.app[SERVER].swapper.shadow) is None:
        raise HttpError(404, "the server has no shadow: add a [shadow] table to its settings, and reload it")
    return found.comparison.report()


@route("GET", "/openapi.json", "application/vnd.oai.openapi+json")
async def document(request: web.Request) -> dict[str, Any]:
    """This document."""
    return _document()
