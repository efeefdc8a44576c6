"""How to reach servers: proxies, certificates and trusted hosts, from wherever pip takes them."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from builder.index.pip_config import pip_options
from builder.index.urls import origin_of
from builder.settings import Settings

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


@dataclass(frozen=True)
class Network:
    proxy: str | None
    cert: str | None
    client_cert: str | None
    trusted_hosts: frozenset[str]

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Each from our settings, then `PIP_*`, then pip.conf. Trusted hosts add up."""
        pips = pip_options(settings).get

        def first_path(*choices: Path | str | None) -> str | None:
            return next((os.path.expanduser(choice) for choice in choices if choice), None)

        trusted = (*settings.trusted_host, *(pips("trusted_host") or "").split())
        return cls(
            proxy=settings.proxy or pips("proxy") or None,
            cert=first_path(settings.cert, pips("cert"), *map(os.environ.get, _CA_VARIABLES)),
            client_cert=first_path(settings.client_cert, pips("client_cert")),
            trusted_hosts=frozenset(host.lower() for host in trusted),
        )

    def trusts(self, url: str) -> bool:
        """Whether the user accepts this server without a valid certificate."""
        _, host, port = origin_of(url)
        bracketed = f"[{host}]" if ":" in host else host
        return not self.trusted_hosts.isdisjoint((host, bracketed, f"{bracketed}:{port}"))

    def is_secure(self, url: str) -> bool:
        """Whether nobody lies between us and the server, as far as the user cares."""
        scheme, host, _ = origin_of(url)
        loopback = host == "localhost" or _within(host, "127.0.0.0/8") or _within(host, "::1")
        return scheme != "http" or loopback or self.trusts(url)

    def proxy_for(self, url: str) -> str | None:
        from urllib import request  # slow to import

        proxy = self.proxy
        if not proxy:
            scheme, host, port = origin_of(url)
            proxies = request.getproxies()
            exempt = proxies.get("no", "").split(",")
            if request.proxy_bypass(f"{host}:{port}") or any(_within(host, n) for n in exempt):
                return None
            proxy = proxies.get(scheme) or proxies.get("all")
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False
