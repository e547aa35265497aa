"""One table of routes, from which requests are checked and the OpenAPI document is written."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from pydantic import BaseModel, TypeAdapter, ValidationError

from spkstream.bus.server import Server
from spkstream.web import schemas
from spkstream.web.roles import ENROLMENT_OPTIONS, HOLDER, PROBES, roles_for

SERVER = web.AppKey("server", Server)
MAX_BODY_BYTES, BODY_SECONDS = 1 << 16, 10.0

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
_TOKEN = "One of the `tokens` in the server's settings. A server that has none asks for none."
_BINARY = {"type": "string", "format": "binary"}
_UPLOAD = {
    "application/octet-stream": {"schema": _BINARY},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"audio": {"type": "array", "items": _BINARY}}}},
}


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Route:
    """The handler's `query` and `body` parameters name their models, and it is given the path's parts by name."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    answer: Any
    """A model, a media type, or None for no content."""
    statuses: tuple[int, ...]
    upload: bool

    def model(self, parameter: str) -> Any:
        return self.handler.__annotations__.get(parameter)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        arguments: dict[str, Any] = dict(request.match_info)
        if model := self.model("query"):
            query = request.query
            lists = {name for name, field in model.model_fields.items() if field.default == ()}
            arguments["query"] = _valid(model, {k: query.getall(k) if k in lists else query[k] for k in query})
        if model := self.model("body"):
            arguments["body"] = _valid(model, await _fields(request))
        for given in arguments.values():
            if isinstance(given, (schemas.EnrolQuery, schemas.EnrolmentRequest)):
                _check_enrolment(given)
        answer = await self.handler(request, **arguments)
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(status=204) if answer is None else web.json_response(answer)


ROUTES: list[Route] = []


def route(
    methods: str, path: str, answer: Any = None, *, statuses: tuple[int, ...] = (200,), upload: bool = False
) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        ROUTES.extend(Route(method, path, handler, answer, statuses, upload) for method in methods.split())
        return handler

    return add


def add_routes(app: web.Application) -> None:
    for each in ROUTES:
        app.router.add_route(each.method, each.path.replace("}", ":[^/]+}"), each.handle)


def _check_enrolment(given: BaseModel) -> None:
    for option, role in ENROLMENT_OPTIONS.items():
        if getattr(given, option, None) and not HOLDER.get().has(role):
            raise HttpError(403, f"`{option}` needs the role {role} too, which {HOLDER.get().name!r} lacks")


async def _fields(request: web.Request) -> Any:
    """A JSON object, or a form. `curl -d` and Asterisk label both as forms, so the first character decides."""
    try:
        text = (await asyncio.wait_for(request.read(), BODY_SECONDS)).decode("utf-8-sig").strip()
        if text.startswith(("{", "[")) or request.content_type == "application/json":
            return json.loads(text or "{}")
        return dict(parse_qsl(text, keep_blank_values=True, strict_parsing=True, errors="strict"))
    except TimeoutError:
        raise HttpError(408, f"the body took more than {BODY_SECONDS:g} s") from None
    except (ValueError, RecursionError, HttpProcessingError, web.RequestPayloadError) as error:
        raise HttpError(400, f"the body is neither JSON nor a form, in UTF-8: {error}"[:300]) from None


def _valid(model: type[BaseModel], values: Any) -> BaseModel:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors())
        raise HttpError(400, "; ".join(faults)[:1000]) from None


def openapi() -> dict[str, Any]:
    models = {schemas.Error, schemas.CallEvent, schemas.Alert}
    models |= {m for each in ROUTES for m in (each.answer, each.model("body")) if isinstance(m, type)}
    references, components = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in sorted(models, key=lambda model: model.__name__)],
        ref_template="#/components/schemas/{model}",
    )

    def content(model: Any) -> dict[str, Any]:
        if isinstance(model, str):
            return {model: {"schema": {"type": "string"}}}
        return {"application/json": {"schema": references[model, "validation"]}}

    paths: dict[str, dict[str, Any]] = {}
    for each in ROUTES:
        summary, _, description = (inspect.getdoc(each.handler) or "").partition("\n\n")
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", each.path)
        ]
        if query := each.model("query"):
            properties = query.model_json_schema()["properties"]
            parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in properties.items()]
        responses: dict[str, Any] = {"204": {"description": "Done."}}
        if each.answer:
            responses = {str(s): {"description": summary, "content": content(each.answer)} for s in each.statuses}
        roles = () if each.path in PROBES else roles_for(each.method, each.path)
        operation = {
            "operationId": f"{each.method.lower()}_{each.handler.__name__}",
            "summary": summary,
            "description": f"{description}\n\nRoles: {', '.join(roles) or 'none is needed'}.".strip(),
            "security": [{"token": [role]} for role in roles],
            "parameters": parameters,
            "responses": responses | {"default": {"description": "An error.", "content": content(schemas.Error)}},
        }
        if each.upload or each.model("body"):
            body = _UPLOAD if each.upload else content(each.model("body"))
            operation["requestBody"] = {"required": True, "content": body}  # type: ignore[assignment]
        paths.setdefault(each.path, {})[each.method.lower()] = operation
    hooks = {"call": schemas.CallEvent, "alert": schemas.Alert}
    taken = {"200": {"description": "Any 2xx status ends the retries."}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "spkstream", "version": version("spkstream")},
        "paths": paths,
        "webhooks": {
            n: {"post": {"requestBody": {"content": content(m)}, "responses": taken}} for n, m in hooks.items()
        },
        "components": {
            "schemas": components["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": _TOKEN}},
        },
    }
