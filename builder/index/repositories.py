"""A git repository as a requirement names it: `git+URL@REVISION#subdirectory=PATH`."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote

from builder.index.urls import anonymous, is_remote

UNNAMED = "unnamed-repository"
"""The project of a URL that was written without `NAME @`, until its files have been read."""

_SCHEMES = ("https", "http", "ssh", "file")
_URL = re.compile(r"git\+([a-z]+)://([^/]*)(/[^#]*?)(?:@([^@#]*))?(?:#(.*))?", re.IGNORECASE)
_REVISION = re.compile(r"[^\x00-\x20\x7f~^:?*\[\\+-][^\x00-\x20\x7f~^:?*\[\\]*")


@dataclass(frozen=True)
class Repository:
    url: str
    """As git takes it."""
    revision: str | None = None
    subdirectory: str | None = None
    file: str | None = None
    """A wheel or an sdist in the repository, which uv names with `#path=`."""

    @property
    def commit(self) -> str | None:
        """The revision, if it is the full name of a commit."""
        is_full = re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", self.revision or "")
        return self.revision if is_full else None

    def __str__(self) -> str:
        """The URL of a requirement, with no password. SSH needs its user's name."""
        url = anonymous(self.url) if is_remote(self.url) else self.url
        url = re.sub(r"^(ssh://[^:/@]*):[^/]*@", r"\1@", url)
        revision = f"@{quote(self.revision)}" if self.revision else ""
        part = f"#subdirectory={quote(self.subdirectory)}" if self.subdirectory else ""
        part = f"#path={quote(self.file)}" if self.file else part
        return f"git+{url}{revision}{part}"


def is_repository(url: str) -> bool:
    return url[:4].lower() == "git+"


def parse_repository(url: str) -> Repository:
    """Split a `git+` URL. Raises ValueError with a clause that says what is wrong."""
    match = _URL.fullmatch(url)
    if not match or match[1].lower() not in _SCHEMES:
        raise ValueError(f"it does not start with one of git+{'://, git+'.join(_SCHEMES)}://")
    scheme, authority, path, revision, fragment = match.groups()
    if not (authority + path).isprintable() or authority.rpartition("@")[2].startswith("-"):
        raise ValueError("its address is not valid")
    if revision is not None and not _REVISION.fullmatch(revision := unquote(revision)):
        raise ValueError("what follows its @ is not a branch, a tag or a commit")
    places = subdirectory_in(fragment), _path_in(fragment, "path")
    return Repository(f"{scheme.lower()}://{authority}{path}", revision, *places)


def subdirectory_in(fragment: str | None) -> str | None:
    """Read `subdirectory=PATH` from a URL's fragment. Raises ValueError if it leads outside."""
    return _path_in(fragment, "subdirectory")


def _path_in(fragment: str | None, key: str) -> str | None:
    options = parse_qs((fragment or "").replace("+", "%2B"))
    parts = [p for p in options.get(key, [""])[0].split("/") if p not in ("", ".")]
    if ".." in parts or not "".join(parts).isprintable():
        raise ValueError(f"its {key} is not inside the repository or archive")
    return "/".join(parts) or None


def is_private(url: str) -> bool:
    """Tell whether a URL reaches what is the user's alone: local files, or a host by SSH key."""
    return url.lower().startswith(("file:", "git+file:", "git+ssh:"))
