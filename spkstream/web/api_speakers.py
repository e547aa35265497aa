"""The routes for speakers, watchlists, uploads and the audit log."""

import asyncio
import re
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from spkstream.store import Store
from spkstream.web import schemas
from spkstream.web.roles import HOLDER
from spkstream.web.routing import SERVER, HttpError, route

MAX_UPLOADS, MAX_FILES = 8, 32
UPLOAD_SECONDS = 120.0
UPLOADS = web.AppKey("uploads", asyncio.Semaphore)
_CHUNK_BYTES = 1 << 16


async def _files(request: web.Request, given: str | None) -> list[tuple[str, bytes]]:
    """The body, or each file of a form, with its extension."""
    megabytes = request.app[SERVER].settings.upload_megabytes
    room, files = round(megabytes * 1e6), []
    too_large = HttpError(413, f"an upload may have {megabytes:g} MB; see the `upload_megabytes` setting")

    async def add(name: str, read: Any) -> None:
        nonlocal room
        chunks = []
        while chunk := await read(_CHUNK_BYTES):
            if (room := room - len(chunk)) < 0:
                raise too_large
            chunks.append(chunk)
        suffix = re.search(r"\.[A-Za-z0-9]{1,8}\Z", f".{given}" if given else name)
        files.append((suffix[0] if suffix else "", b"".join(chunks)))

    if (request.content_length or 0) > room:
        raise too_large
    if request.content_type != "multipart/form-data":
        await add("", request.content.read)
        return files
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader) or part.filename is None or len(files) == MAX_FILES:
            raise HttpError(400, f"a form holds only files, and at most {MAX_FILES}; options go in the query")
        await add(part.filename, part.read_chunk)
    return files


async def _upload_job(request: web.Request, job: str, query: schemas.UploadQuery, **arguments: Any) -> Any:
    if (uploads := request.app[UPLOADS]).locked():
        raise HttpError(429, f"{MAX_UPLOADS} uploads are in progress; try again")
    async with uploads:
        try:
            files = await asyncio.wait_for(_files(request, query.format), UPLOAD_SECONDS)
        except TimeoutError:
            raise HttpError(408, f"the upload took more than {UPLOAD_SECONDS:g} s") from None
        except (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError) as error:
            raise HttpError(400, f"the upload cannot be read: {error}"[:300]) from None
        if not files or (job != "enroll" and len(files) > 1):
            raise HttpError(400, f"send one recording, not {len(files)}")
        options = query.model_dump(exclude={"format"}) | {"actor": HOLDER.get().name}
        return await request.app[SERVER].desk.clerk.do(job, files=files, **options, **arguments)


@route("GET", "/v1/speakers", schemas.Speakers)
async def speakers(request: web.Request, query: schemas.SpeakersQuery) -> dict[str, Any]:
    """List speakers in order of name."""
    found = await request.app[SERVER].desk.read(Store.speakers, query.limit + 1, query.after, query.watchlist)
    return {"speakers": [speaker.to_dict() for speaker in found[: query.limit]], "more": len(found) > query.limit}


@route("GET", "/v1/speakers/{name}", schemas.Speaker)
async def speaker(request: web.Request, name: str) -> dict[str, Any]:
    """What is held about a speaker."""
    return (await request.app[SERVER].desk.read(Store.speaker, name)).to_dict()


@route("POST", "/v1/speakers/{name}", schemas.Enrolled, upload=True)
async def enroll(request: web.Request, name: str, query: schemas.EnrolQuery) -> dict[str, Any]:
    """Enrol a speaker from recordings, or add to their enrolment."""
    return await _upload_job(request, "enroll", query, name=name)


@route("DELETE", "/v1/speakers/{name}")
async def erase(request: web.Request, name: str) -> None:
    """Erase a speaker from the store, the workers and the results that the server holds."""
    await request.app[SERVER].desk.delete(name, HOLDER.get().name)


@route("POST", "/v1/speakers/{name}/verify", schemas.Result, upload=True)
async def verify(request: web.Request, name: str, query: schemas.VerifyQuery) -> dict[str, Any]:
    """Check a recording against a speaker."""
    return await _upload_job(request, "verify", query, name=name)


@route("POST", "/v1/identify", schemas.Identified, upload=True)
async def identify(request: web.Request, query: schemas.IdentifyQuery) -> dict[str, Any]:
    """Search a watchlist, or every speaker, for the voice in a recording."""
    return await _upload_job(request, "identify", query)


@route("GET", "/v1/watchlists", schemas.Watchlists)
async def watchlists(request: web.Request) -> dict[str, Any]:
    """List the watchlists and their sizes."""
    sizes = await request.app[SERVER].desk.read(Store.watchlists)
    return {"watchlists": [{"name": name, "speakers": size} for name, size in sizes.items()]}


@route("PUT", "/v1/watchlists/{watchlist}/{name}")
async def add_to_watchlist(request: web.Request, watchlist: str, name: str) -> None:
    """Put a speaker on a watchlist, which is made if it is new."""
    await request.app[SERVER].desk.write(Store.add_to_watchlist, name, watchlist, HOLDER.get().name)


@route("DELETE", "/v1/watchlists/{watchlist}/{name}")
async def remove_from_watchlist(request: web.Request, watchlist: str, name: str) -> None:
    """Take a speaker off a watchlist."""
    await request.app[SERVER].desk.write(Store.remove_from_watchlist, name, watchlist, HOLDER.get().name)


@route("GET", "/v1/audit", schemas.Audit)
async def audit(request: web.Request, query: schemas.AuditQuery) -> dict[str, Any]:
    """List enrolments, decisions and deletions, newest first."""
    filters = query.model_dump() | {"limit": query.limit + 1}
    # A search of a long log must not take the threads that claims wait on.
    found = await request.app[SERVER].desk.tidy(lambda store: store.audit(**filters))
    return {"entries": [entry.to_dict() for entry in found[: query.limit]], "more": len(found) > query.limit}
