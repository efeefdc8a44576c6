"""The import's Python starts during the build, and tells what a fresh one would."""

import pytest

from tests.support.dists import make_wheel


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"demo.py": "import demo_part", "demo_part.py": "1 / 0"}, "ZeroDivisionError"),
        ({"demo.py": "import os; os.kill(os.getpid(), 11)"}, "status -11"),
        (
            {"demo.py": "import sys; 1 / sys.zero", "demo.pth": "import sys; sys.zero = 0"},
            "ZeroDivisionError",
        ),
    ],
    ids=["an error", "a crash", "a .pth file"],
)
def test_the_import_after_a_build_with_requirements(cli, publish, index, tmp_path, files, said):
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.py": ""}))
    publish("demo", build=f"files.update({files!r})", build_requires=["tool"])
    assert said in cli.run("demo==1.0", "--jobs", 2, "--no-repair").warnings["import"]
