"""Store the build settings that were given as flags with a job, and apply them on a worker."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from builder.settings import Settings
from builder.util.text import without_credentials
from builder.util.userfiles import convert


def capture(settings: Settings, names: Iterable[str]) -> dict[str, object]:
    """Encode these fields as JSON, with absolute paths and without passwords."""
    links = [link if "://" in link else os.path.abspath(link) for link in settings.find_links]
    settings = settings.replace(find_links=tuple(links))
    return {name: _portable(getattr(settings, name)) for name in names}


def apply(settings: Settings, options: Mapping[str, object]) -> Settings:
    """Override a worker's settings with a job's."""
    # Where the worker has the same index with a password, its own spelling stands.
    changed = {
        name.replace("_", "-"): value
        for name, value in options.items()
        if value != _portable(getattr(settings, name, None))
    }
    if not changed:
        return settings
    given = convert(changed, Settings, "the job's settings")
    names = (key.replace("-", "_") for key in changed)
    return settings.replace(**{name: getattr(given, name) for name in names})


def changes(before: Settings, after: Settings) -> dict[str, object]:
    """Encode the fields that differ. A file's --index-url and the like travel as flags do."""
    return capture(
        after, (n for n in Settings.__struct_fields__ if getattr(after, n) != getattr(before, n))
    )


def for_job(settings: Settings, options: Mapping[str, object], target: str) -> Settings:
    """Make the settings for one job's options and target."""
    return apply(settings, options).replace(target=(spelling(target, settings),), log=None)


def spelling(target: str, settings: Settings) -> str:
    """Return what loads a target here: the path of its file, if this process was given one."""
    return next((name for name in settings.target if Path(name).name == f"{target}.toml"), target)


def _portable(value: object) -> object:
    if isinstance(value, tuple):
        return [_portable(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    return without_credentials(value) if isinstance(value, str) else msgspec.to_builtins(value)
