"""What every engine promises, seen from inside the default target's root."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from builder.errors import BuildFailure, Cancelled, Cause
from builder.sandbox.guest_view import ENVIRONMENT
from builder.sandbox.session import run_tool
from tests.support.sandboxes import (
    containers_using,
    eventually,
    is_running,
    open_box,
    unique_sleep,
    view,
)

CONNECT = "exec 3<>/dev/tcp/127.0.0.1/{}"


@pytest.fixture(scope="module")
def box(engine, root, tmp_path_factory):
    """Shared, so these tests also show that one sandbox takes many commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOST_ONLY", "1")
        patch.setenv("ftp_proxy", "http://proxy.example")
        with open_box(engine, root.path, root.platform, tmp_path_factory.mktemp("box")) as box:
            yield box


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_only_the_builds_own_folders_can_be_written(box):
    own = ["/build", "/tmp", "/var/tmp", "/home/builder", "/dev/shm"]
    others = ["/", "/usr", "/etc", "/var", "/run", "/home", "/venv", "/.builder", "/dev", "/sys"]
    script = 'for each in {}; do if true 2>&- >"$each/made"; then echo "$each"; fi; done'
    assert box.sh(script.format(" ".join(own + others))) == own
    assert (box.build / "made").stat().st_uid == os.getuid()


def test_the_host_can_add_to_the_venv_between_commands(box):
    (box.venv / "added").write_text("later")
    assert box.sh("cat /venv/added") == ["later"]


def test_the_environment_is_ours_alone_and_in_order(box):
    expected = ENVIRONMENT | {"QEMU_CPU": "cortex-a7", "QEMU_UNAME": "6.1.0"}
    _, lines = box.run("env")
    # QEMU hands the variables over backwards.
    assert sorted(f"{k}={v}" for k, v in expected.items()) in (lines, lines[::-1])


def test_the_files_are_the_roots_and_no_others(box, root, tmp_path):
    assert box.sh("ls -A /") == sorted(os.listdir(root.path))
    assert box.sh("ls -A /etc") == sorted(os.listdir(root.path / "etc"))
    assert box.sh("find /run /sys/fs/cgroup /proc/sys/fs/binfmt_misc -type f") == []
    for name in ("hosts", "hostname", "resolv.conf", "passwd", "group"):
        assert box.sh(f"cat /etc/{name}") == (root.path / "etc" / name).read_text().splitlines()
    assert box.run("test", "-e", str(tmp_path))[0] == 1


def test_no_process_of_the_host_is_seen(box):
    assert len(box.sh("printf '%s\\n' /proc/[0-9]*")) == 2  # the agent, and this shell


def test_the_machine_is_the_targets(box):
    assert box.sh("uname -mnr; cat /proc/sys/kernel/hostname") == [
        "builder 6.1.0 armv7l",
        "builder",
    ]
    assert box.sh("grep -c ARMv7 /proc/cpuinfo; getconf _NPROCESSORS_ONLN") == ["4", "4"]


def test_the_user_is_fixed_and_has_no_privilege(box):
    assert box.sh("id -un; umask") == ["builder", "0022"]
    assert box.sh("id -u; id -g; stat -c %u:%g /build /usr") == ["1000"] * 2 + ["1000:1000"] * 2
    status = dict(line.split() for line in box.sh("grep -E '^(Cap|NoNew)' /proc/self/status"))
    assert status.pop("NoNewPrivs:") == "1"
    assert {int(mask, 16) for mask in status.values()} == {0}


def test_no_control_group_gives_the_engine_away(box):
    assert {line.rpartition(":")[2] for line in box.sh("cat /proc/self/cgroup")} == {"/"}


def test_python_lists_folders_in_order(box):
    names = [f"{number * 37 % 100:02}" for number in range(30)]
    files = {f"/build/listed/{name}": "" for name in names}
    code = "import os; print(*os.listdir()); print(*(entry.name for entry in os.scandir()))"
    box.run("true", files=files)
    assert box.run("python3", "-c", code, cwd="/build/listed")[1] == [" ".join(sorted(names))] * 2


def test_there_is_no_network(box, listener):
    status, lines = box.run("bash", "-c", CONNECT.format(listener))
    assert status == 1
    assert "Connection refused" in lines[0]


def test_a_command_has_its_own_status_folder_and_variables(box):
    first = box.run("sh", "-c", "echo $PWD $X >&2; exit 7", cwd="/usr", environment={"X": "é"})
    assert first == (7, ["/usr é"])
    assert box.sh("cat; printf %s $PWD$X") == ["/"]
    assert box.run("sh", "-c", "kill -KILL $$")[0] == -9
    status, lines = box.run("no-such-program")
    assert status == 1
    assert "No such file" in lines[-1]


def test_output_comes_without_escape_codes_and_in_bounded_lines(box):
    assert box.sh(r"printf '\033[31mred\033]0;title\007\b\377\rnext\n'") == [
        "red\ufffd\ufffd",
        "next",
    ]
    lines = box.sh("head -c 1000000 /dev/zero | tr '\\0' x")
    assert "".join(lines) == "x" * 10**6
    assert max(map(len, lines)) < 200_000


def test_no_process_outlives_its_command(box):
    stray = unique_sleep()
    # A process with this much memory takes a while to die.
    box.sh(f"setsid {stray} & dd if=/dev/zero bs=300M count=1 | sleep 600 & sleep 0.5")
    assert len(box.sh("printf '%s\\n' /proc/[0-9]*")) == 2
    assert not is_running(stray)


def test_a_sandbox_starts_clean_and_commands_share_only_files(new_box):
    with new_box() as box:
        assert box.sh("find /tmp /var/tmp /dev/shm ~ -mindepth 1") == []
        script = 'echo "${SEEN-unset} $PWD"; touch /tmp/$$; export SEEN=1; cd /usr; exit 5'
        for _ in range(2):
            assert box.run("sh", "-c", script) == (5, ["unset /"])
        assert len(box.sh("ls /tmp")) == 2


