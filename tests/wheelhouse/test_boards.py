"""--test-on: tests, imports and shells on a booted kernel. Each boot takes seconds."""

import os
import pty
import signal
import termios
import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from builder.boards import BOARDS
from builder.environment.runtime import Piped, board_root, install
from builder.errors import BuildFailure, Cause
from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox import virtual_machine
from builder.sandbox.processes import descendants
from builder.sandbox.protocol import Command
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from tests.support.projects import extension_sdist
from tests.support.sandboxes import require_engine

# As an allocator does, it gives back the second 4 KB of what it has mapped.
ASSUMES_SMALL_PAGES = """
#include <sys/mman.h>
static int allocate(void) {
    char *area = mmap(0, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (munmap(area + 4096, 4096)) abort();
    return 1;
}
"""
LOOK_AROUND = """
import os, socket, syslog
print(os.uname().machine, os.sysconf("SC_PAGESIZE"), os.getuid())
print(open("/proc/device-tree/model").read().rstrip("\\0"))
print(open("/proc/cpuinfo").read().splitlines()[-1].split(": ")[1])
print(*(name for _, name in socket.if_nameindex()))
print(*(place for place in ("/", "/usr", "/venv", "/tmp", ".") if os.access(place, os.W_OK)))
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect("/dev/log")
"""


def test_what_assumes_small_pages_passes_on_pi4_and_fails_on_pi5(cli, publish):
    publish("small", make=extension_sdist, includes=ASSUMES_SMALL_PAGES, expression="allocate()")
    assert cli.run("small==1.0", "--strict").status == 0

    ran = cli.run("small==1.0", "--test-on", "pi4", "--test-command", f"python -c '{LOOK_AROUND}'")

    model = "Raspberry Pi 4 Model B Rev 1.4"
    assert ran.record["test"]["lines"] == ["aarch64 4096 1000", model, model, "lo", "/tmp ."]
    assert (ran.status, ran.record["test"]["boards"]) == (0, ["pi4"])
    assert any(each.startswith("linux-") for each in ran.record["test"]["booted_with"])

    for more in ([], ["--deps"]):  # Neither the result nor the import of before answers.
        ran = cli.run("small==1.0", "--test-on", "pi5", *more)
        assert (ran.status, ran.cause) == (1, "bad-wheel")
        assert ran.record["failure"]["message"].startswith("On pi5: import _small fails")
    assert cli.run("small==1.0").warnings == {}


def test_each_board_is_tried_and_the_lock_names_those_that_passed(cli):
    (cli.folder / "pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\n[tool.builder]\ntest-on = ["pi5", "pi2"]\n'
    )
    test = "uname -m; test ! -e seen && touch seen && test $(getconf PAGESIZE) = 4096"

    ran = cli("run", "-r", "pyproject.toml", "--deps", "--test-command", test)

    assert ran.status == 1 and "ended with status 1 on pi5" in ran.stderr
    assert "builder shell wheelhouse --test-on pi5" in ran.stderr
    lock = tomllib.loads((ran.folder / "pylock.toml").read_text())["tool"]["builder"]["test"]
    assert (lock["status"], lock["boards"]) == (1, ["pi2"])
    log = (ran.folder / "test-bookworm-armv7l.log").read_text().splitlines()
    assert log[1:] == ["# On pi5", "aarch64", "# On pi2", "armv7l"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("run", "x", "--test-on", "pi2", "--target", "trixie-aarch64"), "on pi4 or pi5"),
        (("run", "x", "--test-on", "pi5", "--target", "trixie-riscv64"), "No riscv64 board"),
        (("run", "x", "--test-on", "pi3"), "pi3"),
        (("shell", "x", "--test-on", "pi5"), "It is for a folder of wheels"),
        (("shell", "wheelhouse", "--test-on", "pi4", "--test-on", "pi5"), "takes one --test-on"),
    ],
)
def test_what_cannot_be_booted_is_refused_before_any_work(cli, arguments, said):
    ran = cli(*arguments)
    assert ran.status == 2 and said in ran.stderr


