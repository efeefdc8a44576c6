"""A project's page of the simple repository API, in JSON or HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import urljoin

import msgspec

from builder.errors import BuildFailure, Cause
from builder.index.fetcher import HASH_NAMES, Page
from builder.index.filenames import is_archive
from builder.index.links import Link, hashes_in
from builder.index.urls import filename_of, shown
from builder.util.text import printable

_JSON_TYPES = ("application/vnd.pypi.simple.v1+json", "application/json")
_HTML_TYPES = ("application/vnd.pypi.simple.v1+html", "text/html", "application/xhtml+xml")
_NEWEST_MINOR_VERSION = 4
_TROUBLING_STATUSES = ("archived", "deprecated", "quarantined")
_NO_REASON = "<none given>"


@dataclass(frozen=True)
class ProjectPage:
    links: Sequence[Link] = ()
    status: str | None = None
    """Such as `archived`, with any reason. Nothing for an active project."""
    newer_api: str | None = None
    """The page's version of the API, if it may have features that we do not know."""
    tracks: frozenset[str] = frozenset()
    """The pages on other indexes whose project this one extends (PEP 708)."""
    alternate_locations: frozenset[str] = frozenset()
    """The pages on which the project's owner says that it is, too (PEP 708)."""

    @property
    def is_quarantined(self) -> bool:
        return (self.status or "").startswith("quarantined")


def parse_page(page: Page) -> ProjectPage:
    """Every link. A bad one is left for the checks to skip; a bad page is an error."""
    media_type = page.content_type.partition(";")[0].strip().lower()
    if media_type in _JSON_TYPES:
        return _parse_json(page)
    if media_type in _HTML_TYPES:
        return _parse_html(page)
    raise _unreadable(page, f"its type is {media_type or 'not given'}")


def _unreadable(page: Page, reason: str) -> BuildFailure:
    return BuildFailure(
        Cause.INDEX_UNAVAILABLE,
        f"{shown(page.url)} is not a page of a simple index: {printable(reason)[:200]}.",
        hint="Check the index's URL. It usually ends in /simple.",
    )


def _newer_api(page: Page, version: str) -> str | None:
    major, _, minor = version.strip().partition(".")
    if major != "1":
        raise _unreadable(page, f"it has version {version} of the API, and only 1.x is known")
    is_newer = re.fullmatch("[0-9]{1,9}", minor) and int(minor) > _NEWEST_MINOR_VERSION
    return f"1.{minor}" if is_newer else None


def _status(status: object, reason: object) -> str | None:
    if status not in _TROUBLING_STATUSES:
        return None
    reason = printable(reason)[:200].strip(" .") if isinstance(reason, str) else ""
    return f"{status} ({reason})" if reason else str(status)


class _JsonFile(msgspec.Struct, rename="kebab", gc=False):
    url: str
    filename: str | None = None
    hashes: dict[str, str | None] | None = None
    requires_python: str | None = None
    yanked: bool | str | None = None
    upload_time: str | None = None
    size: int | str | None = None
    core_metadata: bool | dict[str, str | None] | None = None
    dist_info_metadata: bool | dict[str, str | None] | None = None


class _JsonPage(msgspec.Struct, rename="kebab"):
    files: list[msgspec.Raw]
    meta: dict[str, object] = {}
    project_status: object = None
    alternate_locations: object = None


_decode_file = msgspec.json.Decoder(_JsonFile).decode


def _parse_json(page: Page) -> ProjectPage:
    try:
        document = msgspec.json.decode(page.body, type=_JsonPage)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _unreadable(page, str(error)) from None
    newer_api = _newer_api(page, str(document.meta.get("api-version", "1.0")))
    links, source = [], shown(page.url)
    for entry in document.files:
        try:
            file = _decode_file(entry)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue  # not even a link
        metadata = file.dist_info_metadata if file.core_metadata is None else file.core_metadata
        in_url = filename_of(file.url)
        link = Link(
            href=file.url,
            base=page.url,
            page=source,
            # The URL names the file, as in pip, but in JSON it does not have to.
            filename=in_url if is_archive(in_url) else file.filename or in_url,
            hashes=_known_hashes(file.hashes) or hashes_in(file.url.partition("#")[2]),
            requires_python=file.requires_python or None,
            yanked=_NO_REASON if file.yanked is True else file.yanked or None,
            upload_time=file.upload_time,
            size=file.size if isinstance(file.size, int) else None,
            metadata_hashes=None if metadata in (None, False) else _known_hashes(metadata),
        )
        links.append(link)
    marker = document.project_status if isinstance(document.project_status, dict) else {}
    status = _status(marker.get("status"), marker.get("reason"))
    related = _urls(document.meta.get("tracks")), _urls(document.alternate_locations)
    return ProjectPage(links, status, newer_api, *related)


def _urls(listed: object) -> frozenset[str]:
    urls = listed if isinstance(listed, list) else ()
    return frozenset(url.rstrip("/") + "/" for url in urls if isinstance(url, str))


def _known_hashes(hashes: bool | dict[str, str | None] | None) -> dict[str, str]:
    if not isinstance(hashes, dict):
        return {}
    return {
        algorithm: value.lower()
        for name, value in hashes.items()
        if value and (algorithm := name.lower()) in HASH_NAMES
    }


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[dict[str, str | None]] = []
        self.base: str | None = None
        self.meta: dict[str | None, list[str | None]] = {}

    def last(self, name: str) -> str | None:
        return self.meta.get(name, [None])[-1]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a":
            self.anchors.append(attributes)
        elif tag == "base" and self.base is None:
            self.base = attributes.get("href")
        elif tag == "meta":
            self.meta.setdefault(attributes.get("name"), []).append(attributes.get("content"))


def _parse_html(page: Page) -> ProjectPage:
    parser = _Anchors()
    try:
        # No close(): what it would add is unfinished tags, at a cost that grows as their square.
        parser.feed(page.text)
        base = urljoin(page.url, parser.base or "")
    except (AssertionError, ValueError) as error:  # html.parser asserts on a bad declaration
        raise _unreadable(page, str(error)) from None
    newer_api = _newer_api(page, parser.last("pypi:repository-version") or "1.0")
    links, source = [], shown(page.url)
    for anchor in parser.anchors:
        if not (href := (anchor.get("href") or "").strip()):
            continue
        metadata = anchor.get("data-core-metadata") or anchor.get("data-dist-info-metadata")
        link = Link(
            href=href,
            base=base,
            page=source,
            filename=filename_of(href),
            hashes=hashes_in(href.partition("#")[2]),
            requires_python=anchor.get("data-requires-python") or None,
            yanked=(anchor["data-yanked"] or _NO_REASON) if "data-yanked" in anchor else None,
            upload_time=anchor.get("data-upload-time"),
            metadata_hashes=None if metadata in (None, "false") else hashes_in(metadata or ""),
        )
        links.append(link)
    status, reason = map(parser.last, ("pypi:project-status", "pypi:project-status-reason"))
    related = (_urls(parser.meta.get(f"pypi:{name}")) for name in ("tracks", "alternate-locations"))
    return ProjectPage(links, _status(status, reason), newer_api, *related)
