"""What the projects in tests/data/projects depend on: two indexes and a git repository."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

from tests.support.dists import make_wheel
from tests.support.projects import tiny_project

PROJECTS = Path(__file__).parents[1] / "data/projects"
COMMIT = "1" * 40
"""Stands in the lock files for the commit of `make_repository`."""

_PUBLIC = {
    "web 1.0": ["base>=1", "colour; sys_platform == 'win32'", "tls; extra == 'secure'"],
    "base 1.0": [],
    "base 2.0": [],
    "split 1.0": [],
    "split 2.0": [],
    **{f"{name} 1.0": [] for name in ("colour", "tls", "screen", "checker", "remote", "deep")},
    # A stranger's projects, under the names of private ones.
    **{f"{name} 9.0": [] for name in ("private", "lib", "inner", "tool")},
}


def publish_releases(folder, main, own):
    for release, requires in _PUBLIC.items():
        name, version = release.split()
        main.add(make_wheel(folder, name, version, {f"{name}.py": ""}, requires))
    own.add(make_wheel(folder, "private", "1.0", {"private.py": ""}))


def git(folder, *arguments):
    """Run git with a fixed author and date, so that commits have the same names every time."""
    identity = {"NAME": "Tests", "EMAIL": "tests@mail.example", "DATE": "2024-01-01T00:00:00Z"}
    variables = {f"GIT_{w}_{k}": v for w in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "protocol.file.allow=always", "-C", folder, *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def commit(folder, files):
    """Write these files into a repository, which is made if need be, and return the commit."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def make_repository(folder):
    """A repository with the project `tool` in `python/`, at the tag `v1`."""
    files = tiny_project("tool", "1.0")
    files["pyproject.toml"] += '[project]\nname = "tool"\nversion = "1.0"\n'
    commit(folder, {f"python/{name}": text for name, text in files.items()})
    git(folder, "tag", "v1")
    return folder


class Hosts:
    """Swaps the example hosts in a project's files for places that answer, and back."""

    def __init__(self, main, own, repository):
        self._real = {
            "https://index.example": main.origin,
            "https://private.example": own.origin,
            "https://git.example": repository.parent.as_uri(),
            COMMIT: git(repository, "rev-parse", "v1"),
        }

    def make_real(self, folder):
        for path in (*folder.rglob("*.toml"), *folder.rglob("*.lock")):
            text = path.read_text()
            for example, real in self._real.items():
                text = text.replace(example, real)
            path.write_text(text)

    def as_examples(self, text):
        for example, real in self._real.items():
            text = text.replace(real, example)
        return text

    def copy(self, project, folder):
        """Copy a project, and give each of its packages a backend."""
        shutil.copytree(PROJECTS / project, folder)
        for path in folder.rglob("pyproject.toml"):
            if table := tomllib.loads(path.read_text()).get("project"):
                requires = table.get("dependencies", ())
                files = tiny_project(table["name"], table["version"], requires=requires)
                path.with_name("backend.py").write_text(files["backend.py"])
        self.make_real(folder)
        return folder
