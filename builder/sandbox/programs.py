"""Where builder looks for the host's programs: among those that it has fetched, then on PATH."""

import os
import shutil
from pathlib import Path

fetched: dict[str, Path] = {}
"""A folder for each thing that the host lacks. PATH itself belongs to whoever imports builder."""


def search_path() -> str:
    return os.pathsep.join([*map(str, fetched.copy().values()), *os.get_exec_path()])


def which(program: str) -> str | None:
    return shutil.which(program, path=search_path())
