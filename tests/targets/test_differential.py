"""Commands and programs give at host speed what they give under QEMU alone."""

import os

import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import Settings
from tests.support.differential import Case, both_ways

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="other hosts' tools differ")

PRINTS = 'int printf(const char *, ...); double x = 2.5; int main() { printf("%g", x); }'
CXX_PRINTS = f'extern "C" {PRINTS}'
FORTRAN_PRINTS = "real(8), volatile :: x = 2.5d0\nprint '(f3.1)', x\nend\n"


@pytest.fixture(scope="module")
def ways(warm_cache):
    with open_context(Settings(cache_dir=warm_cache)) as ctx:
        system = ctx.preparer.build_root(["gfortran"], ignore)
        with both_ways(ctx.preparer.roots, system) as ways:
            yield ways


@pytest.mark.parametrize(
    "commands",
    [
        "gcc -flto --sysroot=/ -c x.c; gcc -flto x.o",
        "gcc -flto -c x.c; gcc -flto -fverbose-asm x.o",
        "g++ -flto -nostdinc++ -c x.cc; g++ -flto x.o",
        "gfortran -O2 -flto x.F90",
        "/.emulated/usr/lib*/gcc/*/*/cc1 -quiet -flto x.c; gcc -c x.s; ar rcD x.a x.o; gcc x.a",
        "echo -flto >options; gcc -Wp,@options -c x.c; gcc -fverbose-asm x.o",
    ],
)
def test_constants_survive_lto_whichever_side_compiles_or_links(ways, commands):
    files = {"x.c": PRINTS, "x.cc": CXX_PRINTS, "x.F90": FORTRAN_PRINTS}
    assert ways.fast.run(Case(f"{commands}; ./a.out", files)).output == ("2.5",)


@pytest.mark.parametrize(
    ("command", "emulated"),
    [
        ("gcc -O2 -g -fPIC -Wall -DA=1 -Iinclude -fstack-protector-strong -c a.c", []),
        ("g++ -std=c++17 -O3 -flto -fvisibility=hidden -c b.cc", []),
        ("gcc -flto -shared -fPIC -Wl,-O1,-z,relro one.c", ["gcc"]),
        ("gcc -fverbose-asm -c one.c", ["gcc", "cc1"]),
        ("gcc -Wa,--statistics -c one.c", ["as"]),
        ("gcc -shared -fPIC -Wl,--cref one.c", ["gcc", "collect2", "ld.bfd"]),
    ],
)
def test_only_compared_arguments_run_at_host_speed(ways, command, emulated):
    assert ways.fast.run(Case(command)).status == 0
    tools = (
        line.split()[0].removeprefix("arm-linux-gnueabihf-") for line in ways.fast.emulated_tools
    )
    assert list(dict.fromkeys(tool.partition("-")[0] for tool in tools)) == emulated


@pytest.mark.parametrize(
    "script",
    [
        r"printf 'char *s = \"caf\351\";' >x.c; gcc -finput-charset=ISO-8859-1 -c x.c",
        "sh indirect.sh; gcc -c a.c main.c; LD_RUN_PATH=lib gcc a.o main.o -Llib -louter",
        "gcc -c c.S",
        "echo '#include <limits.h>' >x.h; gcc x.h; gcc -include x.h -c one.c && rm *.gch",
    ],
)
def test_what_once_differed(ways, script):
    case = Case(script.replace('\\"', '"'))
    assert (ways.differences(case), ways.fast.run(case).status) == ([], 0)
