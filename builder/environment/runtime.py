"""Where a finished wheel is tried: a root with only Python and the wheel's Debian packages."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from builder.environment.venv import PinnedWheel, Venv
from builder.events import Emit, ignore
from builder.sandbox.guest_view import ENVIRONMENT, guest_view
from builder.sandbox.protocol import Mount, Sandbox
from builder.sandbox.session import open_sandbox
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.configure import VENV
from builder.targets.debian.apt import ESSENTIAL
from builder.targets.prepared import Preparer
from builder.targets.roots import Root, Roots

ACTIVATED = {"PATH": f"{VENV}/bin:{ENVIRONMENT['PATH']}", "VIRTUAL_ENV": VENV}
"""The variables under which a command finds the installed wheels and their scripts."""


@dataclass(frozen=True)
class RuntimeEnvironment:
    """Stands for a board. All of a package's code runs on the target's own Python here."""

    root: Root
    roots: Roots
    settings: Settings

    def install(self, wheels: Sequence[PinnedWheel], folder: Path) -> None:
        """Make a virtual environment in `folder`, to be mounted at VENV."""
        Venv(folder, self.root, self.roots, self.settings).install(wheels, ignore)

    @contextmanager
    def open_sandbox(
        self, mounts: Sequence[Mount], cancel: threading.Event | None, seconds: float | None = None
    ) -> Iterator[Sandbox]:
        limits = limits_for(self.settings, seconds=seconds)
        with self.roots.cache.scratch("guest") as folder:
            spec = guest_view(self.root.path, self.root.platform, folder, mounts=mounts)
            with open_sandbox(self.roots.engine, spec, limits, cancel=cancel) as sandbox:
                yield sandbox


def board_environment(
    preparer: Preparer, packages: Sequence[str], settings: Settings, emit: Emit
) -> RuntimeEnvironment:
    """Prepare a root for the user's own commands: it also has the tools that every Debian has."""
    root = preparer.runtime_root([ESSENTIAL, *packages], emit)
    return RuntimeEnvironment(root, preparer.roots, settings)
