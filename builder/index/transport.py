"""One GET, with its redirects and retries. Importing this is slow, because of httpx."""

import os
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import urljoin

import httpx

from builder.errors import BuildFailure, Cancelled, Cause, UsageError
from builder.events import Emit, Retrying
from builder.index.credentials import Credentials
from builder.index.network import Network
from builder.index.urls import anonymous, is_remote, origin_of, shown
from builder.util.text import printable
from builder.util.url_secrets import without_secrets
from builder.version import __version__

T = TypeVar("T")

_MAX_REDIRECTS = 20
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60
_LEAST_PROGRESS = 1024
"""Bytes that a body must gain in two time-outs. A trickle would otherwise never end."""


class _Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, pause: float | None = None) -> None:
        self.reason = reason
        self.pause = pause


class Reply:
    """A 200 or a 304 whose body is still to come."""

    def __init__(self, response: httpx.Response, timeout: float, closed: threading.Event) -> None:
        self._response = response
        self._timeout = timeout
        self._closed = closed
        self.url = str(response.url)
        self.unchanged = response.status_code == httpx.codes.NOT_MODIFIED
        self.headers: Mapping[str, str] = response.headers
        length = response.headers.get("content-length", "")
        self.size = int(length) if length.isdecimal() else None

    def raw(self) -> Iterator[bytes]:
        """The body as sent, whatever its Content-Encoding says."""
        since, gained = time.monotonic(), 0
        try:
            for chunk in self._response.iter_raw():
                if self._closed.is_set():
                    raise Cancelled
                gained += len(chunk)
                if gained >= _LEAST_PROGRESS:
                    since, gained = time.monotonic(), 0
                elif time.monotonic() - since > 2 * self._timeout:
                    raise _Transient("the body stalled")
                yield chunk
        except httpx.TimeoutException:
            raise _Transient("the body stalled") from None
        except httpx.TransportError:
            raise _Transient("the body was cut short") from None

    def decoded(self) -> Iterator[bytes]:
        """The body, decompressed in pieces small enough to stop a bomb between them."""
        if self.headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
            yield from self.raw()
            return
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            for chunk in self.raw():
                while piece := inflater.decompress(chunk, 1 << 20):
                    yield piece
                    chunk = inflater.unconsumed_tail
                if inflater.unused_data:
                    break
        except zlib.error:
            raise _Transient("the body could not be decompressed") from None
        if not inflater.eof:
            raise _Transient("the body was cut short")


