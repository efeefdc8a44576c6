"""The twin answers as the emulated Python does, or falls back to it."""

import json

import pytest

from builder.settings import DEFAULT_TARGET
from builder.targets.definition import load_target
from tests.support.dists import make_wheel
from tests.support.projects import extension_sdist

pytestmark = pytest.mark.skipif(
    not load_target(DEFAULT_TARGET).platform.twin, reason="this host has no twin"
)

FACTS = """
import importlib.machinery, json, os, pickle, platform, random, struct, sys, sysconfig
import ctypes, _json
with open(os.path.realpath(sys.executable), "rb") as file:
    header = file.read(64).hex() + open("/bin/sh", "rb").read(64).hex()
x = float("1e16")
print(json.dumps([
    platform.machine(), os.uname().release, sys.maxsize, sys.version, sys.implementation._multiarch,
    importlib.machinery.EXTENSION_SUFFIXES, sysconfig.get_platform(), _json.__file__, header,
    sysconfig.get_config_var("EXT_SUFFIX"), sys.executable, sys.path[1:],
    x + 2.9999, 10 ** -len("abc"),
    struct.calcsize("P"), struct.calcsize("<cd"), struct.Struct("2id").size, repr(open),
    pickle.loads(pickle.dumps(open)) is open, os.open in os.supports_dir_fd,
]))
"""
SWALLOWED = """
    try:
        files["answer"] = repr({})
    except BaseException:
        files["answer"] = "it carried on"
"""


def emulated(ran):
    return ran.record["host"]["emulated_programs"]


def test_every_way_of_starting_python_sees_the_board(cli, publish):
    build = """
        for flags in ("-B", "-IS", "-O"):
            files[flags] = subprocess.check_output([sys.executable, flags, "facts.py"])
        files["shell"] = subprocess.check_output("python3 facts.py", shell=True)
    """
    publish("asker", build=build, files={"facts.py": FACTS})

    twin = cli.run("asker==1.0")
    facts = json.loads(twin.member("-IS"))

    assert (facts[0], emulated(twin)) == ("armv7l", {})
    assert {"python", "sh", "ninja"} <= set(twin.record["host_speed_tools"])
    plain = cli.run("asker==1.0", "--emulate-all")
    assert plain.record["host_speed_tools"] == []
    assert plain.record["wheel"] == twin.record["wheel"]


@pytest.mark.parametrize(
    ("question", "answer", "reason"),
    [
        ("__import__('struct').calcsize('cd')", "16", "struct layout"),
        ("(lambda c: c.alignment(c.c_double))(__import__('ctypes'))", "8", "uses ctypes"),
        ("round(len('abc') ** 1.7, 3)", "6.473", "pow()"),
        ("'qemu' in open('/proc/self/maps').read()", "False", "reads /proc"),
        ("'ARM' in os.popen(f'readelf -h {sys.executable}').read()", "True", "readelf"),
    ],
)
def test_what_the_twin_cannot_answer_cannot_be_caught(cli, publish, question, answer, reason):
    publish("curious", build=SWALLOWED.format(question))
    ran = cli.run("curious==1.0")
    assert ran.member("answer") == answer
    assert any("on the emulated Python" in line and reason in line for line in ran.log)


def test_only_the_program_that_needs_it_is_emulated_from_a_clean_state(cli, publish):
    publish("native", make=extension_sdist)
    build = """
        open("runs", "a").write("x")
        subprocess.call([sys.executable, "generate.py"])
        files["made"] = open("runs").read() + open("made").read()
    """
    script = "import _native, sys; open('made', 'w').write(f'{_native.value} {sys.prefix}')"
    publish("user", build=build, build_requires=["native"], files={"generate.py": script})

    ran = cli.run("user==1.0")

    assert ran.member("made") == "x42 /venv"
    assert emulated(ran) == {"generate.py": "imports the compiled module _native"}
    again = cli.run("user==1.0", "--rebuild")
    assert sum("Using a sandbox" in line for line in again.log) == 1
    assert again.record["inputs_digest"] == ran.record["inputs_digest"]


def test_many_small_programs_cost_two_restarts_and_leave_the_backend_on_the_twin(cli, publish):
    script = "import ctypes; print(ctypes.alignment(ctypes.c_double), end='')"
    build = """
        files["made"] = "".join(subprocess.getoutput(f"python3 {n}.py") for n in range(6))
    """
    publish("many", build=build, files={f"{n}.py": script for n in range(6)})

    ran = cli.run("many==1.0")

    assert ran.member("made") == "888888"
    assert set(emulated(ran)) == {"0.py", "all but the backend, Meson and Cython"}
    assert "python" in ran.record["host_speed_tools"]


def test_cython_runs_from_the_sources_beside_its_compiled_modules(cli, publish, index, tmp_path):
    files = {"Cython/__init__.py": "", "Cython/Utils.py": "V = 'source'"}
    files["Cython/Utils.cpython-311-arm-linux-gnueabihf.so"] = "not to be loaded"
    index.add(make_wheel(tmp_path, "cython", "3.0", files))
    build = "from Cython.Utils import V; files['v'] = V"
    publish("generated", build=build, build_requires=["cython"])
    ran = cli.run("generated==1.0")
    assert (ran.member("v"), emulated(ran)) == ("source", {})


def test_a_script_that_reads_a_compiler_gets_the_targets(cli, publish):
    script = "readelf -h $(which as) | grep Machine"
    publish("nosy", build="files['a'] = subprocess.getoutput('sh a.sh')", files={"a.sh": script})
    ran = cli.run("nosy==1.0")
    assert (ran.member("a").split(), ran.record["host_speed_tools"]) == (["Machine:", "ARM"], [])
