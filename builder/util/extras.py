"""builder's optional libraries."""

import shlex
import sys
from collections.abc import Iterable
from importlib.util import find_spec

from builder.errors import UsageError


def require_extra(extra: str, modules: Iterable[str], who_needs: str) -> None:
    """Raise UsageError, with the command that installs them, unless `modules` can be imported."""
    if not all(map(find_spec, modules)):
        message = f"{who_needs} libraries that are not installed."
        raise UsageError(message, hint=f"Run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Name an extra's libraries: builder's own source may be gone, and it is not on PyPI."""
    from importlib.metadata import requires

    declared = (line.partition(";") for line in requires("builder") or ())
    libraries = [requirement.strip() for requirement, _, marker in declared if extra in marker]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *libraries])
