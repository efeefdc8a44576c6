"""QEMU shows a guest the target's CPU, whatever its version and the guest's environment."""

import os
import signal
import subprocess
import tarfile
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from os.path import basename

import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox import emulation
from builder.settings import Settings
from builder.targets import own_qemu
from builder.targets.debian.locks import TargetLock
from builder.targets.definition import load_target
from builder.util.trees import put_file
from tests.support.differential import Case, open_side

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="others may need no QEMU")

TARGETS = ["bookworm-armv7l", "trixie-aarch64"]
SCRIPT = """./a.out; env -i ./a.out; cat /proc/cpuinfo
gcc -march=native -O2 -g -c one.c; python3 -c 'print(2 ** 0.5)'"""
ASKS_THE_CPU = r"""
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
int main(void) {
    struct utsname names;
    uname(&names);
    printf("%s %lx %lx\n", names.release, getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}
"""
USES_AES = 'int main(void) { __asm__(".arch armv8-a+crypto; aese v0.16b, v0.16b"); }'


@pytest.fixture(scope="module")
def qemu_10(warm_cache, tmp_path_factory):
    """A folder with its programs for ARM."""
    folder = tmp_path_factory.mktemp("qemu")
    with open_context(Settings(cache_dir=warm_cache), load_target("trixie-armv7l")) as ctx:
        today = TargetLock(datetime.combine(date.today(), time()), ())
        packages = ctx.preparer.locks.for_the_host(today, ["qemu-user"])
        deb = ctx.preparer.debs.fetch(next(each for each in packages if each.name == "qemu-user"))
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE) as reader,
        tarfile.open(fileobj=reader.stdout, mode="r|") as archive,
    ):
        wanted = (m for m in archive if m.name in ("./usr/bin/qemu-aarch64", "./usr/bin/qemu-arm"))
        for member in islice(wanted, 2):
            put_file(folder, basename(member.name), archive.extractfile(member).read(), 0o755)
        reader.kill()
    return folder


def run_on(cache, target, script, source=ASKS_THE_CPU, *, host_speed=True):
    with open_context(Settings(cache_dir=cache, engine="bwrap"), load_target(target)) as ctx:
        system = ctx.preparer.build_root([], ignore)
        with open_side(ctx.preparer.roots, system, host_speed=host_speed) as side:
            return side.run(Case(f"gcc x.c && {script}", {"x.c": source}))


@pytest.mark.parametrize("target", TARGETS)
def test_qemu_10_shows_a_guest_the_same(warm_cache, qemu_10, monkeypatch, target):
    outcome = partial(run_on, warm_cache, target, SCRIPT, host_speed=False)
    expected = outcome()
    monkeypatch.setattr(emulation, "_registered_interpreter", lambda _: None)
    monkeypatch.setattr(emulation, "static_qemu", lambda name: str(qemu_10 / f"qemu-{name}"))

    assert (outcome(), expected.status) == (expected, 0)
    monkeypatch.setattr(own_qemu, "patched_qemu", lambda *_: None)
    assert outcome().output[2:] != expected.output[2:], "unpatched, it has its own cpuinfo"


@pytest.mark.parametrize("target", TARGETS)
def test_a_program_with_no_environment_sees_the_targets_cpu(warm_cache, target):
    script = "./a.out; env -i ./a.out; env -i A=1 sh -c ./a.out; QEMU_CPU=max ./a.out"
    usual, *cleared, chosen = run_on(warm_cache, target, script).output

    assert usual.startswith(load_target(target).platform.kernel)
    assert cleared == [usual, usual]
    assert chosen != usual


def test_aarch64_has_only_the_instructions_that_its_cpuinfo_lists(warm_cache):
    (answer,) = run_on(warm_cache, "trixie-aarch64", "./a.out").output
    floating_point, simd, crc32, cpuid = 1, 2, 1 << 7, 1 << 11

    assert answer.split()[1:] == [f"{floating_point | simd | crc32 | cpuid:x}", "0"]
    assert run_on(warm_cache, "trixie-aarch64", "./a.out", USES_AES).status == 128 + signal.SIGILL