class Transport:
    """Connections, shared among threads."""

    def __init__(self, network: Network, credentials: Credentials, closed: threading.Event) -> None:
        self._network = network
        self._credentials = credentials
        self._closed = closed
        self._lock = threading.Lock()
        self._clients: dict[tuple[str | None, bool], httpx.Client] = {}

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()

    def get(
        self,
        url: str,
        headers: Mapping[str, str],
        read: Callable[[Reply], T],
        *,
        retries: int,
        timeout: float,
        emit: Emit,
    ) -> T:
        """What `read` makes of the reply. It is called anew for each attempt that gets one."""
        attempts = 0
        while True:
            attempts += 1
            try:
                with closing(self._follow(url, headers, timeout)) as response:
                    _check_status(url, response)
                    return read(Reply(response, timeout, self._closed))
            except _Transient as trouble:
                reason, pause = trouble.reason, trouble.pause
            if self._closed.is_set():
                raise Cancelled
            if pause is None:
                pause = _FIRST_PAUSE * 2 ** min(attempts - 1, 5)
            elif pause > _LONGEST_PAUSE:
                raise _unavailable(url, f"{reason}, asking for a wait of {pause:.0f} seconds")
            if attempts > retries:
                raise _unavailable(url, reason + (f" ({attempts} attempts)" if retries else ""))
            emit(Retrying(shown(url), reason, retries - attempts))
            self._closed.wait(pause)

    def _follow(self, url: str, headers: Mapping[str, str], timeout: float) -> httpx.Response:
        """Redirects are followed here, so that each hop gets its own credentials and proxy."""
        hop = url
        try:
            for _ in range(_MAX_REDIRECTS):
                response = self._send(hop, headers, timeout)
                if not response.has_redirect_location:
                    return response
                response.close()
                hop = self._credentials.take(urljoin(hop, response.headers["location"]))
                if not is_remote(hop):
                    raise _refused(url, f"it redirects to {shown(hop)}, which is not HTTP")
        except httpx.TimeoutException:
            raise _Transient(f"no answer in {timeout:g} seconds") from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
            raise _refused(url, "it is not a valid URL, or leads to none") from None
        except httpx.TransportError as error:
            detail = printable(without_secrets(str(error)))[:200].rstrip(".")
            if "CERTIFICATE_VERIFY_FAILED" in detail:
                hint = "Name its CA with --cert, or accept the host with --trusted-host."
                raise _refused(url, f"its certificate is not trusted: {detail}", hint) from None
            kind = "proxy" if isinstance(error, httpx.ProxyError) else "connection"
            raise _Transient(f"{kind} error: {detail}") from None
        raise _refused(url, "too many redirects")

    def _send(self, url: str, headers: Mapping[str, str], timeout: float) -> httpx.Response:
        client = self._client(url)
        request = client.build_request("GET", anonymous(url), headers=headers, timeout=timeout)
        if secret := self._credentials.header(url, use_netrc=self._network.is_secure(url)):
            request.headers["Authorization"] = secret
        return client.send(request, stream=True)

    def _client(self, url: str) -> httpx.Client:
        proxy = self._network.proxy_for(url)
        verify = origin_of(url)[0] == "https" and not self._network.trusts(url)
        with self._lock:
            if self._closed.is_set():
                raise Cancelled
            if (proxy, verify) not in self._clients:
                self._clients[proxy, verify] = self._new_client(proxy, verify)
            return self._clients[proxy, verify]

    def _new_client(self, proxy: str | None, verify: bool) -> httpx.Client:
        context = _tls_context(self._network, verify)
        try:
            tunnel = _tls_context(self._network, True) if (proxy or "")[:6] == "https:" else None
            return httpx.Client(
                verify=context,
                proxy=httpx.Proxy(proxy, ssl_context=tunnel) if proxy else None,
                trust_env=False,
                headers={"User-Agent": f"builder/{__version__}"},
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            )
        except (ValueError, httpx.InvalidURL, ImportError):
            raise UsageError(
                f"Cannot use the proxy {shown(proxy or '')}.",
                hint="Write it as http://HOST:PORT. A SOCKS proxy needs the socksio package.",
            ) from None


def _tls_context(network: Network, verify: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif not network.cert:
            context.load_default_certs()
            if not context.cert_store_stats()["x509_ca"]:
                context = httpx.create_ssl_context()
        elif os.path.isdir(network.cert):
            context.load_verify_locations(capath=network.cert)
        else:
            context.load_verify_locations(cafile=network.cert)
    except OSError as error:
        raise UsageError(f"Cannot use the CA bundle {network.cert}: {error.strerror}.") from None
    try:
        if network.client_cert:
            context.load_cert_chain(network.client_cert, password="")
    except OSError as error:
        raise UsageError(
            f"Cannot use the client certificate {network.client_cert}: {error.strerror}.",
            hint="It must be one PEM file with the certificate and its unencrypted key.",
        ) from None
    return context


def _check_status(url: str, response: httpx.Response) -> None:
    status, sent = response.status_code, response.request.headers
    conditional = "if-none-match" in sent or "if-modified-since" in sent
    if status in (200, 203) or (status == 304 and conditional):
        return
    reason = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in (404, 410):
        raise BuildFailure(Cause.NOT_FOUND, f"{shown(url)} does not exist: {reason}.")
    if status in (401, 403):
        if "authorization" in sent:
            raise _refused(url, reason, "The server refused the credentials: check them.")
        raise _refused(url, reason, "Give credentials in the index's URL or in ~/.netrc.")
    if status in (408, 429) or status >= 500:
        raise _Transient(reason, _retry_after(response.headers.get("retry-after", "")))
    raise _refused(url, reason)


def _retry_after(text: str) -> float | None:
    if text.isdecimal():
        return float(text)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def _unavailable(url: str, reason: str) -> BuildFailure:
    hint = "Check the address and the network, or try again later."
    return BuildFailure(Cause.INDEX_UNAVAILABLE, f"Cannot get {shown(url)}: {reason}.", hint=hint)


def _refused(url: str, reason: str, hint: str = "") -> BuildFailure:
    """Describe a failure that asking again will not mend."""
    message = f"Cannot get {shown(url)}: {reason}."
    return BuildFailure(Cause.INDEX_UNAVAILABLE, message, hint=hint, permanent=True)