def test_the_network_can_be_allowed(new_box, listener):
    with new_box(network=True) as box:
        assert box.run("bash", "-c", CONNECT.format(listener)) == (0, [])


def test_another_thread_can_cancel(new_box):
    sleep, cancel = unique_sleep(), threading.Event()

    def cancel_once_it_runs():
        eventually(lambda: is_running(sleep))
        cancel.set()

    with ThreadPoolExecutor() as pool, pytest.raises(Cancelled), new_box(cancel=cancel) as box:
        box.sandbox.wait_until_ready()
        pool.submit(cancel_once_it_runs)
        box.sh(sleep)
    assert not is_running(sleep)


def test_a_sandbox_can_be_cancelled_while_it_starts(engine, new_box, tmp_path):
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled), new_box(cancel=cancel) as box:
        box.sh("true")
    traces = ["sh", "-c", "cat /proc/[0-9]*/mountinfo /proc/[0-9]*/cmdline"]
    eventually(lambda: bytes(tmp_path) not in subprocess.run(traces, capture_output=True).stdout)
    if engine.name != "bwrap":
        eventually(lambda: not containers_using(engine.name, tmp_path))


@pytest.mark.parametrize(
    ("limit", "script", "cause", "flag"),
    [
        ({"seconds": 2}, "SLEEP", Cause.TIMEOUT, "--timeout"),
        (
            {"memory": 150 * 10**6},
            "dd if=/dev/zero bs=200M count=1 | SLEEP",
            Cause.OUT_OF_MEMORY,
            "--memory",
        ),
        (
            {"processes": 20},
            "for n in $(seq 24); do SLEEP & done; wait",
            Cause.LIMIT,
            "--max-processes",
        ),
        ({"disk": 10**6}, "head -c 2M /dev/zero >/tmp/file; SLEEP", Cause.LIMIT, "--max-disk"),
        ({"output": 10**6}, "SLEEP & yes", Cause.LIMIT, "--max-output"),
    ],
    ids=["time", "memory", "processes", "disk", "output"],
)
def test_a_limit_stops_the_whole_build_by_name(new_box, limit, script, cause, flag):
    sleep = unique_sleep()
    with pytest.raises(BuildFailure) as failure, new_box(**limit) as box:
        box.sh(script.replace("SLEEP", sleep))
    assert failure.value.cause is cause
    assert flag in failure.value.hint
    assert not is_running(sleep)


def test_a_tool_gives_its_status_and_output(engine, root, tmp_path):
    spec = view(root.path, root.platform, tmp_path)
    status, lines = run_tool(engine, spec, ["sh", "-c", "echo said >&2; exit 4"])
    assert (status, lines[-1]) == (4, "said")  # The engine's own warnings may come first.


@pytest.mark.parametrize(
    "argv", [["sh", "-c", "kill -SEGV $$"], ["python3", "-Sc", "import os; os.abort()"]]
)
def test_a_tool_that_dies_of_a_signal_has_failed(engine, root, tmp_path, argv):
    spec = view(root.path, root.platform, tmp_path)
    assert run_tool(engine, spec, argv, seconds=120)[0] > 128


def test_a_shell_gets_a_terminal_of_its_own(engine, root, tmp_path):
    spec = view(root.path, root.platform, tmp_path)
    argv = ["sh", "-c", "test -t 0 && true >/dev/tty && exit 6"]
    ours, theirs = os.openpty()
    with (
        open(ours, "rb"),
        open(theirs, "rb"),
        engine.start(spec, argv, stdin=theirs, output=theirs, terminal=True) as started,
    ):
        assert started.process.wait(60) == 6


def test_a_shell_gets_the_keys_that_would_detach_a_container(engine, root, tmp_path):
    spec = view(root.path, root.platform, tmp_path)
    command = ["od", "-An", "-tx1", "-N3"]
    with engine.start(spec, command, stdin=subprocess.PIPE, output=subprocess.PIPE) as started:
        output, _ = started.process.communicate(b"\x10\x11\n", timeout=120)
    assert output.split() == [b"10", b"11", b"0a"]


OWNER = """
import sys
from pathlib import Path
from builder.sandbox.engines import open_engine
from builder.sandbox.terminal import attach
from builder.targets.definition import load_target
from tests.support.sandboxes import open_box, view

kind, engine, target, root, folder = sys.argv[1:]
platform = load_target(target).platform
engine = open_engine(engine, platform, Path(folder, "cache"))
if kind == "shell":
    attach(engine, view(Path(root), platform, Path(folder)), ["sh", "-c", input()])
else:
    with open_box(engine, Path(root), platform, Path(folder)) as box:
        box.sh(input())
"""


@pytest.mark.parametrize("kind", ["build", "shell"])
def test_nothing_outlives_a_killed_owner(engine, target, root, tmp_path, pytestconfig, kind):
    sleep = unique_sleep()
    argv = [sys.executable, "-c", OWNER, kind, engine.name, target.name, root.path, tmp_path]
    ours, theirs = os.openpty()
    with (
        open(ours, "wb", buffering=0) as terminal,
        open(theirs, "rb"),
        subprocess.Popen(argv, stdin=theirs, cwd=pytestconfig.rootpath) as owner,
    ):
        try:
            terminal.write(f"trap '' HUP; setsid {sleep} & wait\n".encode())
            eventually(lambda: is_running(sleep))
        finally:
            owner.kill()
    eventually(lambda: not is_running(sleep))
    if engine.name != "bwrap":
        eventually(lambda: not containers_using(engine.name, tmp_path))
