"""Starts the import's Python while the build runs, since that takes half a second under QEMU."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Self

from builder.environment.runtime import Installation, Piped, install
from builder.errors import Cancelled
from builder.events import Emit, Event, Installed
from builder.pipeline.context import BuildContext
from builder.sandbox.protocol import Command, Limits
from builder.util.files import atomic_write
from builder.util.trees import link_tree

_ARGUMENTS = ".arguments"
"""The file in the virtual environment for which the guest's `imports.py` waits."""
MOST_LINES = 5000


class Standby:
    """A command that waits in an empty virtual environment for its wheel and its arguments.

    It only saves time. Whatever keeps it from ending well, the caller runs the command anew.
    """

    def __init__(
        self, ctx: BuildContext, packages: Sequence[str], command: Command, limits: Limits
    ) -> None:
        """`packages` are the Debian packages that the wheel is expected to need."""
        self._ctx = ctx
        self._packages = packages
        self._command = command
        self._output = deque[str](maxlen=MOST_LINES)
        self._stop = threading.Event()
        self._piped = Piped(self._output.extend, limits, self._stop)
        self._pool, self._exits = ThreadPoolExecutor(1), ExitStack()
        self._work: tuple[Future[Installation], Future[int]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        self._exits.close()

    def watching(self, emit: Emit) -> Emit:
        """Return a subscriber that starts the command once build requirements are installed.

        Until then this process is busy, and a backend that needs none is too quick to gain.
        """

        def watch(event: Event) -> None:
            if isinstance(event, Installed) and not self._work and self._ctx.settings.job_count > 1:
                empty = self._pool.submit(self._install_nothing)
                status = self._pool.submit(lambda: empty.result().run(self._command, self._piped))
                self._work = empty, status
            emit(event)

        return watch

    def output_in(self, like: Installation, arguments: Sequence[str]) -> Sequence[str] | None:
        """Give it the files of an installation, and return its output if it then ends well."""
        if not self._work:
            return None
        empty, status = self._work
        if status.done() or empty.exception() or empty.result().root != like.root:
            return None
        link_tree(like.venv, venv := empty.result().venv)
        with atomic_write(venv / _ARGUMENTS) as file:
            file.write(" ".join(arguments).encode())
        while wait([status], timeout=0.1).not_done:
            if self._ctx.cancel and self._ctx.cancel.is_set():
                raise Cancelled
        return None if status.exception() or status.result() else self._output

    def _install_nothing(self) -> Installation:
        preparer = self._ctx.preparer
        root = preparer.runtime_root(self._packages)
        return self._exits.enter_context(install([], root, preparer.roots, self._ctx.settings))
