"""Start, restart and stop the processes behind one command."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from types import FrameType

from builder.errors import BuilderError

log = logging.getLogger(__name__)

_TICK = 0.2
_TIME_TO_HAND_BACK = 20


class Stop:
    """Note what signals have asked of this process. It takes no lock, as a handler must not."""

    def __init__(self) -> None:
        self.requests = 0
        self.urgent = False

    @property
    def requested(self) -> bool:
        return self.requests > 0

    def on_signal(self, number: int, _: FrameType | None) -> None:
        self.requests += 1
        self.urgent |= number == signal.SIGUSR1


Task = Callable[[Stop], None]


def supervise(tasks: Sequence[Task], *, grace: float) -> int:
    """Run each task in a process of its own until all have ended, and return the exit status.

    After SIGTERM or SIGINT, tasks have `grace` seconds, or until a second signal, to finish.
    The caller must have no threads and no open connections: the processes are forked.
    """
    stop = Stop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, stop.on_signal)
    running = {_start(task, stop): task for task in tasks}
    status = 0
    while running and not stop.requested and not status:
        wait([process.sentinel for process in running], _TICK)
        for process in [process for process in running if process.exitcode is not None]:
            task, code = running.pop(process), process.exitcode or 0
            if code < 0:
                log.warning("A process was killed by signal %d; starting another.", -code)
                time.sleep(1)
                running[_start(task, stop)] = task
            status = max(status, code)
    if running and not status:
        log.info("Stopping. Builds have %g s to finish; signal again to hand them back now.", grace)
    _signal_and_wait(list(running), signal.SIGTERM, grace, lambda: stop.requests > 1)
    _signal_and_wait(list(running), signal.SIGUSR1, _TIME_TO_HAND_BACK)
    _signal_and_wait(list(running), signal.SIGKILL, _TIME_TO_HAND_BACK)
    return status


def _signal_and_wait(
    processes: Sequence[BaseProcess],
    number: int,
    seconds: float,
    impatient: Callable[[], bool] = lambda: False,
) -> None:
    for process in processes:
        if process.pid and process.is_alive():
            os.kill(process.pid, number)
    deadline = time.monotonic() + seconds
    while (alive := [process.sentinel for process in processes if process.is_alive()]) and (
        time.monotonic() < deadline and not impatient()
    ):
        wait(alive, _TICK)


def _start(task: Task, stop: Stop) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=_run, args=(task, stop))
    process.start()
    return process


def _run(task: Task, stop: Stop) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    status = 0
    try:
        task(stop)
    except BuilderError as error:
        log.error("%s %s", error.message, error.hint)
        status = error.exit_status
    except Exception:
        log.exception("A fault in builder itself.")
        status = 1
    sys.stderr.flush()
    # A normal exit would wait for DBOS's threads, which may be waiting for another worker.
    os._exit(status)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
