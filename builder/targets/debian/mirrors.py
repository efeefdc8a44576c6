"""Where Debian keeps a suite: on its mirror, and in its archive once support has ended."""

from functools import cache
from urllib.parse import urlsplit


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
