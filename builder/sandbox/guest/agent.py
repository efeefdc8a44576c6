"""Process 1 of a sandbox: reads a request, runs its command, and reports the status.

Requests are marshalled. Under QEMU, importing json, signal and contextlib would double its start.
"""

from __future__ import annotations

import marshal
import os
import resource
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal

MARKER, CORES, PROCESSES, *VARIABLES = sys.argv[1:]
ALONE = os.getpid() == 1
"""Whether every other process that we can signal is one of ours."""
STACK = 8 << 20


def report(status: int) -> None:
    os.write(1, f"{MARKER}{status}\n".encode())


def run(request: dict[str, Any]) -> int:
    child = os.fork()
    if child == 0:
        execute(request)
    signal.signal(signal.SIGALRM, lambda *_: exit_if_orphaned(child))
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    ended = None
    while ended != child:
        ended, status = os.wait()
    signal.setitimer(signal.ITIMER_REAL, 0)
    end_all_of(child)
    return os.waitstatus_to_exitcode(status)


def execute(request: dict[str, Any]) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(request["cwd"])
        os.environ.update(request["environment"])
        for path, text in request["files"].items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8", newline="") as file:
                file.write(text)
        for number in (signal.SIGALRM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(request["argv"][0], request["argv"])
    except Exception as error:
        print(f"Cannot run {request['argv'][0]}: {type(error).__name__}: {error}", flush=True)
    finally:
        os._exit(1)


def end_all_of(child: int) -> None:
    """Kill what a command has left, and wait until it is gone."""
    try:
        os.kill(-1 if ALONE else -child, signal.SIGKILL)
        while ALONE:  # Every orphan becomes a child of process 1.
            os.wait()
        for _ in range(100):  # Bounded, since nobody may ever collect an orphan.
            time.sleep(0.01)
            os.kill(-child, 0)
    except OSError:
        return


def exit_if_orphaned(child: int) -> None:
    hang_up = select.poll()
    hang_up.register(0, select.POLLRDHUP)
    if hang_up.poll(0):
        end_all_of(child)
        os._exit(1)


def lower_limit(kind: int, value: int) -> None:
    _, hard = resource.getrlimit(kind)
    if hard == resource.RLIM_INFINITY or value <= hard:
        resource.setrlimit(kind, (value, value))


def fix_stack_size() -> None:
    """Set the usual stack limit, by which the kernel also places a program's other memory."""
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if hard == resource.RLIM_INFINITY or hard >= STACK:
        resource.setrlimit(resource.RLIMIT_STACK, (STACK, hard))


def keep_variables(names: list[str]) -> None:
    """Keep only these variables, in this order: each engine adds some of its own."""
    kept = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.clear()
    os.environ.update(kept)


def has_own_users() -> bool:
    """Say whether this is a user namespace, outside which a limit counts other processes too."""
    with open("/proc/self/uid_map") as ranges:
        return ranges.read().split() != ["0", "0", str(2**32 - 1)]


def main() -> None:
    os.umask(0o022)
    os.dup2(1, 2)
    lower_limit(resource.RLIMIT_CORE, 0)
    lower_limit(resource.RLIMIT_NOFILE, 8192)
    fix_stack_size()
    if ALONE:
        keep_variables(VARIABLES)
        if has_own_users():
            lower_limit(resource.RLIMIT_NPROC, int(PROCESSES))
    if int(CORES):
        # At random, so that sandboxes do not all crowd onto the same ones.
        cores = sorted(os.sched_getaffinity(0), key=lambda _: os.urandom(4))
        os.sched_setaffinity(0, cores[: int(CORES)])
    report(0)
    with open(0, "rb") as requests:
        while requests.peek():
            report(run(marshal.load(requests)))


if __name__ == "__main__":
    main()
