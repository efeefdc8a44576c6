"""The systemd services of a Debian package."""

import os
import re
from pathlib import Path

from builder.errors import UsageError
from builder.events import Emit, Warned
from builder.util.trees import put_file
from builder.util.userfiles import read_text

_PROGRAM = re.compile(r"""^\s*Exec\w+\s*=\s*[-@:+!]*["']?([^\s"']+)""", re.MULTILINE)
_WANTED = re.compile(r"^\s*(Wanted|Required)By\s*=\s*\S", re.MULTILINE)


def add_unit(path: Path, top: Path, prefix: str, emit: Emit) -> str:
    """Put a service's file among a package's files, and return its name."""
    if not re.fullmatch(r"\w[\w.-]*\.service", path.name, re.ASCII):
        message = f"--unit: {path} is not named as a service is."
        raise UsageError(message, hint="Name it NAME.service, in letters, digits and - _ . only.")
    text = "".join(f"{line}\n" for line in read_text(path).splitlines())
    if "[Service]" not in text.split() or not (programs := _PROGRAM.findall(text)):
        raise UsageError(f"{path} has no [Service] section with an ExecStart line.")
    for program in programs:
        if program.startswith(f"{prefix}/") and not os.path.lexists(f"{top}{program}"):
            message = f"{path} runs {program}, which the package does not have."
            raise UsageError(message, hint=f"The package's programs are in {prefix}/bin.")
    if not _WANTED.search(text):
        message = (
            f"{path} has no WantedBy line, so nothing will start it. "
            "To start it at boot, add [Install] and WantedBy=multi-user.target."
        )
        emit(Warned("unit", message))
    put_file(top, f"usr/lib/systemd/system/{path.name}", text)
    return path.name
