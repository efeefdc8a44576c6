"""Process 1 of a board's kernel: runs the host's command as the user, within its limits.

Both ways, a message is a letter, four bytes of length, and a body. `virtual_machine.py` lists them.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import select
import sys
import termios
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal  # The other imports enum, which is slow under QEMU.

GREETING, USER_ID = sys.argv[1].encode(), int(sys.argv[2])
GROUP = "/sys/fs/cgroup/command"
CHUNK = 1 << 16
PAUSE = 0.5
"""The seconds between two looks at the limits, each of which tells the host that we are alive."""


class Host:
    def __init__(self) -> None:
        while not (ports := [name for name in os.listdir("/dev") if name.startswith("vport")]):
            time.sleep(0.01)
        self.port = os.open(f"/dev/{ports[0]}", os.O_RDWR)
        self.write(GREETING)

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self.write(kind + len(body).to_bytes(4, "big") + body)

    def receive(self) -> tuple[bytes, bytes]:
        head = self.read(5)
        return head[:1], self.read(int.from_bytes(head[1:], "big"))

    def write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self.port, data) :]

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += os.read(self.port, size - len(data))
        return data


class Command:
    """A running command, in a control group of its own."""

    def __init__(self, request: dict[str, Any]) -> None:
        os.mkdir(GROUP)
        put(f"{GROUP}/memory.max", request["memory"])
        put(f"{GROUP}/pids.max", request["processes"])
        self.least_free = free_space() - request["disk"]
        self.is_on_terminal = bool(request["terminal"])
        self.unread = b""
        """Input that it has yet to take."""
        self.has_more_input = True
        if self.is_on_terminal:
            self.output, stdin = os.openpty()
            self.input, stdout = os.dup(self.output), os.dup(stdin)
            self.resize(request["terminal"])
        else:
            (stdin, self.input), (self.output, stdout) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            execute(request, stdin, stdout)
        os.close(stdin)
        self.stdout = stdout  # Held open, so that reading never fails.
        os.set_blocking(self.input, False)
        os.set_blocking(self.output, False)

    def resize(self, size: bytes) -> None:
        fcntl.ioctl(self.output, termios.TIOCSWINSZ, size)

    def feed(self) -> None:
        try:
            if self.unread:
                self.unread = self.unread[os.write(self.input, self.unread) :]
        except BlockingIOError:
            return
        except OSError:
            self.unread = b""
        if not (self.unread or self.has_more_input):
            os.dup2(self.stdout, self.input, inheritable=False)  # Closes it, and keeps the number.

    def read(self) -> bytes:
        try:
            return os.read(self.output, CHUNK)
        except OSError:
            return b""

    def status(self) -> int | None:
        """Collect the processes that have ended, and return the status if this one has."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self.pid:
                return os.waitstatus_to_exitcode(ended[1])
        return None

    def passed_limit(self) -> bytes:
        if counter("memory.events", "oom_kill"):
            return b"memory"
        if counter("pids.events", "max"):
            return b"processes"
        return b"disk" if free_space() < self.least_free else b""

    def end(self) -> None:
        put(f"{GROUP}/cgroup.kill", 1)


def execute(request: dict[str, Any], stdin: int, stdout: int) -> NoReturn:
    try:
        os.setsid()
        for number, descriptor in enumerate((stdin, stdout, stdout)):
            os.dup2(descriptor, number)
            os.fchown(number, USER_ID, USER_ID)  # So that /dev/stdout can be opened.
        if request["terminal"]:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        put(f"{GROUP}/cgroup.procs", 0)
        os.setgid(USER_ID)
        os.setuid(USER_ID)
        os.chdir(request["cwd"])
        for path, text in request["files"].items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            put(path, text)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(request["argv"][0], request["argv"], request["environment"])
    except Exception as error:
        print(f"Cannot run {request['argv'][0]}: {type(error).__name__}: {error}", flush=True)
    finally:
        os._exit(1)


def run(host: Host, request: dict[str, Any]) -> None:
    command = Command(request)
    ending = os.pidfd_open(command.pid)
    next_look = 0.0
    while (status := command.status()) is None:
        sources = [command.output, ending, *[host.port] * (len(command.unread) < CHUNK)]
        ready = select.select(sources, [command.input] * bool(command.unread), [], PAUSE)[0]
        if host.port in ready:
            kind, body = host.receive()
            if kind == b"w":
                command.resize(body)
            else:
                command.unread += body
                command.has_more_input = bool(body)
        command.feed()
        if output := command.read():
            host.send(b"o", output)
        if time.monotonic() >= next_look:
            if command.passed_limit():
                break
            host.send(b"a")
            next_look = time.monotonic() + PAUSE
    limit = command.passed_limit()
    command.end()
    while output := command.read():
        host.send(b"o", output)
    host.send(b"l" if limit else b"s", limit or str(status).encode())


def put(path: str, value: object) -> None:
    with open(path, "wb") as file:
        file.write(str(value).encode())


def counter(file: str, name: str) -> int:
    with open(f"{GROUP}/{file}", "rb") as lines:
        return int(dict(map(bytes.split, lines))[name.encode()])


def free_space() -> int:
    disk = os.statvfs("/")
    return disk.f_bfree * disk.f_frsize


def main() -> None:
    os.umask(0o022)
    put("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu")
    host = Host()
    run(host, marshal.loads(host.receive()[1]))
    while True:  # If process 1 ended, the kernel would panic.
        signal.pause()


if __name__ == "__main__":
    main()
