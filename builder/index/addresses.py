"""Where things come from when no setting says: each address is that of the tool that owns it.

The libraries are imported on first use, since a run that the cache answers needs none of them.
"""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

PIWHEELS = "https://www.piwheels.org/simple"


def default_index() -> str:
    """Return PyPI's simple index."""
    from distlib.index import DEFAULT_INDEX

    return f"https://{urlsplit(DEFAULT_INDEX).hostname}/simple"


def is_public(index: str) -> bool:
    """Tell whether an index is PyPI or piwheels, on which a stranger can take any free name."""
    return index.rstrip("/") in (PIWHEELS, default_index())


@cache
def default_mirror() -> str:
    """Return Debian's own mirror. It is plain HTTP, as in Debian: signatures vouch for it."""
    from packageurl.contrib.purl2url import get_download_url

    url = urlsplit(get_download_url("pkg:deb/debian/apt@0?arch=all"))  # type: ignore[no-untyped-call]
    return f"http://{url.hostname}{url.path.partition('/pool/')[0]}"


def archived(url: str) -> str | None:
    """Return the place in Debian's archive for a URL on the default mirror."""
    mirror = default_mirror()
    if not url.startswith(mirror):
        return None
    return f"http://archive.{mirror.partition('.')[2]}{url.removeprefix(mirror)}"


def snapshot_service() -> str:
    """Return the service that keeps the packages which Debian's mirrors have dropped."""
    return f"https://snapshot.{str(urlsplit(default_mirror()).hostname).partition('.')[2]}"


def default_crate_index(cargo: Path) -> str | None:
    """Return the sparse registry that is built into this `cargo` program, if it has one."""
    found = re.search(rb"sparse\+(https://index\.[a-z.]+/)", cargo.read_bytes())
    return found[1].decode() if found else None
