"""Runs git on a bare repository of our own, so that nothing of a remote's can make it run code."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause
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


class BareRepository:
    def __init__(self, folder: Path, fetcher: Fetcher, settings: Settings) -> None:
        if not shutil.which("git"):
            message = "A repository is to be fetched, and git is not installed."
            raise BuildFailure(Cause.HOST, message, hint="Run `sudo apt install git`.")
        self.folder = folder
        self._fetcher = fetcher
        self._settings = settings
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

    def start(self, *arguments: str, options: Mapping[str, str] = {}) -> "subprocess.Popen[bytes]":
        variables = {
            name: text
            for name, text in os.environ.items()
            if not name.startswith("GIT_") or _KEPT_VARIABLES.match(name)
        }
        # In variables, because any user of the machine can read a command's arguments.
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        options = {"core.hooksPath": os.devnull, "gc.auto": "0", "index.version": "2", **options}
        for number, (key, value) in enumerate(options.items(), first):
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

    def fetch(self, url: str, *arguments: str) -> None:
        """Fetch from `url`, within the limit on a download. `arguments` follow the URL."""
        limit = self._settings.max_download_size
        command = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", url, *arguments)
        with self.start(*command, options=self._network_options(url)) as process:
            try:
                errors = None
                while errors is None:
                    with suppress(subprocess.TimeoutExpired):
                        errors = process.communicate(timeout=0.25)[1]
                    if disk_usage(self.folder) > limit:
                        message = f"{shown(url)} is over the limit of {format_size(limit)}."
                        hint = "Raise --max-download-size if that is to be expected."
                        raise BuildFailure(Cause.LIMIT, message, hint=hint)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            require_room(self.folder)
            raise _explain(url, without_secrets(errors.decode(errors="replace")))

    def _network_options(self, url: str) -> dict[str, str]:
        """Have git reach a server as we would reach an index."""
        if not is_remote(url):
            return {}
        network = self._fetcher.network
        secret = self._fetcher.credentials.header(url, use_netrc=False)  # git reads netrc itself.
        options = {
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(max(_LEAST_TIMEOUT, int(self._settings.index_timeout))),
            "http.proxy": network.proxy,
            "http.sslCAInfo": network.cert if os.path.isfile(network.cert or "") else None,
            "http.sslCert": network.client_cert,
            "http.sslVerify": "false" if network.trusts(url) else None,
            "http.extraHeader": secret and f"Authorization: {secret}",
            # git would send the header on to wherever a redirect leads.
            "http.followRedirects": secret and "false",
        }
        return {key: value for key, value in options.items() if value}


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
