#!/usr/bin/env python3
"""Compares the version that builder gives a git checkout or URL with pip's and uv's.

    scripts/git_versions.py [FLAG...]

The flags go to `builder run`. Each project takes its version from git through another real plugin.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.locked import commit, git

BIN = Path(sys.executable).parent
PROJECT = '[project]\nname = "demo"\ndynamic = ["version"]\n'


def system(backend, *requires):
    return f'[build-system]\nrequires = {list(requires)}\nbuild-backend = "{backend}"\n'


PLUGINS = {
    "uv-dynamic-versioning": system("hatchling.build", "hatchling", "uv-dynamic-versioning")
    + f'{PROJECT}[tool.hatch.version]\nsource = "uv-dynamic-versioning"\n',
    "setuptools-git-versioning": system(
        "setuptools.build_meta", "setuptools", "setuptools-git-versioning"
    )
    + f"{PROJECT}[tool.setuptools-git-versioning]\nenabled = true\n",
    "poetry-dynamic-versioning": system(
        "poetry_dynamic_versioning.backend", "poetry-core", "poetry-dynamic-versioning"
    )
    + f'{PROJECT}[tool.poetry]\nversion = "0.0.0"\n'
    + "[tool.poetry-dynamic-versioning]\nenable = true\n",
    "versioneer": system("setuptools.build_meta", "setuptools", "versioneer[toml]")
    + f'{PROJECT}[tool.versioneer]\nVCS = "git"\nstyle = "pep440"\ntag_prefix = "v"\n'
    + 'versionfile_source = "demo/_version.py"\n',
    "hatch-vcs, in a member": system("hatchling.build", "hatchling", "hatch-vcs")
    + f'{PROJECT}[tool.hatch.version]\nsource = "vcs"\nraw-options = {{root = "../.."}}\n',
}
VERSIONEER = "import setuptools, versioneer\nsetuptools.setup(version=versioneer.get_version())\n"


def version_from(command, folder):
    done = subprocess.run([*command, folder], capture_output=True, text=True)
    wheels = [path.name.split("-")[1] for path in folder.glob("demo-*.whl")]
    return wheels[0] if wheels else f"failed: {done.stderr[-500:]}"


def compare(plugin, top, flags):
    inner = "libs/demo/" if "member" in plugin else ""
    files = {"pyproject.toml": PLUGINS[plugin], "demo/__init__.py": ""}
    files |= {"setup.py": VERSIONEER} if plugin == "versioneer" else {}
    commit(repository := top / "demo", {inner + name: text for name, text in files.items()})
    git(repository, "tag", "--annotate", "--message=Release", "v1.2.0")
    commit(repository, {f"{inner}demo/more.py": ""})
    url = f"git+{repository.as_uri()}" + (f"#subdirectory={inner}" if inner else "")
    commands = {
        "builder, folder": [BIN / "builder", "run", repository / inner, *flags, "-w"],
        "builder, URL": [BIN / "builder", "run", url, *flags, "-w"],
        "pip": [BIN / "pip", "wheel", "--no-cache-dir", url, "-w"],
        "uv": [BIN / "uv", "build", "--wheel", repository / inner, "-o"],
    }
    return {who: version_from(command, top / who) for who, command in commands.items()}


def main():
    differences = 0
    for plugin in PLUGINS:
        with tempfile.TemporaryDirectory() as top:
            versions = compare(plugin, Path(top), sys.argv[1:])
        print(plugin, versions, flush=True)
        differences += len(set(versions.values())) > 1 or "failed" in versions["pip"]
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
