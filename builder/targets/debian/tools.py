"""Finds apt's and dpkg's programs: the host's own, or those that builder has fetched."""

import subprocess
from functools import cache
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.sandbox import programs
from builder.sandbox.emulation import explain_namespaces, missing_program
from builder.util.text import printable_lines

APT_HELPER = "/usr/lib/apt/apt-helper"
PACKAGES = {"apt-get": "apt", "dpkg-deb": "dpkg"}


def find(program: str) -> str:
    """Return the path of one of PACKAGES' programs. Raise, with the way out, if it cannot run."""
    if not (path := programs.which(program)):
        raise missing_program(program, PACKAGES[program])
    if Path(path).parent == programs.fetched.get("apt"):
        _try_fetched(path)
    return path


def apt_helper() -> str:
    return programs.which("apt-helper") or APT_HELPER


@cache
def _try_fetched(path: str) -> None:
    """A fetched one runs in bubblewrap, whichever engine the builds get."""
    result = subprocess.run([path, "--version"], capture_output=True)
    if result.returncode:
        lines = printable_lines(result.stderr)[-5:]
        message = "This host lacks apt or dpkg, and builder's own need a user namespace."
        reason = explain_namespaces(lines)
        raise BuildFailure(
            Cause.HOST,
            f"{message} {reason.message}" if reason else message,
            hint=reason.hint if reason else "Install your distribution's apt and dpkg packages.",
            lines=lines,
        )
