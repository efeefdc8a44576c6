"""A tree is imported in forks of one Python, and a clean import is not made twice."""

import re

import pytest

from tests.wheelhouse.test_tree import ELF


def test_no_import_sees_another_or_falls_with_it(cli, shelf):
    shelf.wheel("a_leaves", "1", "import os, importlib.util; os.mkdir(os.path.expanduser('~/a'))")
    shelf.wheel("b_needs", "1", "import os; os.listdir(os.path.expanduser('~/a'))")
    shelf.wheel("c_forgets", "1", "import importlib; importlib.machinery")
    shelf.wheel("d_opens", "1", "import ctypes; getattr(ctypes, 'CDLL')('libsodium' + '.so.23')")
    shelf.wheel("e_kills", "1", "import os; os.kill(os.getppid(), 15); os.kill(os.getpid(), 11)")
    shelf.wheel("f_sound", "1")
    shelf.wheel("g_sound", "1")
    names = ["a_leaves", "b_needs", "c_forgets", "d_opens", "e_kills", "f_sound", "g_sound"]

    ran = cli("run", "--deps", "-j", 1, *names)

    assert {name for name in names if f"import {name} fails" in ran.stderr} == {
        *("b_needs", "c_forgets", "e_kills")
    }
    assert ran.status == 1


@pytest.mark.parametrize(
    "reads",
    [
        "__import__('lib').version",
        "__import__('importlib.metadata').metadata.version('lib')",
        "__import__('os').popen('python -c \"import lib; print(end=lib.version)\"').read()",
    ],
    ids=["module", "metadata", "process"],
)
def test_an_import_is_made_again_if_what_it_read_has_changed(cli, shelf, tmp_path, reads):
    shelf.wheel("app", "1", f"if {reads} == '2': raise RuntimeError('saw 2')  # {tmp_path}")
    for version in "12":
        shelf.wheel("lib", version, f"version = '{version}'")
    assert "saw 2" not in cli("run", "--deps", "app", "lib==1").stderr
    assert "saw 2" in cli("run", "--deps", "app", "lib==2").stderr


def test_an_import_is_not_made_again_for_a_wheel_that_it_did_not_read(cli, shelf, tmp_path):
    unseen = f"# {tmp_path}"  # Tests share a cache, which keeps other tests' imports.
    shelf.wheel("app", "1", unseen)
    shelf.wheel("lib", "1", unseen)
    shelf.wheel("lib", "2", unseen)
    shelf.wheel("lib", "3", files={"lib.py": unseen, "lib.pth": ""})

    def imports(version):
        ran = cli("run", "--deps", "app", f"lib=={version}")
        return re.search(r"importing (\d+) distribution", ran.stderr)[1]

    assert [imports(version) for version in "123"] == ["2", "1", "2"]


@pytest.mark.parametrize(
    ("code", "links_to", "said", "status"),
    [
        ("", b"libm.so.6", "works only if the board has it", 0),
        ("import ctypes; ctypes.CDLL(f'{__path__[0]}/libsql.so')", b"libm.so.6", "import qt", 1),
        ("", b"libsql.so", "of which the target has another version", 1),
    ],
    ids=["unused", "opened by the import", "linked"],
)
def test_a_plugin_for_another_version_of_a_library(cli, shelf, code, links_to, said, status):
    extension, helper = (ELF / "extension.elf").read_bytes(), b"libhelper.so.1"
    files = {
        "qt/__init__.py": code,
        "qt/core.so": extension.replace(helper, links_to.ljust(len(helper), b"\0")),
        "qt/libsql.so": extension.replace(b"PyInit_", b"helper_").replace(
            helper, b"libssl.so.1.1\0"
        ),
    }
    shelf.wheel("qt", "1", files=files, tag="cp311-cp311-manylinux_2_31_armv7l")
    ran = cli("run", "qt", "--deps")
    assert (ran.status, said in ran.stderr) == (status, True), ran.stderr
