"""Random projects, locked by the real uv or Poetry, whose own export says what a target needs."""

import os
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import msgspec
import tomli_w
from packaging.markers import Marker

from builder.errors import UsageError
from builder.resolve.entries import Selection
from builder.resolve.requirements_file import read_requirements
from tests.index.conftest import PLATFORM
from tests.support.dists import make_wheel

PLATFORMS = [
    msgspec.structs.replace(PLATFORM, machine=machine, python=python)
    for machine, python in product(("armv6l", "armv7l", "aarch64"), ("3.11.2", "3.13.5"))
]
NAMES = [f"p{number}" for number in range(24)]
MARKERS = [
    "platform_machine == 'armv7l'",
    "platform_machine != 'aarch64'",
    "python_version < '3.12'",
    "python_version >= '3.13' and platform_machine == 'aarch64'",
    "sys_platform == 'win32'",
    "sys_platform == 'darwin' or platform_machine == 'armv6l'",
]
EXTRAS, GROUPS = ["old", "new", "gui", "all"], ["dev", "lint"]


def requirement(rng, names, extra=None):
    text = rng.choice(names) + rng.choice(["", "", "[more]"]) + rng.choice(["", "", "", ">=2"])
    markers = [f"({rng.choice(MARKERS)})"] * (rng.random() < 0.4)
    markers += [f"extra == '{extra}'"] * bool(extra)
    return text + (f"; {' and '.join(markers)}" if markers else "")


def publish(rng, index, folder):
    """List two releases of each name. Each may require later names."""
    for position, name in enumerate([*NAMES, "split"]):
        later = NAMES[position + 1 :] or ["leaf"]
        for version in ("1", "2"):
            requires = [requirement(rng, later) for _ in range(rng.randrange(2))]
            requires += [requirement(rng, later, "more")]
            if name == "split":
                requires = [requirement(rng, NAMES), requirement(rng, NAMES, "more")]
            index.add(make_wheel(folder, name, version, requires=requires))
    index.add(make_wheel(folder, "leaf", "2"))


def project_tables(rng, name):
    def some(least=1):
        return [requirement(rng, NAMES) for _ in range(rng.randint(least, 2))]

    project = {"name": name, "version": "1", "requires-python": ">=3.11,<4"}
    project |= {"dependencies": some(0), "optional-dependencies": {e: some() for e in EXTRAS}}
    return {"project": project, "dependency-groups": {group: some() for group in GROUPS}}


def write_project(folder, tables):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(tomli_w.dumps(tables))


def uv_project(rng, folder, index_url):
    app, lib = project_tables(rng, "app"), project_tables(rng, "lib")
    uv = {"index": [{"url": index_url, "default": True}]}
    extras, groups = app["project"]["optional-dependencies"], app["dependency-groups"]
    sections = [app["project"]["dependencies"], extras["gui"], groups["dev"]]
    marker = rng.choice(["", "", f"; {rng.choice(MARKERS)}"])
    extras["all"].append(f"app[gui,{rng.choice(['old', 'new'])}]{marker}")
    groups["dev"].append(rng.choice([{"include-group": "lint"}, "app[new]", "app[gui]"]))
    kind = rng.choice(["none", "member", "member", "path"])
    if kind != "none":
        rng.choice(sections).append(f"lib{rng.choice(['', '[old]', '[new]', '[gui]'])}{marker}")
        uv["sources"] = {"lib": {"workspace": True} if kind == "member" else {"path": "lib"}}
        uv |= {"workspace": {"members": ["lib"]}} if kind == "member" else {}
    split = rng.choice(["markers", "extras", "extras", "group", "member"])
    old, new = f"split{rng.choice(['', '[more]'])}==1", "split==2"
    if split == "extras":
        extras["old"].append(old), extras["new"].append(new)
        uv["conflicts"] = [[{"extra": "old"}, {"extra": "new"}]]
    elif split == "group":
        extras["old"].append(old), groups["lint"].append(new)
        uv["conflicts"] = [[{"extra": "old"}, {"group": "lint"}]]
    elif split == "member" and kind == "member":
        for extra, text in (("old", old), ("new", new)):
            lib["project"]["optional-dependencies"][extra].append(text)
            extras[extra].append(f"lib[{extra}]")
        pairs = [[{"package": p, "extra": e} for e in ("old", "new")] for p in ("app", "lib")]
        uv["conflicts"] = pairs
    else:
        sections[0] += [f"{old}; python_version < '3.12'", f"{new}; python_version >= '3.12'"]
    write_project(folder / "lib", lib | {"build-system": {"requires": []}})
    write_project(folder, app | {"tool": {"uv": uv}})


