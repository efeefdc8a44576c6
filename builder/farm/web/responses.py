"""Handle the parts of HTTP that several routes share."""

import hashlib
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from packaging.utils import InvalidName, canonicalize_name
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

T = TypeVar("T")


class Memo(Generic[T]):
    """Keep the last answer for each key until its version changes. One thread computes it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[object, T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, compute: Callable[[], T]) -> T:
        if (kept := self._kept.get(key)) and kept[0] == version:
            return kept[1]
        with self._lock:
            if not ((kept := self._kept.get(key)) and kept[0] == version):
                kept = self._kept[key] = (version, compute())
            return kept[1]


def tagged(body: bytes) -> tuple[bytes, str]:
    return body, f'"{hashlib.sha256(body).hexdigest()[:32]}"'


def conditional(
    request: Request, body: bytes, etag: str, media_type: str, headers: Mapping[str, str] = {}
) -> Response:
    """Send a page that clients may keep, and must ask about before each use."""
    headers = {"ETag": etag, "Cache-Control": "no-cache", **headers}
    if is_fresh(request, etag):
        return Response(status_code=304, headers=headers)
    return Response(body, media_type=media_type, headers=headers)


def is_fresh(request: Request, etag: str) -> bool:
    held = field(request, "if-none-match").split(",")
    return any(tag.strip().removeprefix("W/") in (etag, "*") for tag in held)


def negotiate(accept: str, offered: tuple[str, ...]) -> str | None:
    """Choose the offered type that the client likes best.

    Among equals, a named type beats a wildcard. Of named ones the last offered wins, and of
    the others the first: so `offered` runs from the most widely understood to the richest.
    """
    weights = {}
    for part in (accept.lower().strip() or "*/*").split(","):
        weight = re.search(r";\s*q=([01](?:\.\d*)?)", part)
        name = part.partition(";")[0].strip().replace(".latest+", ".v1+")
        weights[name] = float(weight[1]) if weight else 1

    def rank(name: str) -> tuple[float, int]:
        patterns = (name, f"{name.partition('/')[0]}/*", "*/*")
        weight = next((weights[pattern] for pattern in patterns if pattern in weights), 0)
        return weight, offered.index(name) if name in weights else -1

    best = max(offered, key=rank)
    return best if rank(best)[0] else None


def field(request: Request, name: str) -> str:
    """Read a header that holds a list, which a client may send on several lines."""
    return ",".join(request.headers.getlist(name))


def byte_span(request: Request, size: int, etag: str) -> tuple[int, int] | None:
    """Return the start and end of the one range asked for. Other forms get the whole file."""
    match = re.fullmatch(r"bytes=(\d{0,18})-(\d{0,18})", request.headers.get("range", ""))
    if not match or not any(match.groups()) or request.headers.get("if-range", etag) != etag:
        return None
    first, last = match.groups()
    start = int(first) if first else max(0, size - int(last))
    end = min(size, int(last) + 1) if first and last else size
    if start >= end:
        raise HTTPException(416, headers={"Content-Range": f"bytes */{size}"})
    return start, end


def project_name(request: Request) -> str:
    try:
        return canonicalize_name(request.path_params["project"], validate=True)
    except InvalidName:
        raise HTTPException(404, "That is not the name of a project.") from None


def moved(request: Request, location: str) -> Response:
    """Redirect to `location`, which is relative so that it holds behind a proxy too."""
    query = f"?{request.url.query}" if request.url.query else ""
    return Response(status_code=301, headers={"Location": location + query})
