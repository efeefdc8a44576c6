"""What Podman and Docker share: the same root, mounts and isolation as under bubblewrap.

A root is never imported. The container starts from a skeleton of its top level, and each folder
that holds anything is mounted there, read-only.
"""

import csv
import io
import os
import resource
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox import processes
from builder.sandbox.emulation import emulator_for, missing_program, qemu_environment
from builder.sandbox.protocol import Mount, SandboxSpec, Started
from builder.sandbox.session import run_tool
from builder.util.text import printable_lines
from builder.util.trees import make_folder

_ISOLATION = (
    *("--read-only", "--cap-drop=all", "--ipc=private", "--workdir=/"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
    # The engine would keep a copy of all output, and fetch an image that it lacks.
    *("--rm", "--log-driver=none", "--pull=never"),
)
# An engine puts its own files here, unless something else is mounted.
_ENGINE_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
_ENGINE_FOLDERS = ("run", "sys/fs/cgroup")
_HOST_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib64")
_PATIENCE = 60


class ContainerEngine(ABC):
    name: str
    package: str
    """The Debian package that has the program."""
    isolated = True

    def __init__(self, platform: Platform) -> None:
        if not shutil.which(self.name):
            raise missing_program(self.name, self.package)
        self._emulator = emulator_for(platform)
        self.emulated = self._emulator is not None

    @abstractmethod
    def _run_command(self, spec: SandboxSpec, skeleton: Path, options: list[str]) -> list[str]:
        """The command, with `options`, up to the guest's own arguments."""

    def _own_mounts(self, spec: SandboxSpec, folder: Path) -> list[Mount]:
        return []

    def describe_emulator(self) -> str | None:
        return self._emulator.describe() if self._emulator else None

    @contextmanager
    def start(
        self,
        spec: SandboxSpec,
        argv: Sequence[str],
        *,
        stdin: int | None,
        output: int | None,
        terminal: bool = False,
    ) -> Iterator[Started]:
        mark = processes.new_mark()
        folder = make_folder(spec.scratch.resolve() / mark)
        mounts = _lay_out(spec.root, folder)
        mounts += [*self._own_mounts(spec, folder), *spec.mounts]
        options = [f"--name={mark}", *_options(spec, mounts, mark), *["--tty"] * terminal]
        session = ["setsid", "--ctty"] if terminal else []
        with subprocess.Popen(
            [*session, *self._run_command(spec, folder / "skeleton", options), *argv],
            stdin=stdin,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=not terminal,
            umask=0o022,
        ) as client:
            try:
                yield Started(client, _Supervisor(mark).pid)
            finally:
                self._end(client, mark)

    def _end(self, client: "subprocess.Popen[bytes]", mark: str) -> None:
        # Ending process 1 ends its namespace. The client exits once the container is removed.
        deadline = time.monotonic() + 10
        while client.poll() is None and time.monotonic() < deadline:
            processes.kill_marked(mark)
            _discard_output(client)
            with suppress(subprocess.TimeoutExpired):
                client.wait(0.05)
        if client.returncode is None or client.returncode < 0:
            client.kill()
            processes.kill_marked(mark)
            self._ask("rm", "--force", mark)

    def _ask(self, *arguments: str, data: bytes = b"") -> tuple[int, Sequence[str]]:
        """The status and output of one of the engine's short commands."""
        try:
            result = subprocess.run(
                [self.name, *arguments],
                input=data,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_PATIENCE,
            )
        except subprocess.TimeoutExpired:
            message = f"`{self.name} {arguments[0]}` did not answer in {_PATIENCE} s."
            raise BuildFailure(Cause.HOST, message, hint="Try another --engine.") from None
        return result.returncode, printable_lines(result.stdout)

    def _trial(self, platform: Platform) -> list[str] | None:
        """What the engine says if it cannot run the host's own `true` as it would a build."""
        with tempfile.TemporaryDirectory(prefix="builder-") as name:
            root, mounts = make_folder(Path(name, "root")), []
            for host in (Path("/", top) for top in _HOST_PROGRAMS):
                if host.is_symlink():
                    (root / host.name).symlink_to(host.readlink())
                elif host.is_dir():
                    make_folder(root / host.name)
                    mounts.append(Mount(host, str(host)))
            spec = SandboxSpec(root, platform, mounts, {"PATH": os.defpath}, Path(name))
            status, lines = run_tool(self, spec, ["true"], seconds=_PATIENCE)
        return lines[-5:] if status else None


class _Supervisor:
    """The engine's process whose child is process 1. It is there only once the container is."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._pid: int | None = None

    def pid(self) -> int | None:
        if self._pid is None:
            inside = {process.pid: process.parent for process in processes.marked(self._mark)}
            self._pid = next((up for pid, up in inside.items() if processes.is_init(pid)), None)
        return self._pid


def _lay_out(root: Path, folder: Path) -> list[Mount]:
    """Make `folder / "skeleton"`, and list the mounts that turn it into `root`."""
    skeleton, empty = make_folder(folder / "skeleton"), make_folder(folder / "empty")
    mounts = [Mount(empty, f"/{name}") for name in _ENGINE_FOLDERS]
    for entry in sorted(root.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            make_folder(skeleton / entry.name)
            if any(entry.iterdir()):
                mounts.append(Mount(entry, f"/{entry.name}"))
        else:
            shutil.copy2(entry, skeleton, follow_symlinks=False)
    for name in ("dev", "etc", "proc", "run", "sys"):
        make_folder(skeleton / name)
    files = (Mount(root / name[1:], name) for name in _ENGINE_FILES)
    return mounts + [file for file in files if file.source.is_file()]


def _options(spec: SandboxSpec, mounts: Sequence[Mount], mark: str) -> list[str]:
    options = [*_ISOLATION, "--interactive", f"--hostname={spec.platform.hostname}"]
    options.append("--network=host" if spec.network else "--network=none")
    options += _resource_limits()
    variables = {**spec.environment, **qemu_environment(spec.platform), processes.MARK: mark}
    options += (f"--env={name}={value}" for name, value in sorted(variables.items()))
    latest = {mount.destination: mount for mount in mounts}
    return options + [f"--mount={_mount_fields(mount)}" for mount in latest.values()]


def _resource_limits() -> list[str]:
    """An engine's defaults may be above what this machine lets it set."""
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    _, tasks = resource.getrlimit(resource.RLIMIT_NPROC)
    # Podman lowers its own limit to the number of process ids, and cannot raise it again.
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    tasks = pids if tasks == resource.RLIM_INFINITY else min(tasks, pids)
    return [f"--ulimit=nofile={files}:{files}", f"--ulimit=nproc={tasks}:{tasks}"]


def _mount_fields(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source.resolve()}", f"target={mount.destination}"]
    return comma_separated(fields if mount.writable else [*fields, "readonly"])


def comma_separated(fields: Sequence[str]) -> str:
    """The engines read such values as CSV, and a path may hold commas and quotes."""
    csv.writer(line := io.StringIO()).writerow(fields)
    return line.getvalue().removesuffix("\r\n")


def _discard_output(client: "subprocess.Popen[bytes]") -> None:
    """A client does not exit while it has output that nobody reads."""
    if client.stdout and not client.stdout.closed:
        os.set_blocking(client.stdout.fileno(), False)
        with suppress(BlockingIOError):
            for _ in range(256):
                os.read(client.stdout.fileno(), 1 << 16)
