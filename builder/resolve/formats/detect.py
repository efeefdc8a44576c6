"""Tell the kinds of TOML file apart, by name or else by content."""

from contextlib import suppress
from pathlib import Path

from builder.errors import UsageError
from builder.resolve.entries import RequirementsFile, Selection
from builder.util.userfiles import read_toml

_EXPORT = "Export it to a pylock.toml or a requirements.txt, and name that."


def read_toml_requirements(path: Path, selection: Selection) -> RequirementsFile | None:
    """Read a pyproject.toml or a lock file. Return None for a `.lock` file in pip's format."""
    name = path.name.lower()
    if name in ("pdm.lock", "pipfile.lock"):
        raise UsageError(f"{path} is a kind of lock file that is not supported.", hint=_EXPORT)
    data = {}
    if name.endswith(".toml") or name in ("uv.lock", "poetry.lock"):
        if not (data := read_toml(path)):
            raise UsageError(
                f"{path} is empty.", hint="Restore it, or have its tool write it again."
            )
    else:
        with suppress(UsageError):
            data = read_toml(path)
        if not data:
            return None
    # Each reader is imported only when it is needed: together they take longer than a cached run.
    if "lock-version" in data or name.startswith("pylock."):
        from builder.resolve.formats.pylock import read_pylock

        return read_pylock(path, data, selection)
    if name == "poetry.lock" or (name != "uv.lock" and {"package", "metadata"} <= data.keys()):
        from builder.resolve.formats.poetry_lock import read_poetry_lock

        return read_poetry_lock(path, data, selection)
    if name.endswith(".lock") or {"package", "version"} <= data.keys():
        from builder.resolve.formats.uv_lock import read_uv_lock

        return read_uv_lock(path, data, selection)
    from builder.resolve.formats.pyproject import read_pyproject

    return read_pyproject(path, data, selection)
