"""The settings that a project keeps in `[tool.builder]` of its pyproject.toml."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from builder.errors import UsageError
from builder.settings.declaration import Setter, Setting
from builder.util.userfiles import read_toml

_ENDS_LIKE_A_FILE = re.compile(r"\.(toml|tar|tgz|zip)", re.IGNORECASE)


def project_of(files: Iterable[Path]) -> Path | None:
    """Find the file with a `[tool.builder]` that was named, or that is beside a named lock."""
    candidates = {os.path.realpath(path): path for file in files if (path := _pyproject_for(file))}
    found = [path for path in candidates.values() if os.path.isfile(path) and _table_in(path)]
    if len(found) > 1:
        message = f"Both {found[0]} and {found[1]} have a [tool.builder] table."
        raise UsageError(message, hint="Give each project a run of its own.")
    return found[0] if found else None


def project_table(pyproject: Path, declared: Iterable[Setting]) -> dict[str, object]:
    """Read `[tool.builder]`, with its paths made relative to the file. It may be empty."""
    by_key, table = {setting.key: setting for setting in declared}, _table_in(pyproject)
    for spelling, value in table.items():
        if not (setting := by_key.get(spelling.replace("_", "-"))):
            continue  # It is refused with the other unknown keys.
        if Setter.PROJECT not in setting.about.set_by:
            raise UsageError(
                f"{pyproject}: tool.builder cannot set {setting.key}: "
                "that is for whoever runs builder.",
                hint=f"Give --{setting.key} on the command line, "
                "or put it in your own settings.toml.",
            )
        table[spelling] = _from_folder(pyproject.parent, value, setting)
    return table


def _pyproject_for(file: Path) -> Path | None:
    suffix = file.suffix.lower()
    # It may be a pyproject.toml by another name. A wheelhouse's lock has a table of its own.
    may_be_one = suffix == ".toml" and os.path.isfile(file)
    if may_be_one and "lock-version" not in read_toml(file) and _table_in(file):
        return file
    return file.with_name("pyproject.toml") if suffix in (".toml", ".lock") else None


def _table_in(pyproject: Path) -> dict[str, object]:
    document = read_toml(pyproject)
    for outer, tools in document.items():
        for inner in tools if isinstance(tools, dict) else ():
            name = f"{outer}.{inner}"
            if name != "tool.builder" and name.lower() in ("tool.builder", "tools.builder"):
                message = f"{pyproject}: builder would not read [{name}]."
                raise UsageError(message, hint="Write [tool.builder].")
    tool = document.get("tool")
    table = tool.get("builder", {}) if isinstance(tool, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"{pyproject}: tool.builder must be a table.")
    return table


def _from_folder(folder: Path, value: object, setting: Setting) -> object:
    """Make a value that is a relative path start at `folder`."""
    if isinstance(value, list):
        return [_from_folder(folder, item, setting) for item in value]
    if not isinstance(value, str) or "://" in value or value.startswith("~"):
        return value
    # Of NAME|FILE, only what looks like a file is one.
    usual, _, other = setting.about.metavar.partition("|")
    is_file = other in ("FILE", "ARCHIVE") and _ENDS_LIKE_A_FILE.search(value)
    return str(folder / value) if is_file or usual in ("FILE", "DIR") else value
