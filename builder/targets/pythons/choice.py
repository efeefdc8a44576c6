"""`--python`: turns a version or an archive into targets that have that Python."""

import json
import re
from contextlib import suppress
from itertools import product
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
import tomli_w
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.errors import BuilderError, BuildFailure, Cause, UsageError
from builder.index.fetcher import Fetcher
from builder.index.urls import is_local, path_of
from builder.machines import host_machine
from builder.platforms import Platform, PythonArchive
from builder.sandbox.emulation import host_platform
from builder.settings import Settings
from builder.targets.definition import Target, all_targets, load_target
from builder.targets.pythons import standalone
from builder.targets.pythons.archive import unpacked
from builder.util.text import without_credentials
from builder.util.trees import put_file
from builder.wheels.elf import read_elf

_VERSION = re.compile(r"3\.\d{1,3}(\.\d{1,3})?t?")
# With these, a build could find the headers of Debian's Python.
_INSTEAD = {"python3-dev": "python3", "python-is-python3": "python3"}
_OLDEST = Version("3.9")


def with_python(settings: Settings) -> Settings:
    """Return settings with a target for each pair of a named target and a `settings.python`."""
    if not settings.python:
        return settings
    # Programs that call builder may give one as a string.
    pythons = [settings.python] if isinstance(settings.python, str) else settings.python
    if settings.target_is_named:
        pairs = list(product(settings.target, pythons))
    else:
        pairs = [(_likeliest(wanted, settings.target[0]), wanted) for wanted in pythons]
    chosen = (
        name if _has(load_target(name), wanted) else _derive(name, wanted, settings)
        for name, wanted in dict.fromkeys(pairs)
    )
    return settings.replace(target=tuple(dict.fromkeys(chosen)), python=())


def _likeliest(wanted: str, default: str) -> str:
    """Name a target for the default one's machine that has this Python, or else the default."""
    machine = load_target(default).platform.machine
    fitting = (t for t in all_targets() if t.platform.machine == machine and _has(t, wanted))
    return next((target.name for target in fitting), default)


def _has(target: Target, wanted: str) -> bool:
    platform = target.platform
    flags = platform.python_build.removeprefix(platform.python_series)
    return wanted in (platform.python_build, platform.python + flags)


def _derive(name: str, wanted: str, settings: Settings) -> str:
    """Write the file of a target like `name` with another Python, and return its path."""
    base = load_target(name)
    with Cache(settings.cache_dir) as cache, Fetcher(settings, cache) as fetcher:
        is_version = _VERSION.fullmatch(wanted)
        place = (
            standalone.archive_url(wanted, base.platform, fetcher, settings)
            if is_version
            else wanted
        )
        platform = _platform_from(place, base.platform, cache, fetcher, settings)
        target = msgspec.structs.replace(
            base,
            name=f"{base.name}-{platform.python_abi}",
            description=f"{base.name} with Python {platform.python_build}",
            platform=platform,
            twin_archive=_twin(wanted, platform, cache, fetcher, settings) if is_version else None,
            packages=tuple(dict.fromkeys(_INSTEAD.get(each, each) for each in base.packages)),
        )
        if is_version and not _has(target, wanted):
            assert platform.python_archive
            raise _unfit(
                platform.python_archive, f"It is Python {platform.python}, and not {wanted}."
            )
        text, filename = tomli_w.dumps(_as_table(target)), f"{target.name}.toml"

        def make(folder: Path) -> None:
            put_file(folder, filename, text)

        return str(cache.tree("pythons", digest(text), make) / filename)


def _platform_from(
    place: str, base: Platform, cache: Cache, fetcher: Fetcher, settings: Settings
) -> Platform:
    file, archive = _fetch(place, fetcher)
    try:
        tree = unpacked(file, archive.filename, cache, settings)
    except BuildFailure as failure:
        if failure.cause is not Cause.BAD_SDIST:
            raise
        raise _unfit(archive, failure.message) from None
    return _platform_with(tree, archive, base)


def _twin(
    version: str, platform: Platform, cache: Cache, fetcher: Fetcher, settings: Settings
) -> PythonArchive | None:
    """Return the same release for the host, if that can be had. None is made for i386."""
    if platform.twin != host_machine():
        return None
    host = host_platform(platform)
    with suppress(BuilderError):
        place = standalone.archive_url(version, host, fetcher, settings)
        twin = _platform_from(place, host, cache, fetcher, settings)
        if (twin.python, twin.python_build) == (platform.python, platform.python_build):
            return twin.python_archive
    return None


def _fetch(place: str, fetcher: Fetcher) -> tuple[Path, PythonArchive]:
    """Put the archive at a path or a URL in the cache. Either may end in `#sha256=HASH`."""
    place, has_hash, sha256 = place.partition("#sha256=")
    if has_hash and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise UsageError("The hash after #sha256= in --python must have 64 hexadecimal digits.")
    url = place if "://" in place else Path(place).expanduser().absolute().as_uri()
    if is_local(url) and not path_of(url).is_file():
        hint = "Give a version such as 3.13 or 3.14t, or the path or URL of an archive."
        raise UsageError(f"--python {place} is neither a version nor a file.", hint=hint)
    file = fetcher.download(url, sha256=sha256 or None)
    filename = Path(unquote(urlsplit(url).path)).name.lstrip(".") or "python.tar.gz"
    kept = None if is_local(url) else without_credentials(url).partition("#")[0]
    return file, PythonArchive(filename=filename, sha256=file.name, url=kept)


def _platform_with(tree: Path, archive: PythonArchive, base: Platform) -> Platform:
    """Read which Python an unpacked archive has, and check that the target can run it."""
    headers = sorted(tree.glob("include/python3.*/patchlevel.h"))
    found = headers and re.search(rb'PY_VERSION\s+"(3\.\d+\.\d+)', headers[-1].read_bytes())
    if not found:
        raise _unfit(archive, "It has no python/include/python3.X/patchlevel.h.")
    archive = msgspec.structs.replace(archive, free_threaded=headers[-1].parent.name[-1] == "t")
    platform = msgspec.structs.replace(base, python=found[1].decode(), python_archive=archive)
    if Version(platform.python) < _OLDEST:
        raise _unfit(archive, f"It is Python {platform.python}, and {_OLDEST} is the oldest.")
    name = f"python{platform.python_build}"
    if not ((tree / "bin" / name).is_file() and (tree / "lib" / name / "os.py").is_file()):
        raise _unfit(archive, f"It lacks python/bin/{name} or python/lib/{name}.")
    with (tree / "bin" / name).open("rb") as file:
        elf = read_elf(file)
    if not elf or elf.machine != base.hardware.family:
        machine = elf.machine if elf else "another system"
        raise _unfit(archive, f"It is for {machine}, and the target is {base.machine}.")
    if elf.glibc and Version("{}.{}".format(*elf.glibc)) > Version(base.glibc):
        raise _unfit(archive, f"It needs a newer glibc than the target's {base.glibc}.")
    return platform


def _unfit(archive: PythonArchive, reason: str) -> UsageError:
    hint = "--python takes a relocatable CPython for the target, in a python/ folder."
    return UsageError(f"{archive.filename} cannot be used. {reason}", hint=hint)


def _as_table(target: Target) -> dict[str, object]:
    """Return the target as TOML has it, which has no null."""

    def without_nulls(table: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in table.items() if value is not None}

    return dict(json.loads(msgspec.json.encode(target), object_hook=without_nulls))
