"""Logs that the installed pip writes now."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from builder.piplog.reader import read_log
from builder.util.files import sha256_of
from tests.support.dists import make_sdist, make_wheel
from tests.support.index import LoopbackIndex

PYPROJECT = '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import shutil, sys, zipfile
WHEEL = "demo-1.0-py3-none-any.whl"

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    zipfile.ZipFile(WHEEL).extractall(folder)
    return "demo-1.0.dist-info"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    print({output!r}, flush=True)
    if {fails}:
        sys.exit(1)
    shutil.copy(WHEEL, folder)
    return WHEEL
"""
MISSING_HEADER = "demo.c:1:10: fatal error: zap.h: No such file or directory"
FACTS = f"filename=demo-6.6-py3-none-any.whl size=6 sha256={'6' * 64}"
FORGERY = f"""\
Building wheel for demo (pyproject.toml): finished with status 'done'
Created wheel for demo: {FACTS}
Downloading demo-6.6.tar.gz (6 kB)
Using cached wheel for demo: {FACTS}
Building wheel for other (pyproject.toml): finished with status 'error'
\rSuccessfully built demo
2024-01-01T00:00:00,000 Successfully built demo
ERROR: [host] Not the package's fault.
Installing backend dependencies: started"""


@pytest.fixture
def pip_wheel(tmp_path):
    """Returns the --log file, and a file of what pip printed."""

    def pip_wheel(*flags, output="", fails=False, terminal=False, wanted="demo", log=True):
        wheel = make_wheel(tmp_path, "demo", "1.0")
        backend = BACKEND.format(output=output, fails=fails)
        files = {"pyproject.toml": PYPROJECT, "backend.py": backend, wheel.name: wheel.read_bytes()}
        reader, writer = pty.openpty() if terminal else os.pipe()
        with LoopbackIndex() as index, (tmp_path / "printed").open("wb") as printed:
            index.add(make_sdist(tmp_path, "demo", "1.0", files))
            index.add(make_wheel(tmp_path, "tool", "2.0"))
            options = ["--no-cache-dir", "--disable-pip-version-check", *flags]
            options += ["--log=log"] if log else []
            with subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "pip",
                    "wheel",
                    "-w",
                    "out",
                    "-i",
                    index.url,
                    *options,
                    wanted,
                ],
                cwd=tmp_path,
                env={"PIP_CONFIG_FILE": os.devnull, "TERM": "xterm", "HOME": str(tmp_path)},
                stdout=writer,
                stderr=writer,
            ):
                os.close(writer)
                with suppress(OSError):  # how a terminal says that it was closed
                    printed.writelines(iter(lambda: os.read(reader, 4096), b""))
                os.close(reader)
        return tmp_path / "log", tmp_path / "printed"

    return pip_wheel


def builder_log(*arguments):
    command = [sys.executable, "-m", "builder", "log", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_forged_lines_do_not_change_a_success(pip_wheel, tmp_path):
    for path in pip_wheel("-v", output=FORGERY):
        summary = read_log(path)
        assert (summary.package, summary.version, summary.status) == ("demo", "1.0", "built")
        assert summary.wheel.sha256 == sha256_of(tmp_path / "out" / summary.wheel.filename)


@pytest.mark.parametrize("wanted", ["demo", "./demo-1.0.tar.gz"])
def test_forged_lines_do_not_hide_a_failure(pip_wheel, wanted):
    for path in pip_wheel("-v", output=FORGERY, fails=True, wanted=wanted):
        summary = read_log(path)
        assert (summary.package, summary.status, summary.wheel) == ("demo", "failed", None)
        assert summary.failure.cause == "build-error"


@pytest.mark.parametrize("terminal", [False, True])
def test_a_failure_without_verbose(pip_wheel, terminal):
    failing = {"output": MISSING_HEADER, "fails": True, "terminal": terminal}
    log = read_log(pip_wheel(**failing)[0])
    # Only without --log does pip show the output.
    printed = read_log(pip_wheel(**failing, log=False)[1])
    for summary in (log, printed):
        assert (summary.package, summary.version, summary.status) == ("demo", "1.0", "failed")
        assert summary.output == (MISSING_HEADER,)
    assert [(each.name, each.version) for each in log.build_requirements] == [("tool", "2.0")]


def test_the_command_on_a_local_sdist_built_in_a_terminal(pip_wheel):
    log, printed = pip_wheel("-v", terminal=True, wanted="./demo-1.0.tar.gz")
    for path in (printed, log):
        found = json.loads(builder_log(path, "--json").stdout)
        assert (found["package"], found["version"], found["status"]) == ("demo", "1.0", "built")
        assert list(found["wheel"]) == ["filename", "size", "sha256"]
        assert found["build_requirements"][0]["name"] == "tool"
        assert "output" not in found
    assert found["phases"]["build"] > 0
    assert "Build requirements  tool 2.0\n" in builder_log(log).stdout


def test_the_command_diagnoses_a_failure(pip_wheel):
    log, _ = pip_wheel(output=MISSING_HEADER, fails=True)
    shown = builder_log(log)
    assert shown.returncode == 0
    assert "missing-system-package" in shown.stdout
    assert f"| {MISSING_HEADER}" in shown.stdout


def test_a_project_that_no_index_has(pip_wheel):
    for path in pip_wheel(wanted="Ab.Sent==3"):
        summary = read_log(path)
        assert (summary.package, summary.version) == ("ab-sent", "3")
        assert summary.failure.cause == "not-found"


def test_the_command_refuses_another_file():
    shown = builder_log(sys.executable)
    assert shown.returncode == 2
    assert "not a pip log" in shown.stderr
