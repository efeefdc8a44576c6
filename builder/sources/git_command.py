"""Runs git on a bare repository of our own, so that nothing of a remote's can make it run code."""

import base64
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.index.fetcher import Fetcher
from builder.index.urls import is_remote, shown
from builder.settings import Settings
from builder.util.files import disk_usage, require_room
from builder.util.text import format_size, printable_lines
from builder.util.url_secrets import without_secrets

_KEPT_VARIABLES = re.compile(r"GIT_(SSH|SSL|ASKPASS|CONFIG|EXEC_PATH|PROXY)")
_ABSENT = re.compile(r"not found|does not appear to be a git repo|not our ref|find remote ref")
_DENIED = re.compile(r"Authentication failed|read (Username|Password)|Permission denied|: 40[13]")
_LEAST_TIMEOUT = 60
# It reads the values from the configuration, so that they are in no command's arguments.
_HELPER = (
    '!for key in username password; do printf "%s=%s\\n" $key "$(git config builder.$key)"; done #'
)
_OPTIONS = {"core.hooksPath": os.devnull, "gc.auto": "0", "index.version": "2"}


def require_git() -> None:
    if not shutil.which("git"):
        message = "The source is a git repository, and git is not installed."
        raise BuildFailure(Cause.HOST, message, hint="Run `sudo apt install git`.")


class BareRepository:
    def __init__(self, folder: Path) -> None:
        require_git()
        self.folder = folder
        folder.mkdir(parents=True)
        self.run("init", "--bare", "--template=")

    def run(self, *arguments: str, input: bytes = b"") -> bytes:
        """Return what a command prints. It is one that can fail only by this machine's fault."""
        with self.start(*arguments) as process:
            output, errors = process.communicate(input)
        if process.returncode:
            require_room(self.folder)
            lines = printable_lines(errors)[-5:]
            raise BuildFailure(Cause.HOST, f"git {arguments[0]} failed.", lines=lines)
        return output

    def ask(self, *arguments: str) -> str | None:
        """Return what a command prints, or None if it fails."""
        with self.start(*arguments) as process:
            output, _ = process.communicate()
        return None if process.returncode else os.fsdecode(output).strip()

    def start(
        self, *arguments: str, options: Sequence[tuple[str, str]] = ()
    ) -> "subprocess.Popen[bytes]":
        variables = {
            name: text
            for name, text in os.environ.items()
            if not name.startswith("GIT_") or _KEPT_VARIABLES.match(name)
        }
        # In variables, because any user of the machine can read a command's arguments.
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        options = [*_OPTIONS.items(), *options]
        for number, (key, value) in enumerate(options, first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables |= {
            "GIT_CONFIG_COUNT": str(first + len(options)),
            "GIT_DIR": str(self.folder),
            "GIT_ALLOW_PROTOCOL": "file:http:https:ssh",
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
        }
        pipe = subprocess.PIPE
        return subprocess.Popen(
            ["git", *arguments],
            env=variables,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )

    def fetch(
        self, url: str, arguments: Sequence[str], fetcher: Fetcher, settings: Settings, emit: Emit
    ) -> None:
        """Fetch from `url`, within the limit on a download. `arguments` follow the URL."""
        limit, options = settings.max_download_size, _network_options(url, fetcher, settings)
        command = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", url, *arguments)
        with self.start(*command, options=options) as process, _ending_with_us(process):
            errors = None
            while errors is None:
                with suppress(subprocess.TimeoutExpired):
                    errors = process.communicate(timeout=0.25)[1]
                if (size := disk_usage(self.folder)) > limit:
                    message = f"{shown(url)} is over the limit of {format_size(limit)}."
                    hint = "Raise --max-download-size if that is to be expected."
                    raise BuildFailure(Cause.LIMIT, message, hint=hint)
                emit(Progress(f"Fetching {shown(url)}", size, None))  # It raises if cancelled.
        if process.returncode:
            require_room(self.folder)
            raise _explain(url, without_secrets(errors.decode(errors="replace")))


@contextmanager
def _ending_with_us(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Kill a process's group at the end, or when our death closes the watcher's pipe."""
    command = ["sh", "-c", f"read line; kill -s KILL -- -{process.pid}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def _network_options(url: str, fetcher: Fetcher, settings: Settings) -> list[tuple[str, str]]:
    """Have git reach a server as we would reach an index."""
    if not is_remote(url):
        return []
    network = fetcher.network
    chosen = {
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": str(max(_LEAST_TIMEOUT, int(settings.index_timeout))),
        "http.proxy": network.proxy,
        "http.sslCAInfo": network.cert if os.path.isfile(network.cert or "") else None,
        "http.sslCert": network.client_cert,
        "http.sslVerify": "false" if network.trusts(url) else None,
    }
    options = [(key, value) for key, value in chosen.items() if value]
    if header := fetcher.credentials.header(url, use_netrc=False):  # git reads netrc itself.
        user, _, password = os.fsdecode(base64.b64decode(header.split()[1])).partition(":")
        # git asks this helper only for this origin, wherever a redirect leads. The empty one
        # keeps the user's own helpers from storing the password.
        helper = f"credential.{'/'.join(url.split('/')[:3])}.helper"
        options += [("builder.username", user), ("builder.password", password)]
        options += [(helper, ""), (helper, _HELPER)]
    return options


def _explain(url: str, said: str) -> BuildFailure:
    message, lines = f"git cannot fetch from {shown(url)}.", printable_lines(said.encode())[:5]
    if _DENIED.search(said):
        hint = "Check the address, and give credentials in it, in ~/.netrc or to git."
        return BuildFailure(
            Cause.INDEX_UNAVAILABLE, message, hint=hint, lines=lines, permanent=True
        )
    if _ABSENT.search(said):
        return BuildFailure(Cause.NOT_FOUND, message, hint="Check the address.", lines=lines)
    hint = "Check the address and the network, or try again later."
    return BuildFailure(Cause.INDEX_UNAVAILABLE, message, hint=hint, lines=lines)
