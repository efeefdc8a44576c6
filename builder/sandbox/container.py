"""What Podman and Docker share: the same root, mounts and isolation as under bubblewrap.

A root is never imported. The container starts from a skeleton of its top level, and each folder
that holds anything is mounted there, read-only.
"""

import csv
import io
import json
import os
import resource
import select
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox import processes, seccomp
from builder.sandbox.emulation import Emulator, missing_program, qemu_environment
from builder.sandbox.guest_view import GUEST_SOURCES
from builder.sandbox.protocol import GUEST_CODE, Mount, SandboxSpec, Started
from builder.util.text import printable_lines
from builder.util.trees import make_folder, put_file

_ISOLATION = (
    *("--cap-drop=all", "--ipc=private", "--cgroupns=private", "--workdir=/"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
    # The engine would keep a copy of all output, and fetch an image that it lacks.
    *("--rm", "--log-driver=none", "--pull=never"),
)
# An engine puts its own files here, unless something else is mounted.
ENGINE_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
_ENGINE_FOLDERS = ("run", "sys/fs/cgroup")
_HOST_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib64")
_PATIENCE = 60
# `read` returns when builder is gone. The client may not have made the container by then.
_REMOVE_AFTER_US = """
read -r line
for pause in 0 2 10; do sleep $pause; "$0" kill "$1"; "$0" rm --force "$1"; done
"""


@dataclass(frozen=True)
class Launch:
    """The part of one container's command that is the same for both engines."""

    skeleton: Path
    options: Sequence[str]
    variables: Mapping[str, str]


class ContainerEngine(ABC):
    name: str
    package: str
    """The Debian package that has the program."""
    isolated = True
    _emulator: Emulator | None

    def __init__(self) -> None:
        if not shutil.which(self.name):
            raise missing_program(self.name, self.package)

    @property
    def emulated(self) -> bool:
        return self._emulator is not None

    @abstractmethod
    def _run_command(self, spec: SandboxSpec, launch: Launch) -> list[str]:
        """Return the command, up to the guest's own arguments."""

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
        options = [f"--name={mark}", *_options(spec, mounts, folder), *["--tty"] * terminal]
        variables = {**spec.environment, **qemu_environment(spec.platform), processes.MARK: mark}
        launch = Launch(folder / "skeleton", options, dict(sorted(variables.items())))
        session = ["setsid", "--ctty"] if terminal else []
        with (
            self._removed_if_we_die(mark),
            subprocess.Popen(
                [*session, *self._run_command(spec, launch), *argv],
                stdin=stdin,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=not terminal,
                umask=0o022,
            ) as client,
        ):
            try:
                yield Started(client, _Supervisor(mark).pid)
            finally:
                self._end(client, mark)

    @contextmanager
    def _removed_if_we_die(self, mark: str) -> Iterator[None]:
        """A container is no child of ours, so the kernel would not end it when we are killed."""
        with subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AFTER_US, self.name, mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        ) as remover:
            try:
                yield
            finally:
                remover.kill()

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

    def _trial(self, platform: Platform, cache_dir: Path) -> Sequence[str] | None:
        """Run the host's own shell as a build would be run. Return the engine's complaint."""
        with Cache(cache_dir) as cache, cache.scratch("trial") as folder:
            spec = _trial_spec(platform, folder)
            argv = ["sh", "-c", "echo started; read -r line; exit 0"]
            with self.start(spec, argv, stdin=subprocess.PIPE, output=subprocess.PIPE) as started:
                output = _read_until(started.process, b"started\n")
                is_running = output.endswith(b"started\n")
                is_in_sight = started.top_pid() is not None
                with suppress(subprocess.TimeoutExpired):
                    started.process.communicate(timeout=_PATIENCE if is_running else 1)
        if is_running and not is_in_sight:
            raise BuildFailure(
                Cause.HOST,
                f"{self.name}'s containers run out of builder's sight, so no limit would hold.",
                hint="Use an engine that is not in a VM. If builder is in a container itself, "
                "start that with `--pid=host`.",
            )
        return None if started.process.returncode == 0 else printable_lines(output)[-5:]


def _trial_spec(platform: Platform, folder: Path) -> SandboxSpec:
    root = make_folder(folder / "root")
    make_folder(root / GUEST_CODE[1:])
    mounts = [Mount(GUEST_SOURCES, GUEST_CODE)]
    for host in (Path("/", top) for top in _HOST_PROGRAMS):
        if host.is_symlink():
            (root / host.name).symlink_to(host.readlink())
        elif host.is_dir():
            make_folder(root / host.name)
            mounts.append(Mount(host, str(host)))
    return SandboxSpec(root, platform, mounts, {"PATH": os.defpath}, folder)


def _read_until(client: "subprocess.Popen[bytes]", end: bytes) -> bytes:
    """Read a client's output until it ends so, is closed, or stalls."""
    output = b""
    while client.stdout and not output.endswith(end):
        ready = select.poll()
        ready.register(client.stdout, select.POLLIN)
        if not (ready.poll(_PATIENCE * 1000) and (chunk := os.read(client.stdout.fileno(), 4096))):
            break
        output += chunk
    return output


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
    files = (Mount(root / name[1:], name) for name in ENGINE_FILES)
    return mounts + [file for file in files if file.source.is_file()]


def _options(spec: SandboxSpec, mounts: Sequence[Mount], folder: Path) -> list[str]:
    options = [*_ISOLATION, "--interactive", f"--hostname={spec.platform.hostname}"]
    options.append("--network=host" if spec.network else "--network=none")
    options += _resource_limits()
    profile = put_file(folder, "seccomp.json", json.dumps(seccomp.profile()))
    options.append(f"--security-opt=seccomp={profile}")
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
