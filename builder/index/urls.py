"""The few facts about a URL that everything here asks for."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from builder.util.text import printable
from builder.util.url_secrets import without_secrets

Origin = tuple[str, str, int | None]

_DEFAULT_PORTS = {"http": 80, "https": 443}


def origin_of(url: str) -> Origin:
    """Scheme, host and port. Raises ValueError for what is no URL."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme)


def is_remote(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def is_local(url: str) -> bool:
    return url[:5].lower() == "file:"


def path_of(url: str) -> Path:
    """The file that a `file:` URL names. Unlike `urlsplit`, this accepts any text."""
    path = re.sub(r"^//[^/]*|[?#].*", "", url.partition(":")[2])
    return Path(unquote(path, errors="surrogateescape"))


def url_of(path: Path) -> str:
    return Path(os.path.abspath(path)).as_uri()


def filename_of(url: str) -> str:
    """The last part of the path. Quicker than `urlsplit`, which matters on a long page."""
    name = url.partition("#")[0].partition("?")[0].rstrip("/").rpartition("/")[2]
    return unquote(name) if "%" in name else name


def anonymous(url: str) -> str:
    """`url` without its user and password."""
    scheme, separator, rest = url.partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + separator + authority.rpartition("@")[2] + slash + path


def shown(url: str) -> str:
    """`url` as an event or a message may have it."""
    return printable(without_secrets(anonymous(url)))
