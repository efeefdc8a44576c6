from pathlib import Path

import pytest

from builder.piplog.reader import read_log
from builder.reproduce.replay import file_differences, nearest_target
from tests.support.dists import make_wheel

LOGS = Path(__file__).parents[3] / "shared" / "logs"
LISTS_FILES = "import tool; files[f'v{tool.V}.txt'] = ''; [print(f'adding {n!r}') for n in files]"


@pytest.fixture
def add_tool(index, tmp_path):
    def add_tool(version):
        index.add(make_wheel(tmp_path, "tool", version, {"tool.py": f"V = {version!r}"}))

    return add_tool


def test_the_logged_requirements_are_used_or_else_the_nearest(cli, publish, index, add_tool):
    add_tool("1.4")
    publish("app", build_requires=["tool"], build=LISTS_FILES)
    built = cli.run("app==1.0")
    log = built.log_file.rename(cli.folder / "old.log")
    for version in ("0.9", "1.5", "1.6", "2.0"):
        add_tool(version)

    assert cli("replay", log, "--json").record["wheel"] == built.record["wheel"]

    index.remove("tool-1.4-py3-none-any.whl")
    ran = cli("replay", log, "--json")
    assert "Using 1.5" in ran.warnings["replay"]
    assert "only in the log: v1.4.txt" in ran.stderr
    assert "only here: v1.5.txt" in ran.stderr


def test_a_logged_failure_happens_again_unrepaired(cli, publish):
    publish("app", build="run('m4 --version')")
    log = cli.run("app==1.0", "--no-repair").log_file.rename(cli.folder / "old.log")
    ran = cli("replay", log, "--json")
    assert (ran.status, ran.cause) == (1, "missing-system-package")
    assert "it failed there too" in ran.stderr


def test_spellings_that_follow_from_the_tools_are_no_difference():
    logged = ["Demo-1.dist-info/WHEEL", "m.cpython-37m-arm-linux-gnueabihf.so", "gone.py"]
    built = ["demo-1.dist-info/WHEEL", "m.cpython-39-arm-linux-gnueabihf.so"]
    assert file_differences(logged, built) == (["gone.py"], [])


@pytest.mark.skipif(not LOGS.is_dir(), reason="needs the real logs")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("pynvtx", "bookworm"),
        ("turboquant", "bookworm"),
        ("llama", "bullseye"),
        ("xinf", "bullseye"),
    ],
)
def test_real_logs_choose_the_nearest_target(name, target):
    assert nearest_target(read_log(next(LOGS.glob(f"{name}*")))).name == f"{target}-armv7l"
