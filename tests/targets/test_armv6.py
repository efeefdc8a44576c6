"""The ARMv6 targets. Debian's armel port stands in for a board: its Python runs on an ARM1176."""

import shutil
from pathlib import Path

import pytest

from builder.events import ignore
from builder.pipeline.checks.oldest_cpu import for_soft_float, on_the_oldest_cpu
from builder.pipeline.context import open_context
from builder.sandbox.session import run_tool
from builder.settings import Settings
from builder.targets.debian.locks import upstream_version
from builder.targets.definition import load_target
from builder.util.trees import put_file
from builder.wheels.inspection import ELF_MAGIC
from tests.support.projects import c_module, extension_sdist
from tests.support.real import real_file

SIX = ("--target", "bookworm-armv6l")
C = """
static volatile int seven = 7;
static volatile long long large = 6000000000;
static volatile double half = 0.5;
static char byte;
static long answer(void) {
    __sync_fetch_and_add(&byte, 1);
    return 245 / seven + large / (seven * 1000000000LL - 4000000000) + (long)(half * 8) + byte;
}
"""
CPP = """
#include <atomic>
#include <memory>
#include <stdexcept>
// So a board's libstdc++ versions the symbols of exception_ptr as armhf's does, and not as armel's.
static_assert(ATOMIC_INT_LOCK_FREE == 2);
static long answer() {
    static auto shared = std::make_shared<long>(40);
    auto copy = shared;
    try { throw std::runtime_error("no"); } catch (const std::exception &) { *copy += 2; }
    return *shared;
}
"""
MARKUPSAFE = "from markupsafe import _speedups as s; print(s._escape_inner('<é&€>'))"
GREENLET = """
from greenlet import greenlet
child = greenlet(lambda n: child.parent.switch(n * 2))
print(child.switch(21), type(child.throw()).__name__)
"""
CHOOSES = """
#include <sys/auxv.h>
__attribute__((target("arch=armv7-a+simd"), noipa)) long fast(void) { return 0x1234; }
static long answer(void) { return %s ? fast() : 42; }
"""
HAS_NEON = "(getauxval(AT_HWCAP) & HWCAP_ARM_NEON)"


@pytest.fixture
def on_an_arm1176(tmp_path, warm_cache):
    """Returns a function that runs code beside a wheel, and gives the status and the last line."""

    def load(ran, code="import os, _small; print(os.uname().machine, _small.value)"):
        folder = tmp_path / ran.wheel.stem
        shutil.unpack_archive(ran.wheel, folder, "zip")
        for path in list(filter(Path.is_file, folder.rglob("*"))):
            if (content := path.read_bytes()).startswith(ELF_MAGIC):
                name = str(path.relative_to(folder)).replace("eabihf", "eabi")
                put_file(folder, name, for_soft_float(content), 0o755)
        target = on_the_oldest_cpu(load_target("bookworm-armv6l"))
        with open_context(Settings(cache_dir=warm_cache), target) as ctx:
            root = ctx.preparer.runtime_root(["libstdc++6"], ignore)
            with ctx.preparer.roots.view(root, folder) as spec:
                # Process 1 cannot die of an illegal instruction, so a shell is that.
                command = ["sh", "-c", 'cd /build; python3 -BSc "$0"; exit $?', code]
                status, lines = run_tool(ctx.preparer.engine, spec, command, seconds=120)
        return status, "".join(lines[-1:])

    return load


@pytest.mark.parametrize("source", [C, CPP], ids=["c", "c++"])
def test_an_extension_runs_on_an_arm1176(cli, publish, on_an_arm1176, source):
    build = "files.update(compile_extension('_small'))"
    if source == CPP:
        build = "os.rename('_small.c', 'x.cc'); open('_small.c', 'w').close()\n" + build
        build = build.replace("'_small')", "'_small', 'x.cc -lstdc++')")
    files = {"_small.c": c_module("_small", includes=source, expression="answer()")}
    publish("small", build=build, files=files)

    ran = cli.run("small==1.0", *SIX, "--strict")

    assert ran.wheel.name == "small-1.0-cp311-cp311-linux_armv6l.whl"
    assert ran.record["wheel"]["aliases"] == ["small-1.0-cp311-cp311-linux_armv7l.whl"]
    assert {"cc1", "ld", "python"} < {*ran.record["host_speed_tools"]}
    assert on_an_arm1176(ran) == (0, "armv6l 42")
    assert cli("verify", ran.record_file, "--emulate-all").status == 0
    assert on_an_arm1176(cli.run("small==1.0"))[0] != 0


