"""Runs something on the target: in a root that has only what a board would have."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from builder.boards import Board
from builder.environment.venv import PinnedWheel, Venv
from builder.events import Emit, ignore
from builder.sandbox.guest_view import ENVIRONMENT, guest_view
from builder.sandbox.plain import as_on_a_board
from builder.sandbox.protocol import Command, Limits, Mount, OnOutput, SandboxSpec
from builder.sandbox.session import open_sandbox
from builder.sandbox.terminal import attach
from builder.sandbox.virtual_machine import Kernel, boot
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.configure import HOST_TOOLS, VENV
from builder.targets.debian.apt import ESSENTIAL
from builder.targets.kernels import Kernels
from builder.targets.prepared import Preparer
from builder.targets.roots import Root, Roots

_ACTIVATED = {"PATH": f"{VENV}/bin:{ENVIRONMENT['PATH']}", "VIRTUAL_ENV": VENV}


@dataclass(frozen=True)
class Piped:
    """Runs a command within limits, and passes its output on."""

    on_output: OnOutput
    limits: Limits
    cancel: threading.Event | None = None


@dataclass(frozen=True)
class Installation:
    """Wheels in a virtual environment. All their code runs on the target's own Python."""

    root: Root
    roots: Roots
    venv: Path
    settings: Settings
    kernel: Kernel | None = None
    """What each run boots. Without one, commands run on the host's kernel."""

    def on(self, board: Board | None, kernels: Kernels, emit: Emit) -> Self:
        """Return the same installation on a board's kernel, if there is a `board`."""
        if not board:
            return self
        kernel = kernels.kernel(board, emit)
        root = replace(self.root, path=kernels.root_for(board, self.root, emit))
        return replace(self, root=root, kernel=kernel)

    def run(
        self,
        command: Command,
        piped: Piped | None,
        mounts: Sequence[Mount] = (),
        *,
        network: bool = False,
    ) -> int:
        """Run a command in a sandbox of its own, on the user's terminal unless it is `piped`.

        A booted kernel gets copies of the `mounts`, and never has a network.
        """
        engine, root = self.roots.engine, self.root
        # The agent only starts the command, so it need not wait for QEMU.
        agent = root.host_python if piped and not self.kernel else None
        if agent and root.tools:
            mounts = [*mounts, Mount(root.tools, HOST_TOOLS)]
        with self.roots.cache.scratch("guest") as folder:
            spec = guest_view(
                root.path,
                root.platform,
                folder,
                mounts=[Mount(self.venv, VENV), *mounts],
                environment=_ACTIVATED,
                network=network,
            )
            with as_on_a_board(spec) as spec:
                if self.kernel:
                    return self._boot(self.kernel, spec, command, piped)
                if not piped:
                    return run_on_terminal(self.roots, spec, command)
                limits, cancel = piped.limits, piped.cancel
                with open_sandbox(engine, spec, limits, cancel=cancel, python=agent) as sandbox:
                    return sandbox.run(command, piped.on_output)

    def _boot(
        self, kernel: Kernel, spec: SandboxSpec, command: Command, piped: Piped | None
    ) -> int:
        if piped:
            with boot(self.roots.engine, kernel, spec, piped.limits, piped.cancel) as machine:
                return machine.run(command, piped.on_output)
        limits = limits_for(self.settings, seconds=math.inf, subject="The shell")
        with boot(self.roots.engine, kernel, spec, limits) as machine:
            return machine.attach(command)


@contextmanager
def install(
    wheels: Sequence[PinnedWheel],
    root: Root,
    roots: Roots,
    settings: Settings,
    *,
    sees_system: bool = False,
) -> Iterator[Installation]:
    with roots.cache.scratch("venv") as folder:
        Venv(folder, root, roots, settings, sees_system=sees_system).install(wheels, ignore)
        yield Installation(root, roots, folder, settings)


def board_root(preparer: Preparer, packages: Sequence[str], emit: Emit) -> Root:
    """Prepare a root for the user's own commands: it also has the tools that every Debian has."""
    return preparer.runtime_root([ESSENTIAL, "ca-certificates", *packages], emit)


def shell_command(words: Sequence[str], folder: str, prompt: str) -> Command:
    """Return the user's command, or else a shell. A lone word is a line for bash, as in ssh."""
    argv = ["bash", "-c", *words] if len(words) == 1 else words or ["bash", "--norc"]
    # Not exec: as process 1, a command would ignore Ctrl-C and every other signal.
    script = 'cd "$0" && "$@"; exit' if words else 'cd "$0" && exec "$@"'
    return Command(["sh", "-c", script, folder, *argv], folder, {"PS1": f"{prompt}:\\w$ "})


def run_on_terminal(roots: Roots, spec: SandboxSpec, command: Command) -> int:
    spec = replace(spec, environment={**spec.environment, **command.environment})
    return attach(roots.engine, spec, command.argv)
