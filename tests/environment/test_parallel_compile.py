"""setuptools compiles files side by side only where none of the package's code takes part."""

import pytest

from tests.support.dists import make_sdist
from tests.support.projects import c_module

# Each file includes a pipe. The second can be opened, while the first waits, only side by side.
SETUP = """
import os, sys, threading, time
from setuptools import Extension as E, setup

def feed():
    first = open("first.h", "w")
    for _ in range({patience}):
        try:
            os.close(os.open("second.h", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            time.sleep(0.1)
        else:
            print("side by side")
            return first.close()
    first.close()
    open("second.h", "w").close()

if "bdist_wheel" in sys.argv:
    os.mkfifo("first.h"), os.mkfifo("second.h")
    threading.Thread(target=feed).start()
{before}
setup(name="many", version="1.0", py_modules=[], ext_modules=[{extensions}])
"""
IN_TREE = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "own"\nbackend-path = ["."]'
ONE = "E('_a', ['_a.c', '_b.c'])"


@pytest.mark.parametrize(
    ("extensions", "before", "is_safe"),
    [
        (ONE, "", True),
        (ONE, "os.environ |= {'CC': 'sh cc.sh', 'LDSHARED': 'gcc -shared'}", False),
        ("E('_a', ['_a.c']), E('_b', ['_b.c'])", "", False),
    ],
    ids=["files", "the package's own compiler", "extensions"],
)
def test_what_is_compiled_side_by_side(cli, publish, mirror, extensions, before, is_safe):
    mirror("setuptools==75.6.0")
    patience = 600 if is_safe else 10
    files = {
        "pyproject.toml": IN_TREE,
        "own.py": "from setuptools.build_meta import build_wheel\n",
        "cc.sh": 'gcc "$@"',
        "setup.py": SETUP.format(patience=patience, before=before, extensions=extensions),
        "_a.c": c_module("_a", includes='#include "first.h"'),
        "_b.c": c_module("_b", includes='#include "second.h"'),
    }
    publish("many", make=make_sdist, files=files)

    ran = cli.run("many==1.0", "--jobs", "2", "--memory", "4G")

    assert ran.wheel and "load" not in ran.warnings
    assert ("  side by side" in ran.log) == is_safe


def test_mesons_ninja_keeps_to_the_jobs(cli, publish):
    # The second of two commands that ran at once would find the folder there.
    rules = "rule r\n command = mkdir busy && sleep 0.3 && rmdir busy\nbuild a: r\nbuild b: r\n"
    publish("demo", build="run('$NINJA')", files={"build.ninja": rules})
    assert cli.run("demo==1.0", "--jobs", "1").status == 0
