"""Runs commands on a board's kernel, which QEMU boots inside a sandbox.

The host and `guest/board/agent.py` exchange messages, each of a letter, a length and a body.

    to the guest                                from the guest
    r  run this command                         o  its output
    i  its input; an empty one is the end       a  the kernel is alive
    w  its terminal's new size                  s  its status, or else
                                                l  the limit that it has passed
"""

import fcntl
import marshal
import os
import select
import struct
import subprocess
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from builder.boards import Board
from builder.errors import BuildFailure, Cancelled, Cause
from builder.sandbox.emulation import host_platform
from builder.sandbox.guest_view import GUEST_SOURCES
from builder.sandbox.protocol import (
    GUEST_CODE,
    USER_ID,
    Command,
    Engine,
    Limits,
    Mount,
    OnOutput,
    SandboxSpec,
    Started,
)
from builder.sandbox.watch import Watch
from builder.util.files import disk_usage, require_room
from builder.util.memory import machine_memory
from builder.util.text import printable_lines
from builder.util.trees import make_folder, put_file

MOUNT_POINTS = ("/kernel", "/machine", "/system", GUEST_CODE, "/dev", "/proc")
"""The folders that the root with QEMU must have."""

_GREETING = "the-agent-is-ready"
_HEAD = struct.Struct(">cI")
_CHUNK = 1 << 16
_TICK = 0.1
_MARSHAL_VERSION = 4
_BOOT_SECONDS = 900
_SILENT_SECONDS = 120
_LARGEST_DISK = 2**40
_KERNELS_OWN = ("/dev", "/proc", "/sys")
_SERIAL = "0000000000000001"
_QEMU = {
    "armhf": ("qemu-system-arm", "-machine", "virt,highmem=off"),
    "arm64": ("qemu-system-aarch64", "-machine", "virt"),
}
_COMMAND_LINE = (
    *("console=ttyAMA0", "panic=-1", "quiet"),
    # These parts only cost time in a machine that has one user and no network.
    *("mitigations=off", "nokaslr", "init_on_alloc=0", "cryptomgr.notests", "lsm=capability"),
    *("audit=0", "thash_entries=2048", "uhash_entries=256"),
    "initcall_blacklist=jent_mod_init,btf_module_init,bpf_tcp_ca_kfunc_init,"
    "bpf_dummy_struct_ops_init,tracer_init_tracefs,trace_eval_init,init_kprobe_trace,"
    "param_sysfs_builtin_init,slab_sysfs_init,init_ima,init_evm,init_encrypted,"
    "ftrace_check_for_weak_functions,crypto_kdf108_init,load_system_certificate_list",
)


@dataclass(frozen=True)
class Kernel:
    """All that boots one board."""

    board: Board
    files: Path
    """Holds the kernel as `image`, and busybox and the modules in `initramfs`."""
    qemu_root: Path
    """A root for the host."""
    packages: tuple[str, ...]
    """The Debian packages of the kernel and of QEMU, as `NAME=VERSION`."""


@contextmanager
def boot(
    engine: Engine,
    kernel: Kernel,
    spec: SandboxSpec,
    limits: Limits,
    cancel: threading.Event | None = None,
) -> Iterator["VirtualMachine"]:
    """Boot a kernel with a copy of what a sandbox of `spec` would show. It has no network."""
    folder = make_folder(spec.scratch / "machine")
    outer = _sandbox_for_qemu(kernel, spec, limits, folder)
    argv = ["/bin/sh", f"{GUEST_CODE}/board/start.sh", *_hardware(kernel.board)]
    with engine.start(outer, argv, stdin=subprocess.PIPE, output=subprocess.PIPE) as started:
        machine = VirtualMachine(started, kernel.board, spec, folder, limits, cancel)
        machine.wait_until_ready()
        yield machine


