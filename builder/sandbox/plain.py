"""What a test's sandbox has in common with a board, and a build's sandbox does not."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from builder.sandbox.protocol import Mount, SandboxSpec


@contextmanager
def as_on_a_board(spec: SandboxSpec) -> Iterator[SandboxSpec]:
    """Give a sandbox a system log, and let Python choose its own hash seed."""
    variables = {k: v for k, v in spec.environment.items() if k != "PYTHONHASHSEED"}
    with _system_log(spec.scratch) as log:
        yield replace(spec, mounts=[*spec.mounts, Mount(log, "/dev/log")], environment=variables)


@contextmanager
def _system_log(folder: Path) -> Iterator[Path]:
    """Make a socket that drops every message. Senders would block if nobody read it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        # A socket's address holds only 107 bytes, and the cache's path may be longer.
        descriptor = os.open(folder, os.O_PATH)
        try:
            log.bind(f"/proc/self/fd/{descriptor}/log")
        finally:
            os.close(descriptor)
        closing = threading.Event()

        def drop_messages() -> None:
            while not closing.is_set():
                log.recv(1)

        reader = threading.Thread(target=drop_messages, daemon=True)
        reader.start()
        try:
            yield folder / "log"
        finally:
            closing.set()
            log.shutdown(socket.SHUT_RD)
            reader.join()
