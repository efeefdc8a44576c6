"""Follows the manual's guides from an empty folder, on the real index."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import BUILDER

DOCS = Path(__file__).parents[1] / "docs"
STEP = re.compile(r"(?s)(?:Save this as\s`([^`]+)`:\n\n```\w+|```console)\n(.*?)```")


def without_figures(text):
    """Versions and sizes move with the index, and the widths of columns with them."""
    return re.sub(" +", " ", re.sub(r"\d+\.[\d.]*\d|\d+ [kM]B", "N", text))


def pattern_of(printed):
    lines = without_figures(printed).splitlines()
    return "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in lines)


def follow(guide, folder, environment):
    commands = 0
    for name, text in STEP.findall((DOCS / guide).read_text()):
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            continue
        for command, printed in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
            ran = subprocess.run(
                f"exec 2>&1; {command}",
                shell=True,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
            )
            assert ran.returncode == 0, f"$ {command}\n{ran.stdout}"
            assert re.fullmatch(pattern_of(printed), without_figures(ran.stdout)), ran.stdout
            commands += 1
    assert commands, guide


@pytest.mark.parametrize("guides", [["build.md"], ["start.md", "updates.md"]], ids="+".join)
def test_a_guides_commands_print_what_it_shows(guides, tmp_path, own_cache):
    environment = os.environ | {
        "PATH": f"{Path(BUILDER).parent}:{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "BUILDER_CACHE_DIR": str(own_cache),
        "BUILDER_NO_EXTRA_INDEX": "1",
        "BUILDER_ISOLATED": "1",
    }
    (folder := tmp_path / "empty").mkdir()
    for guide in guides:
        follow(guide, folder, environment)
