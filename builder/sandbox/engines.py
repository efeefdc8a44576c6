"""The choice of an engine."""

from pathlib import Path

from builder.errors import BuildFailure
from builder.events import Emit, Noted, ignore
from builder.platforms import Platform
from builder.sandbox.bubblewrap import Bubblewrap
from builder.sandbox.docker import Docker
from builder.sandbox.emulation import Emulator
from builder.sandbox.in_place import InPlace
from builder.sandbox.podman import Podman
from builder.sandbox.protocol import Engine
from builder.settings import Settings

AUTOMATIC = ("bwrap", "podman", "docker")
"""In order of preference. `none` has no isolation, and so must be asked for."""


def open_engine(
    name: str, platform: Platform, cache_dir: Path, own_qemu: Emulator | None = None
) -> Engine:
    """Return this engine. Raise BuildFailure, with the way out, if it cannot work here."""
    match name:
        case "bwrap":
            return Bubblewrap(platform, own_qemu)
        case "podman":
            return Podman(platform, cache_dir, own_qemu)
        case "docker":
            return Docker(platform, cache_dir)
        case "none":
            return InPlace(platform)
    raise ValueError(f"no engine is called {name!r}")


def choose_engine(
    settings: Settings, platform: Platform, emit: Emit = ignore, own_qemu: Emulator | None = None
) -> Engine:
    """Return the engine that the settings name, else the first that works.

    One that registers its own binfmt handler takes `own_qemu` in place of the host's.
    """
    failures: list[BuildFailure] = []
    for name in [settings.engine] if settings.engine else AUTOMATIC:
        try:
            engine = open_engine(name, platform, settings.cache_dir, own_qemu)
        except BuildFailure as failure:
            failures.append(failure)
            continue
        for reason in failures[:1]:
            emit(Noted(f"Using {name}, since {AUTOMATIC[0]} fails. {reason.message} {reason.hint}"))
        return engine
    raise failures[0]