def test_the_shell_has_a_terminal_and_cannot_change_the_folder(cli, publish):
    publish("plain")
    folder = cli.run("plain").folder
    before = sorted(folder.iterdir())
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    seen = b""

    def answer(prompt, text):
        nonlocal seen
        while prompt not in seen:
            seen += os.read(ours, 4096)
        seen = seen.partition(prompt)[2]
        os.write(ours, text)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with cli.start("shell", folder, "--test-on", "pi5", **streams) as shell:
        os.close(theirs)
        try:
            answer(b"$ ", b"stty size; touch /build/new; sh -c 'echo $((6 * 7)); exec cat'\n")
            answer(b"31 97", b"")
            answer(b"Read-only file system", b"")
            answer(b"42", b"\x03")
            answer(b"$ ", b"exit $(($(getconf PAGESIZE) / 1024))\n")
            with suppress(OSError):
                answer(b"never", b"")
            assert shell.wait() == 16
        finally:
            shell.kill()
            os.close(ours)
    assert sorted(folder.iterdir()) == before


def test_under_docker_a_command_gets_all_of_its_input_and_gives_its_status(cli, publish):
    require_engine("docker")
    publish("plain")
    flags = ("--engine", "docker", "--test-on", "pi4")

    ran = cli("shell", cli.run("plain").folder, *flags, "--", "wc -c; exit 7", input="x" * 300_000)

    assert (ran.status, ran.stdout) == (7, "300000\n"), ran.stderr


@pytest.fixture
def on_pi4(warm_cache):
    """Runs a line for `sh` on a pi4, and returns the failure that ends it."""

    def run(line, on_output=lambda lines: None, **limits):
        piped = Piped(on_output, replace(limits_for(ctx.settings, subject="It"), **limits))
        with pytest.raises(BuildFailure) as raised:
            installation.run(Command(["sh", "-c", line]), piped)
        assert not qemus_below(os.getpid())
        return raised.value

    with open_context(Settings(cache_dir=warm_cache)) as ctx:
        root = board_root(ctx.preparer, [], ignore)
        with install([], root, ctx.preparer.roots, ctx.settings) as plain:
            installation = plain.on(BOARDS["pi4"], ctx.kernels, ignore)
            yield run


def qemus_below(pid):
    found = []
    for process in descendants(pid):
        with suppress(OSError):
            if Path(f"/proc/{process.pid}/comm").read_text().startswith("qemu-system"):
                found.append(process.pid)
    return found


@pytest.mark.parametrize(
    ("line", "limits", "cause", "flag"),
    [
        ("sleep 600", {"seconds": 1}, Cause.TIMEOUT, "--timeout"),
        ("tail /dev/zero; true", {"memory": 20 << 20}, Cause.OUT_OF_MEMORY, "--memory"),
        ("while :; do sleep 600 & done", {"processes": 4}, Cause.LIMIT, "--max-processes"),
        ("head -c 3M /dev/zero >/tmp/f", {"disk": 1 << 20}, Cause.LIMIT, "--max-disk"),
    ],
)
def test_a_limit_ends_the_machine_and_is_named(on_pi4, line, limits, cause, flag):
    failure = on_pi4(line, **limits)
    assert failure.cause is cause and flag in failure.hint


def test_a_panic_is_named(on_pi4, monkeypatch):
    broken = (*virtual_machine._COMMAND_LINE, "rdinit=/busybox", "--", "false")
    monkeypatch.setattr(virtual_machine, "_COMMAND_LINE", broken)
    assert "had a kernel panic: Attempted to kill init" in on_pi4("true").message


def test_a_hang_is_named(on_pi4, monkeypatch):
    def freeze(lines):
        monkeypatch.setattr(virtual_machine, "_SILENT_SECONDS", 1)
        os.kill(*qemus_below(os.getpid()), signal.SIGSTOP)

    assert "The virtual pi4 hung" in on_pi4("echo started; sleep 600", freeze).message


def test_ctrl_c_ends_the_machine(cli, publish):
    publish("plain")
    cli.run("plain")
    command = ("shell", "wheelhouse", "--test-on", "pi5", "--", "head -n1; sleep 600")
    with cli.start(*command) as shell:
        print("started", file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "started\n"
        (qemu,) = qemus_below(shell.pid)
        shell.send_signal(signal.SIGINT)
        assert shell.wait() == 130 and "Interrupted" in shell.stderr.read()
    assert not os.path.exists(f"/proc/{qemu}")


def test_a_build_tells_jemalloc_the_largest_page(cli, publish):
    publish("paged", build='files["paged.py"] = "# " + os.environ["with_lg_page"]')
    ran = cli.run("paged")
    assert ran.member("paged.py") == "# 16"
    assert ran.record["environment"]["JEMALLOC_SYS_WITH_LG_PAGE"] == "16"
