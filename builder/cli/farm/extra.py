"""Check that the `farm` extra is installed, and say how to install it."""

import shlex
import sys
from importlib.util import find_spec

from builder.errors import UsageError

_MODULES = (
    "alembic",
    "dbos",
    "jinja2",
    "obstore",
    "prometheus_client",
    "rapidfuzz",
    "starlette",
    "uvicorn",
)

MISSING = "The farm needs libraries that are not installed."


def is_installed() -> bool:
    return all(map(find_spec, _MODULES))


def require() -> None:
    if not is_installed():
        raise UsageError(MISSING, hint=f"Run: {install_command()}")


def install_command() -> str:
    """Write a command that names the libraries, as builder itself is on no index."""
    from importlib.metadata import requires

    declared = (line.partition(";") for line in requires("builder") or ())
    libraries = [requirement.strip() for requirement, _, marker in declared if "farm" in marker]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *libraries])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *libraries])
