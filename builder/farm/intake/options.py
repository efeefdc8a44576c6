"""Store the build settings that were given as flags with a job, and apply them on a worker."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from builder.errors import UsageError
from builder.settings import Settings
from builder.util.text import without_credentials
from builder.util.userfiles import convert

PLACES = ("index_url", "extra_index_url", "find_links", "package_index")
"""The settings whose URLs work without their passwords, given a worker's netrc or settings."""

_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s]*@")


def capture(settings: Settings, names: Iterable[str]) -> dict[str, object]:
    """Encode these fields as JSON, with absolute paths. No password in a URL is kept."""
    links = [link if "://" in link else os.path.abspath(link) for link in settings.find_links]
    settings = settings.replace(find_links=tuple(links))
    encoded = {name: _portable(name, getattr(settings, name)) for name in names}
    for name, value in encoded.items():
        # Such a value is an input of the build, which would be another with a part left out.
        if name not in PLACES and _PASSWORD_IN_URL.search(str(value)):
            raise UsageError(
                f"--{name.replace('_', '-')} holds a password in a URL, and the farm stores none.",
                hint=f"Give it to the workers, in their settings or as BUILDER_{name.upper()}.",
            )
    return encoded


def apply(settings: Settings, options: Mapping[str, object]) -> Settings:
    """Override a worker's settings with a job's."""
    # Where the worker has the same index with a password, its own spelling stands.
    changed = {
        name.replace("_", "-"): value
        for name, value in options.items()
        if value != _portable(name, getattr(settings, name, None))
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


def _portable(name: str, value: object) -> object:
    if isinstance(value, tuple):
        return [_portable(name, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if isinstance(value, str) and name in PLACES:
        return without_credentials(value)
    return msgspec.to_builtins(value)
