"""Check that the `farm` extra is installed, and say how to install it."""

from importlib.util import find_spec

from builder.util import extras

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
    extras.require_extra("farm", _MODULES, "The farm needs")


def install_command() -> str:
    return extras.install_command("farm")
