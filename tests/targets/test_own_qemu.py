"""Debian 13's QEMU 10 shows a guest what Debian 12's QEMU 7.2 does."""

import os
import shutil
import subprocess
import tarfile
from datetime import date, datetime, time

import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox import emulation
from builder.settings import Settings
from builder.targets import own_qemu
from builder.targets.debian.locks import TargetLock
from builder.targets.definition import load_target
from tests.support.differential import Case, open_side

SCRIPT = "cat /proc/cpuinfo; gcc -march=native -O2 -g -c one.c; python3 -c 'print(2 ** 0.5)'"


@pytest.fixture
def qemu_10(warm_cache, tmp_path):
    with open_context(Settings(cache_dir=warm_cache), load_target("trixie-armv7l")) as ctx:
        today = TargetLock(datetime.combine(date.today(), time()), ())
        packages = ctx.preparer.locks.for_the_host(today, ["qemu-user"])
        deb = ctx.preparer.debs.fetch(next(each for each in packages if each.name == "qemu-user"))
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE) as reader,
        tarfile.open(fileobj=reader.stdout, mode="r|") as archive,
        (tmp_path / "qemu-arm").open("wb") as program,
    ):
        member = next(each for each in archive if each.name == "./usr/bin/qemu-arm")
        shutil.copyfileobj(archive.extractfile(member), program)
        reader.kill()
    (tmp_path / "qemu-arm").chmod(0o755)
    return tmp_path / "qemu-arm"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other hosts may need no QEMU")
def test_a_guest_reads_the_targets_cpuinfo_under_a_qemu_that_has_its_own(
    warm_cache, qemu_10, monkeypatch
):
    def outcome():
        monkeypatch.setattr(emulation, "own_copies", {})
        with open_context(Settings(cache_dir=warm_cache, engine="bwrap")) as ctx:
            system = ctx.preparer.build_root([], ignore)
            with open_side(ctx.preparer.roots, system, host_speed=False) as side:
                return ctx.preparer.engine.describe_emulator(), side.run(Case(SCRIPT))

    _, expected = outcome()
    monkeypatch.setattr(emulation, "_registered_interpreter", lambda _: None)
    monkeypatch.setattr(emulation, "static_qemu", lambda _: str(qemu_10))
    version, actual = outcome()
    assert ("version 10" in version, actual.status, actual) == (True, 0, expected)
    monkeypatch.setattr(own_qemu, "provide", lambda *_: None)
    assert outcome()[1].output != expected.output
