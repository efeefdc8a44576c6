"""The host's compilers and linker give what the emulated ones give, or are not used."""

import os
import shutil

import pytest

from builder.cache.store import digest
from builder.events import Warned, ignore
from builder.pipeline.context import open_context
from builder.settings import Settings
from builder.targets.host_speed import cross_compiler, shims
from builder.targets.host_speed import tools as hostspeed
from builder.targets.host_speed.programs import HOST_TOOL_TABLE
from builder.util.trees import put_file

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="other hosts' tools differ")

COMPILERS = {"cc1", "cc1plus", "lto1", "gcc", "g++"}
LINKERS = {"ld", "collect2"}
SOURCES = {
    "a.c": "#include <limits.h>\n#include <stdio.h>\nchar *a = __VERSION__; int b = PATH_MAX;",
    "b.cc": "#include <vector>\nstd::vector<long> b(3);",
    "c.S": "#define ONE 1\n.word ONE\n",
    "d.f90": "subroutine d(x)\nreal(8) :: x(9)\nx = sqrt(x)\nend\n",
    "bad.c": "#include <absent.h>\n",
}


@pytest.fixture
def preparer(warm_cache):
    with open_context(Settings(cache_dir=warm_cache)) as ctx:
        yield ctx.preparer


@pytest.fixture
def templates(tmp_path, monkeypatch):
    """A copy of the stand-ins' scripts, which is used in their place."""
    copy = shutil.copytree(shims.TEMPLATES, tmp_path / "templates")
    for module in (shims, hostspeed):
        monkeypatch.setattr(module, "TEMPLATES", copy)
    return copy


def toolchain(preparer, emit=ignore):
    speed = preparer.build_root([], emit).speed.without(HOST_TOOL_TABLE)
    return set(speed.tools), speed.caveat


def assert_same_both_ways(cli, publish, commands, *flags):
    """Run each command at host speed and emulated, and return the tools of the first build."""
    build = f"""
        for number, command in enumerate({commands!r}):
            script = f"rm -f out; {{command}} 2>&1; echo status $?; cksum out 2>&1"
            files[f"answer{{number}}"] = subprocess.getoutput(script)
    """
    publish("asker", build=build, files=SOURCES)
    answers = []
    for more in ([], ["--emulate-all"]):
        ran = cli.run("asker==1.0", *flags, *more)
        answers.append({each: ran.member(f"answer{n}") for n, each in enumerate(commands)})
        if not more:
            tools = set(ran.record["host_speed_tools"])
    assert answers[0] == answers[1]
    assert all(("status 0" in text) != ("bad.c" in name) for name, text in answers[0].items())
    return tools


def test_the_driver_compiles_and_answers_as_the_native_one(cli, publish):
    commands = [
        "gcc --version",
        "gcc -print-search-dirs",
        "cc -g -O2 -c a.c -o out",
        "/usr/bin/arm-linux-gnueabihf-gcc -g3 -S a.c -o out",
        "gcc -g -frecord-gcc-switches -mfpu=neon -mcpu=cortex-a7 -c a.c -o out",
        "gcc -E -dM a.c -o out",
        "gcc -c a.c -MD -MF out",
        "gcc -isystem /usr/include -M -E a.c",
        "gcc -nostdinc -E bad.c",
        "gcc -c bad.c",
        "gcc -c -g c.S -o out",
        "gcc -c b.cc -o out",
        "c++ -std=c++17 -pthread -g -c b.cc -o out",
        "c++ -c a.c -o out",
        "g++ -shared -fPIC b.cc -o out",
    ]
    assert assert_same_both_ways(cli, publish, commands) >= COMPILERS | LINKERS


def test_fortran_compiles_at_host_speed(cli, publish):
    commands = ["gfortran -g -O3 -c d.f90 -o out", "gfortran -cpp -shared -fPIC d.f90 -o out"]
    assert "f951" in assert_same_both_ways(cli, publish, commands, "--apt", "gfortran")


def test_a_cross_compiler_that_differs_is_not_used(preparer, templates):
    script = templates / "compiler.sh"
    call = '"${includes[@]}" "$@"'
    script.write_text(script.read_text().replace(call, f"{call} -O1"))
    events = []

    assert toolchain(preparer, events.append)[0] == {"as", *LINKERS}
    assert ["c.o" in event.message for event in events if isinstance(event, Warned)] == [True]


def test_one_built_from_source_replaces_the_suites_and_is_compared_too(preparer, monkeypatch):
    tools = preparer.build_root([], ignore).root.tools
    cc1 = next(tools.glob("lib/gcc-cross/*/*/cc1")).relative_to(tools)
    script = f'#!/.hs/bin/bash\nexec /.hs/{cc1.with_name("cc1plus")} "$@"\n'
    built = preparer.roots.cache.tree(
        "compilers", digest(script), lambda folder: put_file(folder, f"usr/{cc1}", script, 0o755)
    )
    monkeypatch.setattr(cross_compiler, "find", lambda *_: built)

    used, caveat = toolchain(preparer)

    assert not used & COMPILERS
    assert "compiling is emulated" in caveat


def test_a_compiler_that_lacks_only_a_fix_names_the_way_to_build_one(preparer, templates):
    script = templates / "compiler.sh"
    call = '"${includes[@]}" "$@"'
    other = call.replace("$@", "${@/-fstack-protector-strong/-fstack-protector-all}")
    script.write_text(script.read_text().replace(call, other))
    events = []

    assert "cc1" in toolchain(preparer, events.append)[0]
    [warning] = (event.message for event in events if isinstance(event, Warned))
    assert "`builder targets prepare bookworm-armv7l`" in warning


def test_a_linker_that_fails_leaves_only_linking_emulated(preparer, templates):
    (templates / "linker.sh").write_text("#!/.hs/bin/bash\nexit 126\n")
    assert toolchain(preparer) == ({"as", *COMPILERS}, "")
