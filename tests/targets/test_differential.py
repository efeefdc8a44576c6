"""Commands and programs give at host speed what they give under QEMU alone."""

import os
import re

import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import Settings
from tests.support.differential import DATA, Case, Generator, both_ways, machine_flags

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
        "echo '.long 0x80000000 / -1; .warning' >x.s; as x.s && as -o y.o - <x.s && cat x.s | as",
        "echo '.long 1; .warning' >x.s; as x.s && cat x.s | as -o y.o x.s -",
        "g++ -E b.cc",
        "gcc -v; /usr/bin/g++ -v; cc -v; as --wrong; ld -lnone; /usr/bin/ld -lnone; true",
        "gcc -frandom-seed=1 -flto -c one.c; gcc -shared one.o -Wl,--dependency-file=deps",
        "echo '__asm__(\".data; .long -1>>1; .text\");' >>one.c; gcc -O2 -g -pipe -c one.c a.c",
        "echo '#include <limits.h>' >x.h; gcc x.h; gcc -include x.h -c one.c && rm *.gch",
    ],
)
def test_what_once_differed(ways, script):
    case = Case(script.replace('\\"', '"'))
    assert (ways.differences(case), ways.fast.run(case).status) == ([], 0)


def test_generated_commands_and_programs(ways):
    generator = Generator(1, machine_flags(ways.emulated), fortran=True)
    cases = [generator.case() for _ in range(5)]
    assert {case.script: found for case in cases if (found := ways.differences(case))} == {}


def test_python_gives_the_same_answers_or_falls_back(ways):
    needs_qemu = re.compile("confstr_names\\) &|sysconf\\b|sqlite3|readelf|ctypes")
    questions = (DATA / "questions.txt").read_text().splitlines()
    answered = asking(*(each for each in questions if not needs_qemu.search(each)))
    assert ways.fast.run(answered)
    assert ways.differences(answered) == []
    assert not any(ways.fast.run(asking(each)) for each in filter(needs_qemu.search, questions))


def test_no_file_of_the_root_differs_to_python(ways):
    script = """if True:
        import glob, os, zlib
        for folder in ("/usr/bin", "/usr/lib/gcc/*/*", "/usr/lib/python3.*/encodings/**"):
            for path in filter(os.path.isfile, glob.glob(f"{folder}/*", recursive=True)):
                with open(path, "rb") as file:
                    print(path, os.path.getsize(path), zlib.crc32(file.read(1 << 16)))
    """
    case = Case(
        "python3 -B walk.py; cksum /usr/lib/python3.*/encodings/__init__.py", {"walk.py": script}
    )
    assert len(ways.fast.run(case).output) > 500
    assert ways.differences(case) == []


def test_a_child_with_an_empty_environment_has_the_targets_cpu(ways):
    source = "int main() { return getauxval(AT_HWCAP2) != 0; }"  # ARMv8's features
    script = """gcc -include sys/auxv.h x.c
        python3 -c 'import subprocess; print(subprocess.call("./a.out", env={}), flush=True)'
        python3 -c 'import os; os.execve("a.out", ["a"], {})'; echo $?"""
    assert ways.fast.run(Case(script, {"x.c": source})).output == ("0", "0")


def test_a_program_can_embed_python_with_any_arguments(ways):
    source = """#include <Python.h>
    int main() {
        wchar_t *words[] = {L"python3", L"-c", L"import sys; print(sys.argv)", L"a", L"b", L"c"};
        return Py_Main(6, words);
    }"""
    script = "gcc x.c $(pkg-config --cflags --libs python3-embed) && ./a.out"
    assert ways.fast.run(Case(script, {"x.c": source})).output == ("['-c', 'a', 'b', 'c']",)


def test_a_twin_with_a_copy_of_the_library_falls_back(ways):
    script = "mkdir /tmp/x; ln -s /usr/lib /tmp/x; PYTHONHOME=/tmp/x python3 -c pass"
    assert ways.fast.run(Case(script)) is None


def asking(*questions):
    return Case("python3 -B ask.py 1.5 asked", {"asked": "\n".join(questions)})