def _hardware(board: Board) -> list[str]:
    # The host would refuse QEMU more memory than it has, although little of it is ever touched.
    memory = min(board.gibibytes << 30, machine_memory() * 7 // 8)
    return [
        *_QEMU[board.architecture],
        # One core: emulated cores that wait for each other multiply the time that a boot takes.
        *("-accel", "tcg", "-cpu", board.cpu, "-smp", "1", "-m", f"{memory >> 20}M"),
        *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none"),
    ]


def _sandbox_for_qemu(
    kernel: Kernel, guest: SandboxSpec, limits: Limits, folder: Path
) -> SandboxSpec:
    board, platform = kernel.board, guest.platform
    shown = [each for each in guest.mounts if not each.destination.startswith(_KERNELS_OWN)]
    modes = (f"{'rw' if each.writable else 'ro'} {each.destination}\n" for each in shown)
    put_file(folder, "own/mounts", "".join(modes))
    put_file(folder, "own/cpuinfo", _end_of_cpuinfo(board))
    copied = [Mount(guest.root, "/system")]
    copied += (Mount(each.source, f"/system{each.destination}") for each in shown)
    # The file is sparse. Its size only bounds what a guest can take between two looks at it.
    size = 2 * sum(disk_usage(each.source) for each in copied) + 2**30
    size += min(limits.disk * 11 // 10, _LARGEST_DISK)
    agent = (platform.python_path, "-ISB", f"{GUEST_CODE}/board/agent.py", _GREETING, str(USER_ID))
    put_file(folder, "own/arguments", " ".join([platform.hostname, *agent, "\n"]))
    variables = {
        "PATH": "/usr/bin:/usr/sbin",
        "DISK_SIZE": f"{size >> 20}M",
        "MODEL": board.model,
        "COMPATIBLE": " ".join(board.compatible),
        "REVISION": board.revision,
        "SERIAL": _SERIAL,
        "COMMAND_LINE": " ".join(_COMMAND_LINE),
    }
    own = [Mount(GUEST_SOURCES, GUEST_CODE), Mount(kernel.files, "/kernel")]
    mounts = [*own, Mount(folder, "/machine", writable=True), *copied]
    return SandboxSpec(kernel.qemu_root, host_platform(platform), mounts, variables, guest.scratch)


def _end_of_cpuinfo(board: Board) -> str:
    """Return the lines with which Raspberry Pi's kernels name a board."""
    hardware = "Hardware\t: BCM2835\n" if board.architecture == "armhf" else ""
    return (
        f"{hardware}Revision\t: {board.revision}\nSerial\t\t: {_SERIAL}\nModel\t\t: {board.model}\n"
    )


class VirtualMachine:
    """Runs one command. A limit, a panic or a hang raises BuildFailure."""

    def __init__(
        self,
        started: Started,
        board: Board,
        spec: SandboxSpec,
        folder: Path,
        limits: Limits,
        cancel: threading.Event | None,
    ) -> None:
        pipes = (started.process.stdin, started.process.stdout)
        self._requests, self._replies = (pipe.fileno() for pipe in pipes if pipe)
        os.set_blocking(self._requests, False)
        self._board = board
        self._environment = spec.environment
        self._folder = folder
        self._limits = limits
        self._cancel = cancel
        self._unsent = self._unread = b""
        self._silence = 0.0
        self._is_ready = False

    def wait_until_ready(self) -> None:
        while _GREETING.encode() not in self._unread:
            self._transfer()
        self._unread = self._unread.partition(_GREETING.encode())[2]
        self._is_ready = True

    def run(self, command: Command, on_output: OnOutput) -> int:
        """Run a command and end all that it began. Return its status, negative for a signal."""
        unfinished = b""

        def pass_on_lines(chunk: bytes) -> None:
            nonlocal unfinished
            text = unfinished + chunk
            end = len(text) if len(unfinished) > _CHUNK else text.rfind(b"\n") + 1
            unfinished = text[end:]
            if end:
                on_output(printable_lines(text[:end]))

        self._request(command, b"")
        self._send(b"i", b"")
        try:
            return self._follow(pass_on_lines)
        finally:
            if unfinished:
                on_output(printable_lines(unfinished))

    def attach(self, command: Command) -> int:
        """Run a command with the user's input and output. It gets a terminal of its own."""
        size, has_input = _terminal_size(), True

        def send_input() -> None:
            nonlocal size, has_input
            if size and size != (size := _terminal_size()):
                self._send(b"w", size)
            if has_input and not self._unsent and select.select([0], [], [], 0)[0]:
                self._send(b"i", data := os.read(0, _CHUNK))
                has_input = bool(data)

        def write(chunk: bytes) -> None:
            while chunk:
                chunk = chunk[os.write(1, chunk) :]

        with ExitStack() as stack:
            if size:
                term = {"TERM": os.environ.get("TERM", "xterm")}
                command = replace(command, environment={**command.environment, **term})
                stack.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSANOW)
            self._request(command, size)
            return self._follow(write, send_input, lambda: [0] * (has_input and not self._unsent))

    def _request(self, command: Command, terminal: bytes) -> None:
        request = {
            "argv": list(command.argv),
            "cwd": command.cwd,
            "environment": {**self._environment, **command.environment},
            "files": dict(command.files),
            "terminal": terminal,
            "memory": int(self._limits.memory),
            "processes": min(self._limits.processes, 2**15),
            "disk": int(self._limits.disk),
        }
        self._send(b"r", marshal.dumps(request, _MARSHAL_VERSION))

    def _send(self, kind: bytes, body: bytes) -> None:
        self._unsent += _HEAD.pack(kind, len(body)) + body

    def _follow(
        self,
        on_chunk: Callable[[bytes], None],
        each_turn: Callable[[], None] = lambda: None,
        wake_for: Callable[[], list[int]] = list,
    ) -> int:
        """Pass on a command's output until it ends, within the limits."""
        watch = Watch(self._limits, lambda: None, [])
        while True:
            watch.check(self._transfer(wake_for()))
            each_turn()
            for kind, body in self._messages():
                if kind == b"o":
                    watch.count_output(body)
                    on_chunk(body)
                elif kind == b"s" and len(body) < 5 and body.removeprefix(b"-").isdigit():
                    return int(body)
                elif kind == b"l":
                    raise self._over(watch, body)

    def _over(self, watch: Watch, limit: bytes) -> BuildFailure:
        if limit == b"memory" and self._limits.memory >= self._board.gibibytes << 30:
            message = (
                f"{self._limits.subject} needed more than the {self._board.gibibytes} GB of "
                f"memory that {self._board.name} has, and was stopped."
            )
            return BuildFailure(Cause.OUT_OF_MEMORY, message)
        others = {b"memory": watch.over_memory, b"processes": watch.over_processes}
        return others.get(limit, watch.over_disk)()

    def _messages(self) -> Iterator[tuple[bytes, bytes]]:
        while len(self._unread) >= _HEAD.size:
            kind, length = _HEAD.unpack_from(self._unread)
            if length > _CHUNK:
                raise self._failure("sent something that is no message")
            if len(self._unread) < (end := _HEAD.size + length):
                return
            body, self._unread = self._unread[_HEAD.size : end], self._unread[end:]
            yield kind, body

    def _transfer(self, wake_for: Sequence[int] = ()) -> float:
        """Send and receive what can be within a tick. Return the seconds that it took."""
        if self._cancel and self._cancel.is_set():
            raise Cancelled
        start, pipes = time.monotonic(), select.poll()
        for source in (self._replies, *wake_for):
            pipes.register(source, select.POLLIN)
        if self._unsent:
            pipes.register(self._requests, select.POLLOUT)
        ready = dict(pipes.poll(_TICK * 1000))
        if self._requests in ready:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._requests, self._unsent) :]
        elapsed = time.monotonic() - start
        require_room(self._folder)
        if self._replies not in ready:
            self._silence += min(elapsed, 1)  # A longer tick means that we were stopped ourselves.
            if self._silence > (most := _SILENT_SECONDS if self._is_ready else _BOOT_SECONDS):
                raise self._failure(f"hung: it did not answer for {most} s, and was stopped")
        elif chunk := os.read(self._replies, _CHUNK):
            self._unread += chunk
            self._silence = 0
        else:
            raise self._ending()
        return elapsed

    def _ending(self) -> BuildFailure:
        lines = self._last_lines("console")
        for at, line in enumerate(lines):
            if reason := line.partition("Kernel panic - not syncing: ")[2]:
                return self._failure(f"had a kernel panic: {reason:.200}", lines[: at + 1])
        return self._failure("ended, since QEMU failed or was killed")

    def _failure(self, what: str, lines: Sequence[str] = ()) -> BuildFailure:
        early = () if self._is_ready else printable_lines(self._unread)
        lines = lines or (*early, *self._last_lines("errors"), *self._last_lines("console"))
        when = "" if self._is_ready else "While booting, "
        return BuildFailure(
            Cause.HOST,
            f"{when}{'the' if when else 'The'} virtual {self._board.name} {what.rstrip('.!')}.",
            hint="Try again. Without --test-on, no kernel is booted.",
            lines=lines[-10:],
        )

    def _last_lines(self, name: str) -> tuple[str, ...]:
        """Read the end of a file that QEMU wrote."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(self._folder / name, flags), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _CHUNK))
            return printable_lines(file.read(_CHUNK))
        return ()


def _terminal_size() -> bytes:
    """Return the size of the user's terminal as the kernel packs it, or nothing without one."""
    return fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)) if os.isatty(0) else b""
