import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from builder.cache.build_locks import BuildLocks
from builder.cache.store import Cache
from builder.errors import Cancelled


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path) as opened:
        yield opened


def give_up():
    raise TimeoutError


def test_a_turn_is_waited_for_and_leaves_no_file(cache):
    with BuildLocks(cache).take("a", give_up), pytest.raises(TimeoutError):
        BuildLocks(cache).take("a", give_up).__enter__()
    with BuildLocks(cache).take("a", give_up):
        pass
    assert not list(cache.folder.glob("locks/a*"))


SUSPENDED_HOLDER = """
import os, signal, sys
from builder.cache.store import Cache
from builder.cache.build_locks import BuildLocks
with Cache(sys.argv[1]) as cache, BuildLocks(cache).take("a", print), cache.lock("target"):
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def suspended(cache):
    with subprocess.Popen([sys.executable, "-c", SUSPENDED_HOLDER, cache.folder]) as holder:
        try:
            assert os.WIFSTOPPED(os.waitpid(holder.pid, os.WUNTRACED)[1])
            yield holder
        finally:
            holder.kill()


def test_a_suspended_holder_is_not_waited_for(cache, suspended):
    assert list(cache.folder.glob("locks/a*"))
    with BuildLocks(cache).take("a", give_up):
        assert suspended.poll() is None


def test_a_wait_that_cannot_be_skipped_names_the_process_and_can_be_cancelled(
    cache, suspended, caplog
):
    cancel = threading.Event()
    caplog.handler.addFilter(lambda record: cancel.set() or True)
    with Cache(cache.folder, cancel) as waiter, pytest.raises(Cancelled), waiter.lock("target"):
        pass
    assert f"Waiting for process {suspended.pid}, which is suspended" in caplog.text


@pytest.mark.parametrize("size", [1, 2, 3])
def test_waiters_in_a_ring_go_on(cache, size):
    all_hold_one = threading.Barrier(size)

    def take_two(number):
        turns, patience = BuildLocks(cache), iter(range(600))
        with turns.take(str(number), give_up):
            all_hold_one.wait()
            with turns.take(str((number + 1) % size), lambda: next(patience)):
                return number

    with ThreadPoolExecutor(size) as pool:
        assert list(pool.map(take_two, range(size))) == list(range(size))


def test_a_build_requirement_waits_for_the_same_build_at_the_top(cache):
    nested = BuildLocks(cache)
    with (
        BuildLocks(cache).take("numpy", give_up),
        nested.take("scipy", give_up),
        pytest.raises(TimeoutError),
    ):
        nested.take("numpy", give_up).__enter__()
