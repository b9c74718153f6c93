"""Reading requests' bodies in bounded memory, and the images in them."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from reid_zoo.errors import ReidError
from reid_zoo.serving.protocol import MAX_BATCH, HttpError

MAX_BODY = 32 * 2**20
LARGE_BODY = 2**18
LARGE_BODIES_AT_ONCE = 4
WAIT_SECONDS = 30


class Upload(NamedTuple):
    """An image that a request sent, with its file's name if it came in a form."""

    content: bytes
    name: str | None = None


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_BODY  # no picture is written to a temporary file


@asynccontextmanager
async def read_body(request: Request) -> AsyncIterator[bytes]:
    """The body, inflated if it is gzip. A large one waits for its turn, and keeps it while it is in use."""
    _check_size(int(request.headers.get("content-length", 0)))
    async with AsyncExitStack() as turn:
        body, is_large = bytearray(), False
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
            if len(body) > LARGE_BODY and not is_large:
                is_large = await _take_turn(request, turn)
        content = bytes(body)
        del body
        if request.headers.get("content-encoding", "").lower() == "gzip":
            if not is_large:
                await _take_turn(request, turn)
            content = await run_in_threadpool(_inflate, content)
        yield content


async def read_uploads(request: Request) -> AsyncIterator[list[Upload]]:
    """The body as one image, or the files of a multipart form."""
    async with read_body(request) as body:
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
        uploads = await _files_of_form(request, body) if is_form else [Upload(body)]
        if not body or not uploads:
            raise ReidError("the request holds no image; send one, as in curl --data-binary @crop.jpg")
        yield uploads


async def _take_turn(request: Request, turn: AsyncExitStack) -> bool:
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            await turn.enter_async_context(request.app.state.large_bodies)
    except TimeoutError:
        raise HttpError(503, "the server is busy with other large requests; try again shortly") from None
    return True


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise HttpError(
            413, f"the request is over the limit of {MAX_BODY >> 20} MiB; send fewer or smaller images"
        )


def _inflate(body: bytes) -> bytes:
    try:
        inflated = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_BODY + 1)
    except zlib.error as error:
        raise ReidError("the request says that it is gzip, but it is not") from error
    _check_size(len(inflated))
    return inflated


async def _files_of_form(request: Request, body: bytes) -> list[Upload]:
    async def stream() -> AsyncIterator[bytes]:
        for start in range(0, len(body), 2**16):
            yield body[start : start + 2**16]
            await asyncio.sleep(0)  # other requests go on meanwhile

    parser = _InMemoryParser(request.headers, stream(), max_files=MAX_BATCH, max_fields=0)  # type: ignore[arg-type]
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise ReidError(
            f"cannot read the form; it may hold up to {MAX_BATCH} files, as in curl -F image=@crop.jpg, "
            "and labels go in the URL"
        ) from error
    files = [file for _, file in form.multi_items() if isinstance(file, UploadFile)]
    uploads = [Upload(await file.read(), file.filename or None) for file in files]
    await form.close()
    # The parser leaves out, without a word, a last file that is cut short.
    if not body.rstrip(b"\r\n").endswith(b"--"):
        raise ReidError("the form is cut short; send it again")
    return uploads
