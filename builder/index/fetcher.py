"""Files and pages, through the cache."""

import hashlib
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cancelled, Cause
from builder.events import (
    DirectoryCreated,
    Downloading,
    Emit,
    Processing,
    Progress,
    UsingCached,
    ignore,
)
from builder.index.credentials import Credentials
from builder.index.network import Network
from builder.index.pip_config import with_pip_indexes
from builder.index.urls import filename_of, is_local, path_of, shown
from builder.settings import Settings
from builder.util.text import format_size, printable
from builder.util.url_secrets import remember_secrets

if TYPE_CHECKING:
    from builder.index.transport import Reply, Transport

HASH_NAMES = frozenset(hashlib.algorithms_guaranteed - {"shake_128", "shake_256"})
"""Those that need no parameter."""
SIMPLE_API = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, "
    "text/html; q=0.01"
)

_PROGRESS_INTERVAL = 0.1
_USER_INFO = re.compile(rb"""://[^/\s"'<>@]*@""")


class Page(msgspec.Struct, frozen=True):
    url: str
    """Where the redirects ended."""
    content_type: str
    body: bytes
    etag: str = ""
    last_modified: str = ""
    from_cache: bool = False

    @property
    def text(self) -> str:
        """The body, in the character set that its type names. Raises ValueError for a bad one."""
        import httpx  # slow to import

        headers = {b"Content-Type": self.content_type.encode()}
        try:
            return httpx.Response(200, headers=headers, content=self.body).text
        except (AssertionError, TypeError):  # Python also has codecs such as `hex` and `rot13`.
            raise ValueError("its charset is not one for text") from None


class _PageNote(msgspec.Struct):
    page: Page | None
    """Nothing, where the server said that there is no such page."""


