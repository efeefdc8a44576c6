"""A simple index on loopback, which can be told to misbehave.

with LoopbackIndex() as index:
    index.add(make_sdist(tmp_path, "demo", "1.0"), uploaded="2024-01-01T00:00:00Z")
    index.script("/simple/demo/", Reply(503), Reply(429, {"Retry-After": "0"}))
    ...  # use index.url, then look at index.requests
"""

import base64
import hashlib
import html
import json
import re
import threading
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from email.message import Message
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

JSON = "application/vnd.pypi.simple.v1+json"
_used_ports = set()


@dataclass(frozen=True)
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes | str = b""
    fault: str | None = None


CUT = Reply(fault="cut")
"""The usual reply, but the connection closes halfway through the body."""
STALL = Reply(fault="stall")
"""The usual reply, but the second half of the body never comes."""
SILENCE = Reply(fault="silence")
"""No reply at all."""


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    status: int


class LoopbackIndex:
    """`format` is "json" (for clients that accept it) or "html". `auth` is (user, password)."""

    def __init__(self, format="json", *, etags=True, auth=None, tls=None):
        self.format = format
        self.etags = etags
        self.auth = auth
        self.requests = []
        self._entries = {}
        self._files = {}
        self._scripts = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _server_on_a_new_port()
        self._server.index = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/simple"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def paths(self):
        """The path of each request so far."""
        return [request.path for request in self.requests]

    def add(
        self,
        path,
        requires_python=None,
        yanked=None,
        uploaded=None,
        *,
        project=None,
        hashes=None,
        metadata=False,
    ):
        """List a file, and return its URL.

        `yanked` is True or a reason; `uploaded` a datetime or ISO text. `hashes` replaces the
        true sha256 (`{}` for none). `metadata` offers a wheel's `.metadata` file.
        """
        path = Path(path)
        data = path.read_bytes()
        entry = {
            "filename": path.name,
            "url": f"../../files/{quote(path.name)}",
            "hashes": {"sha256": _sha256(data)} if hashes is None else hashes,
            "requires-python": requires_python,
            "yanked": yanked or False,
            "size": len(data),
        }
        if uploaded:
            is_text = not isinstance(uploaded, datetime)
            entry["upload-time"] = uploaded if is_text else f"{uploaded:%Y-%m-%dT%H:%M:%S.%f}Z"
        files = {path.name: data}
        if metadata:
            with zipfile.ZipFile(path) as wheel:
                text = wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA")))
            files[f"{path.name}.metadata"] = text
            entry["core-metadata"] = {"sha256": _sha256(text)}
        project = re.sub(r"[-_.]+", "-", project or re.split(r"-\d", path.name)[0]).lower()
        with self._lock:
            self._files |= files
            self._entries.setdefault(project, {})[path.name] = entry
        return f"{self.origin}/files/{quote(path.name)}"

    def remove(self, filename):
        with self._lock:
            del self._files[filename]
            for entries in self._entries.values():
                entries.pop(filename, None)

    def script(self, pattern, *replies):
        """Answer the next requests whose path matches this glob so, then as usual again."""
        with self._lock:
            self._scripts += [(pattern, reply, False) for reply in replies]

    def always(self, pattern, reply):
        """Answer every request whose path matches this glob so, until `mend`."""
        with self._lock:
            self._scripts.append((pattern, reply, True))

    def mend(self):
        with self._lock:
            self._scripts.clear()

    def _answer(self, path, headers):
        with self._lock:
            reply = self._scripted(path)
            if reply is None:
                reply = self._usual(path, headers)
            elif reply.fault:
                reply = replace(self._usual(path, headers), fault=reply.fault)
            self.requests.append(Request(path, headers, reply.status))
        return reply

    def _scripted(self, path):
        for position, (pattern, reply, lasting) in enumerate(self._scripts):
            if fnmatchcase(path, pattern):
                if not lasting:
                    del self._scripts[position]
                return reply
        return None

    def _usual(self, path, headers):
        if self.auth and headers["Authorization"] != basic(*self.auth):
            return Reply(401, {"WWW-Authenticate": 'Basic realm="index"'})
        folder, _, name = path.strip("/").partition("/")
        if folder == "files" and name in self._files:
            return Reply(200, {"Content-Type": "application/octet-stream"}, self._files[name])
        if folder != "simple" or (name and name not in self._entries):
            return Reply(404)
        as_json = self.format == "json" and JSON in headers.get("Accept", "")
        body = self._json_page(name) if as_json else self._html_page(name)
        sent = {"Content-Type": JSON if as_json else "text/html"}
        if self.etags:
            sent["ETag"] = f'"{_sha256(body.encode())[:16]}"'
            if headers["If-None-Match"] == sent["ETag"]:
                return Reply(304, sent)
        return Reply(200, sent, body)

    def _json_page(self, project):
        if project:
            content = {"name": project, "files": list(self._entries[project].values())}
        else:
            content = {"projects": [{"name": name} for name in self._entries]}
        return json.dumps({"meta": {"api-version": "1.1"}, **content})

    def _html_page(self, project):
        if project:
            anchors = map(_anchor, self._entries[project].values())
        else:
            anchors = (f'<a href="{name}/">{name}</a>' for name in self._entries)
        return "<!DOCTYPE html>\n<html><body>\n" + "<br>\n".join(anchors) + "\n</body></html>\n"


def _server_on_a_new_port():
    """Tests share a cache, which remembers what an exact pin led to at each index's address."""
    while (server := _Server(("127.0.0.1", 0), _Handler)).server_port in _used_ports:
        server.server_close()
    _used_ports.add(server.server_port)
    return server


def basic(user, password):
    """The Authorization header for these credentials."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def _anchor(entry):
    def pairs(hashes):
        return "&".join(f"{name}={value}" for name, value in hashes.items())

    attributes = {
        "href": f"{entry['url']}#{pairs(entry['hashes'])}".rstrip("#"),
        "data-requires-python": entry["requires-python"],
        "data-yanked": "" if entry["yanked"] is True else entry["yanked"] or None,
        "data-core-metadata": pairs(entry.get("core-metadata", {})) or None,
    }
    text = " ".join(f'{k}="{html.escape(v)}"' for k, v in attributes.items() if v is not None)
    return f"<a {text}>{html.escape(entry['filename'])}</a>"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # clients hang up on purpose
            super().handle()

    def do_GET(self):
        index = self.server.index
        if index._closing.is_set():
            self.close_connection = True
            return
        reply = index._answer(unquote(urlsplit(self.path).path), self.headers)
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        if reply.fault != "silence":
            self.send_response(reply.status)
            for name, value in ({"Content-Length": len(body)} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if reply.fault else body)
        if reply.fault in ("stall", "silence"):
            index._closing.wait()
        if reply.fault:
            self.close_connection = True

    def do_HEAD(self):
        self.send_error(405)  # On this, uv and Poetry fall back to GET.

    def log_message(self, *arguments):
        pass
