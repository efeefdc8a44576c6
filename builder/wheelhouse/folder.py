"""Keeps a wheel folder's `pylock.toml` and `pins.txt` true to the wheels beside them."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.records.lock import HEADER
from builder.util.files import sha256_of

LOCK, PINS = "pylock.toml", "pins.txt"


def place_for(folder: Path, name: str) -> Path:
    """Say where our lock or pins go. A file of that name that is not ours stays."""
    path = folder / name
    if path.exists() and not is_ours(path):
        return path.with_suffix(f".wheelhouse{path.suffix}")
    return path


def is_ours(path: Path) -> bool:
    return os.path.isfile(path) and path.read_bytes().startswith(HEADER.encode())


@contextmanager
def no_stale_lock(folder: Path, *, renewing: bool, inputs: Collection[Path]) -> Iterator[None]:
    """Rename the folder's lock and pins to `*.old` once they may be out of date.

    A run that is `renewing` them does so first, since it may be killed, unless they are among
    its `inputs`. Any run does so if it has changed a wheel that they name.
    """
    files = [place_for(folder, name) for name in (LOCK, PINS)]
    if renewing and {*map(os.path.realpath, files)}.isdisjoint(map(os.path.realpath, inputs)):
        _set_aside(files)
    try:
        yield
    finally:
        if not _agree(list(filter(is_ours, files)), folder):
            _set_aside(files)
    for path in filter(is_ours, files):
        if is_ours(_old(path)):
            _old(path).unlink()


def _agree(files: Collection[Path], folder: Path) -> bool:
    """Say whether each wheel that our lock and pins name is in the folder, with its hash."""
    named: set[str] = set()
    for path in files:
        text = path.read_text("utf-8", "replace")
        named.update(re.findall(r"--hash=sha256:(\w+)", text))
        try:
            packages = tomllib.loads(text)["packages"] if path.suffix == ".toml" else ()
            named.update(package["wheels"][0]["hashes"]["sha256"] for package in packages)
        except (ValueError, LookupError, TypeError):
            return False
    return not named or named <= {sha256_of(p) for p in folder.glob("*.whl") if p.is_file()}


def _set_aside(files: Collection[Path]) -> None:
    for path in filter(is_ours, files):
        with suppress(OSError):  # The run will fail to write there too, and say so.
            path.replace(_old(path))


def _old(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")