@pytest.mark.parametrize(
    ("spec", "code", "output"),
    [
        ("markupsafe==3.0.2", MARKUPSAFE, "&lt;é&amp;€&gt;"),
        ("greenlet==3.1.1", GREENLET, "42 GreenletExit"),
    ],
    ids=["c", "c++"],
)
def test_a_real_release_runs_on_an_arm1176(
    cli, index, mirror, warm_cache, on_an_arm1176, spec, code, output
):
    index.add(real_file(warm_cache, spec, cli.folder, sdist=True))
    mirror("setuptools==75.6.0")
    ran = cli.run(spec, *SIX, "--strict")
    assert ran.wheel.stem.endswith("armv6l")
    assert on_an_arm1176(ran, code) == (0, output)


def test_a_backend_that_asks_the_kernel_for_the_machine_gets_the_name_too(cli, publish):
    asks = "#include <sys/utsname.h>\nint main() { struct utsname u; uname(&u); puts(u.machine); }"
    build = """
files.update(compile_extension('_small'))
run('gcc -include stdio.h asks.c && ./a.out >machine')
tag = 'cp311-abi3-linux_' + open('machine').read().strip()
"""
    publish("small", build=build, files={"_small.c": c_module("_small"), "asks.c": asks})

    ran = cli.run("small==1.0", *SIX, "--strict", "--no-repair")

    assert ran.wheel.name == "small-1.0-cp311-abi3-linux_armv6l.whl"
    assert cli("verify", ran.record_file).status == 0


@pytest.mark.parametrize("flags", ["-march=armv7-a+neon", "-l:libatomic.a -u __atomic_load_8"])
def test_newer_code_does_not_get_the_name(cli, publish, flags):
    publish("small", make=extension_sdist, flags=flags)
    ran = cli.run("small==1.0", *SIX)
    assert (ran.status, "not for an armv6l board" in ran.stderr) == (1, True)
    assert list(ran.folder.glob("*.whl")) == []


@pytest.mark.parametrize(
    ("condition", "flags", "fits"),
    [
        (HAS_NEON, "", True),
        ("getauxval(AT_HWCAP)", "", False),
        ('getenv("LATER")', "-s", False),
    ],
    ids=["chosen at run time", "chosen wrongly", "not run by an import, and stripped"],
)
def test_newer_instructions_keep_the_name_only_if_an_arm1176_avoids_them(
    cli, publish, on_an_arm1176, condition, flags, fits
):
    files = {"_small.c": c_module("_small", includes=CHOOSES % condition, expression="answer()")}
    publish("small", build=f"files.update(compile_extension('_small', {flags!r}))", files=files)
    ran = cli.run("small==1.0", *SIX, "--strict")
    assert ran.status == (0 if fits else 1)
    if fits:
        assert on_an_arm1176(ran) == (0, "armv6l 42")
    else:
        assert "ARMv7 in _small" in ran.stderr


def test_a_shared_ptr_that_crosses_into_libstdcxx_is_a_warning(cli, publish):
    source = '#include <filesystem>\nvoid f() { *std::filesystem::directory_iterator("."); }'
    files = {"_small.c": c_module("_small"), "x.cc": source}
    build = "files.update(compile_extension('_small', 'x.cc -O0 -lstdc++'))"
    publish("small", build=build, files=files)
    assert "abi" in cli.run("small==1.0").warnings
    assert "not for an armv6l board" in cli.run("small==1.0", *SIX).stderr


def test_rust_is_the_suites_newest_and_comes_with_its_source(warm_cache):
    with open_context(Settings(cache_dir=warm_cache), load_target("bookworm-armv6l")) as ctx:
        packages, _ = ctx.preparer.locks.with_rust(ctx.preparer.locks.current(ignore), [])
    versions = {package.name: upstream_version(package).release for package in packages}
    # The source of the main archive's Rust lacks the crates of the standard library.
    assert versions["rust-web-src"] == versions["rustc-web"] >= (1, 96)


def test_a_published_wheel_with_newer_code_is_passed_over(cli, publish, index):
    publish("small", make=extension_sdist)
    newer = cli.run("small==1.0").wheel
    index.add(newer.rename(cli.folder / newer.name.replace("armv7l", "armv6l")))
    assert cli.run("small==1.0", "--deps", *SIX).record["status"] == "built"


def test_debians_packages_are_not_shipped_to_such_a_board(cli):
    ran = cli("run", "small", "--with-debs", *SIX)
    assert (ran.status, "need ARMv7" in ran.stderr) == (2, True)
