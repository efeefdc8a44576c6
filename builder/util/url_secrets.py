"""Hides what may be a token in a URL: its user and password, its query, and parts of its path.

Nothing tells a token in a path from a folder's name. So all of an index's path counts as secret,
except for short and customary words. Those parts are remembered for the whole process, since they
come back in the index's links, in redirects and in messages.
"""

import re
from urllib.parse import unquote

from builder.util.text import without_credentials

HIDDEN = "****"
"""What stands for a secret, as in pip's logs."""

_URL = re.compile(r"""(?i)(https?://[^/?#\s]*)([^?#\s"'<>]*)(\?[^#\s"<>]*)?(?<![.,;:)'])""")
_PLAIN_QUERY = re.compile(r"\?([a-z_]{1,12}=\w{1,5}(&|$))*")
_PLAIN_PART = re.compile(
    r".{0,5}|\+?simple|_packaging|artifactory|legacy|mirror|packages|projects|public|python"
    r"|repository|wheels|[a-z]+-(armv\dl|aarch64|riscv64)"
)
_FILE_NAME = re.compile(r".*\.(html?|whl|zip|tar(\.\w+)?|t[gbx]z)")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9]{16,}")

_secret_parts: set[str] = set()


def remember_secrets(place: str) -> None:
    """Have `without_secrets` hide the path of this index or page, wherever its parts appear."""
    if url := _URL.search(without_credentials(place) + " "):
        *folders, last = map(unquote, url[2].split("/"))
        parts = folders if _FILE_NAME.fullmatch(last) else [*folders, last]
        _secret_parts.update(part for part in parts if not _PLAIN_PART.fullmatch(part))


def without_secrets(text: str) -> str:
    """Make every URL in `text` fit to be shown or handed on. It may no longer lead to its file."""
    return _URL.sub(_hide, without_credentials(text)) if "://" in text else text


def is_whole(url: str) -> bool:
    """Tell whether a URL that `without_secrets` gave still leads to its file."""
    return HIDDEN not in url


def _hide(url: re.Match[str]) -> str:
    origin, path, query = url.groups("")
    # Most paths can hide nothing, and the log of a search has thousands.
    if _secret_parts or not path.rpartition("/")[0].islower():
        *folders, last = path.split("/")
        parts = [*(HIDDEN if _RANDOM.fullmatch(part) else part for part in folders), last]
        path = "/".join(HIDDEN if unquote(part) in _secret_parts else part for part in parts)
    return origin + path + (query if not query or _PLAIN_QUERY.fullmatch(query) else f"?{HIDDEN}")
