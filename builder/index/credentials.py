"""Who we are to each server. Secrets enter here, and leave only as request headers."""

import base64
import netrc
import os
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from urllib.parse import unquote, urlsplit

from builder.index.urls import Origin, anonymous, is_remote, origin_of


class Credentials:
    """Those from URLs, each kept for its own origin, and those from the netrc file."""

    def __init__(self) -> None:
        self._by_origin: dict[Origin, dict[str, str]] = {}

    def take(self, url: str) -> str:
        """Remember the credentials in `url`, and return it without them."""
        if "@" not in url or not is_remote(url):
            return url
        plain = anonymous(url)
        # Not urlsplit: it would end the password at a `#` or `?` that was not percent-encoded.
        user, _, password = url.split("/")[2].rpartition("@")[0].partition(":")
        if user or password:
            with suppress(ValueError):  # whoever uses the URL reports what is wrong with it
                known = self._by_origin.setdefault(origin_of(plain), {})
                known.setdefault(urlsplit(plain).path, _basic(unquote(user), unquote(password)))
        return plain

    def header(self, url: str, *, use_netrc: bool) -> str | None:
        """The Authorization header for a request."""
        origin = origin_of(url)
        if known := self._by_origin.get(origin, {}).copy():
            # One server may hold several indexes, each with a token of its own.
            path = urlsplit(url).path
            return known[max(known, key=lambda other: _shared_depth(path, other))]
        return self._netrc.get(origin[1]) if use_netrc else None

    @cached_property
    def _netrc(self) -> dict[str, str]:
        try:
            hosts = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc"))).hosts
        except (OSError, ValueError, netrc.NetrcParseError):
            return {}
        # The `default` entry would go to any host that a page links to.
        return {
            host.lower(): _basic(login or account or "", password or "")
            for host, (login, account, password) in hosts.items()
            if host != "default"
        }


def _shared_depth(path: str, other: str) -> int:
    pairs = zip(path.split("/"), other.split("/"), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
