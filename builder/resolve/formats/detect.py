"""Tell the kinds of file apart, by name or else by content."""

from pathlib import Path
from typing import Any

from builder.errors import UsageError
from builder.resolve.entries import Selection
from builder.resolve.formats.contents import FileContents
from builder.resolve.formats.pip import read_pip_file
from builder.resolve.formats.poetry_lock import read_poetry_lock
from builder.resolve.formats.pylock import read_pylock
from builder.resolve.formats.pyproject import read_pyproject
from builder.resolve.formats.uv_lock import read_uv_lock
from builder.util.userfiles import read_toml

_EXPORT = "Export it to a pylock.toml or a requirements.txt, and name that."


def read_contents(path: Path, selection: Selection) -> FileContents:
    """Read a file with the reader for its format."""
    name = path.name.lower()
    if name in ("pdm.lock", "pipfile.lock"):
        raise UsageError(f"{path} is a kind of lock file that is not supported.", hint=_EXPORT)
    if not (data := _tables(path)):
        return read_pip_file(path)
    if "lock-version" in data or name.startswith("pylock."):
        return read_pylock(path, data, selection)
    if name == "poetry.lock" or (name != "uv.lock" and {"package", "metadata"} <= data.keys()):
        return read_poetry_lock(path, data, selection)
    if name.endswith(".lock") or {"package", "version"} <= data.keys():
        return read_uv_lock(path, data, selection)
    return read_pyproject(path, data, selection)


def _tables(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Return nothing for one in pip's format, as some `.lock` files are."""
    name = path.name.lower()
    if name.endswith(".toml") or name in ("uv.lock", "poetry.lock"):
        if data := read_toml(path):
            return data
        raise UsageError(f"{path} is empty.", hint="Restore it, or have its tool write it again.")
    try:
        return read_toml(path) if name.endswith(".lock") else {}
    except UsageError:
        return {}