class Fetcher:
    """Safe to share among threads. Closing it cancels the requests under way."""

    def __init__(self, settings: Settings, cache: Cache) -> None:
        self.cache = cache
        self.credentials = Credentials()
        self._settings = settings
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._file_locks: dict[str, threading.Lock] = {}
        self._transport: Transport | None = None
        for url in named_places(with_pip_indexes(settings)):
            remember_secrets(self.credentials.take(url))
        for mirror in (settings.debian_mirror, *settings.snapshot_mirror):
            self.credentials.take(mirror or "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        if self._transport:
            self._transport.close()

    @cached_property
    def network(self) -> Network:
        return Network.load(self._settings)

    def download(
        self,
        url: str,
        *,
        sha256: str | None = None,
        hashes: Mapping[str, str] = {},
        emit: Emit = ignore,
        limit: int | None = None,
    ) -> Path:
        """The file in the cache, named by its sha256. Every hash given must match."""
        url = self.credentials.take(url).partition("#")[0]
        expected = {name: value.lower() for name, value in hashes.items() if name in HASH_NAMES}
        if sha256:
            # Enough by itself, and so much quicker than reading the file for each of the others.
            expected = {"sha256": sha256.lower()}
        elif "sha256" in expected:
            expected = {"sha256": expected["sha256"]}
        with self._file_locks.setdefault(expected.get("sha256", url), threading.Lock()):
            try:
                if path := self._cached(url, expected):
                    emit(UsingCached(printable(filename_of(url)), path.stat().st_size))
                    return path
                with self.cache.scratch("unpack") as folder:
                    if is_local(url):
                        self._copy(path_of(url), folder / "file", limit, emit)
                    else:
                        self._receive(url, folder / "file", limit, emit)
                    _check_hashes(url, folder / "file", expected)
                    path = self.cache.add_file(folder / "file", move=True)
                if "sha256" not in expected and not is_local(url):
                    self.cache.save("downloads", digest(url), path.name)
            except OSError as error:
                raise BuildFailure.from_os_error(error) from None
        return path

    def page(
        self,
        url: str,
        *,
        accept: str = SIMPLE_API,
        retries: int | None = None,
        timeout: float | None = None,
        emit: Emit = ignore,
    ) -> Page | None:
        """A page as it is now (offline: as it last was), or nothing if there is no such page."""
        url = self.credentials.take(url)
        if is_local(url):
            return self._local_page(url)
        key = digest(url, accept)
        note = self.cache.load("pages", key, _PageNote)
        kept = msgspec.structs.replace(note.page, from_cache=True) if note and note.page else None
        if note and self._settings.offline:
            return kept
        # max-age=0 makes a cache on the way ask again, or a new release could stay hidden.
        headers = {"Accept": accept, "Accept-Encoding": "gzip", "Cache-Control": "max-age=0"}
        if kept and kept.etag:
            headers["If-None-Match"] = kept.etag
        elif kept and kept.last_modified:
            headers["If-Modified-Since"] = kept.last_modified
        try:
            page = self._connect(f"The page {shown(url)}").get(
                url,
                headers,
                lambda reply: kept if reply.unchanged else self._read_page(reply),
                retries=self._settings.retries if retries is None else retries,
                timeout=timeout or self._settings.index_timeout,
                emit=emit,
            )
        except BuildFailure as failure:
            if failure.cause is not Cause.NOT_FOUND:
                raise
            page = None
        if not (page and page.from_cache):
            try:
                self.cache.save("pages", key, _PageNote(page and _without_credentials(page)))
            except OSError as error:
                raise BuildFailure.from_os_error(error) from None
        return page

    def _connect(self, wanted: str) -> "Transport":
        if self._settings.offline:
            raise BuildFailure(
                Cause.INDEX_UNAVAILABLE,
                f"{wanted} is not in the cache, and --offline forbids fetching it.",
                hint="Run once without --offline.",
            )
        with self._lock:
            if self._closed.is_set():
                raise Cancelled
            if not self._transport:
                from builder.index.transport import Transport  # slow to import

                self._transport = Transport(self.network, self.credentials, self._closed)
            return self._transport

    def _cached(self, url: str, expected: Mapping[str, str]) -> Path | None:
        if "sha256" in expected:
            return self.cache.file(expected["sha256"])
        if not (expected or self._settings.offline):
            return None  # nothing says that the URL still holds the same bytes
        path = self.cache.file(self.cache.load("downloads", digest(url), str) or "")
        if path and all(hash_of(path, name) == value for name, value in expected.items()):
            return path
        return None

    def _copy(self, source: Path, destination: Path, limit: int | None, emit: Emit) -> None:
        name = printable(str(source))
        if not source.is_file():
            raise BuildFailure(Cause.NOT_FOUND, f"{name} does not exist, or is not a file.")
        emit(Processing(name))
        with source.open("rb") as reader, destination.open("wb") as writer:
            chunks = iter(partial(reader.read, 1 << 20), b"")
            writer.writelines(self._bounded_file(chunks, name, source.stat().st_size, limit))

    def _receive(self, url: str, destination: Path, limit: int | None, emit: Emit) -> None:
        filename = printable(filename_of(url))
        transport = self._connect(f"{filename} ({shown(url)})")
        emit(DirectoryCreated(str(destination.parent)))

        def write(reply: "Reply") -> None:
            emit(Downloading(filename, reply.size))
            reported = time.monotonic()
            with destination.open("wb") as file:
                for chunk in self._bounded_file(reply.raw(), filename, reply.size, limit):
                    file.write(chunk)
                    if time.monotonic() - reported > _PROGRESS_INTERVAL:
                        reported = time.monotonic()
                        emit(Progress(f"Downloading {filename}", file.tell(), reply.size))

        transport.get(
            url,
            {"Accept-Encoding": "identity"},
            write,
            retries=self._settings.retries,
            timeout=self._settings.index_timeout,
            emit=emit,
        )

    def _bounded_file(
        self, chunks: Iterable[bytes], name: str, size: int | None, limit: int | None
    ) -> Iterator[bytes]:
        if limit and limit < self._settings.max_download_size:
            return _bounded(chunks, name, size, limit, flag=None)
        return _bounded(chunks, name, size, self._settings.max_download_size, "--max-download-size")

    def _whole_page(self, chunks: Iterable[bytes], url: str, size: int | None) -> bytes:
        name, limit = f"The page {shown(url)}", self._settings.max_page_size
        return b"".join(_bounded(chunks, name, size, limit, "--max-page-size"))

    def _read_page(self, reply: "Reply") -> Page:
        etag, last_modified = (reply.headers.get(name, "") for name in ("etag", "last-modified"))
        return Page(
            url=reply.url,
            content_type=printable(reply.headers.get("content-type", "")),
            body=self._whole_page(reply.decoded(), reply.url, reply.size),
            etag=etag if etag.isascii() else "",
            last_modified=last_modified if last_modified.isascii() else "",
        )

    def _local_page(self, url: str) -> Page | None:
        path = path_of(url)
        if path.is_dir():
            path, url = path / "index.html", url.rstrip("/") + "/index.html"
        if not path.is_file():
            return None
        try:
            with path.open("rb") as file:
                body = self._whole_page(iter(partial(file.read, 1 << 20), b""), url, None)
        except OSError as error:
            raise BuildFailure.from_os_error(error) from None
        return Page(url, "text/html", body)


def named_places(settings: Settings) -> list[str]:
    """List every index and --find-links place that `settings` names, as it is written."""
    tied = (tie.partition("=")[2].strip() for tie in settings.package_index)
    indexes = (settings.index_url, *settings.extra_index_url, *tied, settings.crate_index)
    return [url.removeprefix("sparse+") for url in (*indexes, *settings.find_links) if url]


def hash_of(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def check_allowed(path: Path, filename: str, project: str, allowed: Collection[str]) -> None:
    """Raise unless the file has one of a requirement's hashes, or that has none."""
    algorithms = {entry.partition(":")[0] for entry in allowed}
    actual = sorted(f"{algorithm}:{hash_of(path, algorithm)}" for algorithm in algorithms)
    if allowed and set(actual).isdisjoint(allowed):
        raise BuildFailure(
            Cause.HASH_MISMATCH,
            f"{filename} has none of the hashes given for {project}.",
            lines=[*(f"Expected {entry}" for entry in allowed), f"Got {' '.join(actual)}"],
            hint="If you trust this file, add its hash to the requirement.",
        )


def _check_hashes(url: str, path: Path, expected: Mapping[str, str]) -> None:
    for algorithm, wanted in expected.items():
        if (actual := hash_of(path, algorithm)) != wanted:
            raise BuildFailure(
                Cause.HASH_MISMATCH,
                f"{shown(url)} does not have the expected hash.",
                lines=[f"Expected {algorithm} {printable(wanted[:128])}", f"Got {actual}"],
                hint="The file was replaced or damaged. Ask whoever serves it.",
            )


def _bounded(
    chunks: Iterable[bytes], name: str, size: int | None, limit: int, flag: str | None
) -> Iterator[bytes]:
    too_large = BuildFailure(
        Cause.LIMIT,
        f"{name} is over the limit of {format_size(limit)}.",
        hint=f"Raise {flag} if that is to be expected." if flag else "",
    )
    if size and size > limit:
        raise too_large
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > limit:
            raise too_large
        yield chunk


def _without_credentials(page: Page) -> Page:
    """Some indexes write credentials into their links. Such a page is fetched anew each time."""
    if b"@" not in page.body or not _USER_INFO.search(page.body):
        return page
    return Page(page.url, page.content_type, _USER_INFO.sub(b"://", page.body))