def poetry_project(rng, folder, index_url):
    app, lib = project_tables(rng, "app"), project_tables(rng, "lib")
    project = app["project"]
    extras = project["optional-dependencies"]
    if rng.random() < 0.5:
        section = rng.choice([project["dependencies"], extras["gui"]])
        section.append(f"lib{rng.choice(['', '[gui]'])} @ {(folder / 'lib').as_uri()}")
    if rng.random() < 0.5:
        extras["all"].append("app[gui]")
    if rng.random() < 0.5:
        project["dependencies"] += [
            f"split{rng.choice(['', '[more]'])}==1; platform_machine == 'armv7l'",
            "split==2; platform_machine != 'armv7l'",
        ]
    poetry = {"source": [{"name": "own", "url": index_url}]}
    poetry["group"] = {group: {"optional": True} for group in GROUPS}
    write_project(folder / "lib", lib)
    write_project(folder, app | {"tool": {"poetry": poetry}})


@dataclass
class Tool:
    """uv, or Poetry with its export plugin."""

    name: str
    program: str
    cache: Path

    def run(self, folder, *arguments):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "POETRY_"))}
        environment |= {"XDG_CACHE_HOME": str(self.cache), "UV_PYTHON": sys.executable}
        environment |= {"POETRY_KEYRING_ENABLED": "false", "POETRY_VIRTUALENVS_CREATE": "false"}
        command = [self.program, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    def export(self, folder, extras, groups):
        """Give each line's pin and marker, or None if the tool refuses this selection."""
        if self.name == "uv":
            flags = ["--frozen", "--no-hashes", "--no-default-groups", "--no-emit-project"]
            flags += [*(f"--extra={e}" for e in extras), *(f"--group={g}" for g in groups)]
        else:
            flags = ["--without-hashes", "--without-urls"]
            flags += [*(f"--extras={e}" for e in extras), *(f"--with={g}" for g in groups)]
        if (done := self.run(folder, "export", *flags)).returncode:
            return None
        lines = (line.partition(";") for line in done.stdout.splitlines())
        return [
            ("lib" if "/" in pin else re.sub(r"\[.*\]", "", pin.strip()), marker.strip())
            for pin, _, marker in lines
            if pin.strip() and not pin.strip().startswith("#")
        ]


def ours(lock, extras, groups, platform):
    try:
        entries = read_requirements(lock, Selection.of(extras, groups)).for_target(platform)
    except UsageError as error:
        return error.message
    return {
        e.project if isinstance(e.spec, Path) else f"{e.project}{e.spec.specifier}" for e in entries
    }


def compare(tool, seed, index, folder, selections=6):
    """Yield for each selection and target a description of the difference, or None.

    Yield nothing if the tool cannot lock the project.
    """
    rng = random.Random(seed)
    publish(rng, index, folder / "files")
    {"uv": uv_project, "poetry": poetry_project}[tool.name](rng, folder / "app", index.url)
    if tool.run(folder / "app", "lock").returncode:
        return
    for _ in range(selections):
        extras, groups = (rng.sample(names, rng.choice([0, 1, 1, 2])) for names in (EXTRAS, GROUPS))
        lines = tool.export(folder / "app", extras, groups)
        for platform in PLATFORMS:
            got = ours(folder / f"app/{tool.name}.lock", extras, groups, platform)
            markers = platform.markers()
            wanted = {
                pin for pin, text in lines or () if not text or Marker(text).evaluate(markers)
            }
            # For some conflicts uv exports both releases, which nothing can install.
            is_refused = lines is None or {"split==1", "split==2"} <= wanted
            is_same = isinstance(got, str) if is_refused else got == wanted
            where = f"seed {seed}, {extras} {groups}, {platform.machine} {platform.python}"
            theirs = "refuses" if lines is None else sorted(wanted)
            mine = got if isinstance(got, str) else sorted(got)
            yield None if is_same else f"{where}: {tool.name} {theirs}, builder {mine}"
