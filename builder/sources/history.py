"""Whether a build may ask git for its version, and a small `.git` that answers."""

import io
import re
import tarfile
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.sources.git_command import BareRepository

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
NAMES_A_PLUGIN = re.compile(
    r"setuptools.scm|hatch.vcs|versioneer|versioningit|\bpbr\b|\"scm\"|dunamai|\w.versioning\b"
)

_BUILD_SCRIPT = re.compile(r"[^/]+\.py|([^/]+/){1,2}[^/]*(version|backend|build)[^/]*\.py")
_RUNS_GIT = re.compile(r"""["']\.?git["'/ ]""")
_LITERAL_VERSION = re.compile(
    r"""(?m)(?:^|[\s(,])version\s*=\s*["']?v?(\d[\w.+!-]*)["']?\s*(?:[,)#]|$)"""
)
_PLACEHOLDER = re.compile(r"0(\.0)*(\.?dev0?)?|0\.0\.1|0\.1\.0")
_IGNORES_GIT = re.compile(
    r"setuptools(-rust)?|wheel|hatchling|flit-core|poetry-core|uv-build|maturin"
    r"|scikit-build(-core)?|cmake|ninja|cython|cffi|pybind11|numpy"
)
_COMMITS_WITH_TREES = 1000


def asks_git(names: Collection[str], read: Callable[[str], str]) -> bool:
    """Tell whether a project, which has the files `names`, may take its version from git.

    A `.git` makes the commit an input, so a project gets none where it plainly needs none. Any
    build requirement that we do not know may be a plugin that asks git.
    """
    texts = {name: read(name) if name in names else "" for name in PROJECT_FILES}
    if any(map(NAMES_A_PLUGIN.search, texts.values())):
        return True
    setup = texts["setup.py"] + "\n" + texts["setup.cfg"]
    try:
        tables: dict[str, Any] = tomllib.loads(texts["pyproject.toml"])
        system = tables.get("build-system", {})
        required = (re.split(r"[^\w.-]", text.strip())[0] for text in system.get("requires", ()))
        has_plugin = not all(_IGNORES_GIT.fullmatch(canonicalize_name(n)) for n in required)
        is_binding = "version" in tables.get("project", {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False  # The build says what is wrong with the file.
    literal = _LITERAL_VERSION.search(setup)
    if is_binding or (literal and not _PLACEHOLDER.fullmatch(literal[1])):
        return bool(_RUNS_GIT.search(texts["setup.py"]))
    scripts = filter(_BUILD_SCRIPT.fullmatch, names)
    return (
        has_plugin or "setup_requires" in setup or any(_RUNS_GIT.search(read(s)) for s in scripts)
    )


def add_history(
    tar: tarfile.TarFile,
    member: Callable[..., tarfile.TarInfo],
    git: BareRepository,
    commit: str,
    objects: Iterable[bytes],
    files: Mapping[str, bytes] = {},
) -> None:
    """Add a `.git` with the commit, its ancestors, their tags, more `objects`, and `git`'s index.

    The same history always gives the same bytes. `files` are added to it, or replace its own.
    """
    tags = git.run(
        "for-each-ref", f"--merged={commit}", "--format=%(objectname) %(refname)", "refs/tags"
    )
    own = _objects(git, "--no-walk", commit)
    names = {*own, *git.run("rev-list", commit).split(), *tags.split()[::2], *objects}
    plain = ("--compression=0", "--window=0", "--no-reuse-object", "--threads=1")
    listed = b"".join(name + b"\n" for name in sorted(names))
    pack = git.run("pack-objects", *plain, str(git.folder / "pack"), input=listed).decode().strip()
    tar.addfile(member(".git/refs", kind=tarfile.DIRTYPE))
    for name, data in {"HEAD": f"{commit}\n".encode(), "packed-refs": tags, **files}.items():
        tar.addfile(member(f".git/{name}", len(data)), io.BytesIO(data))
    packs = (Path(git.folder, f"pack-{pack}.{end}") for end in ("idx", "pack"))
    for name, path in [
        ("index", git.folder / "index"),
        *((f"objects/pack/{p.name}", p) for p in packs),
    ]:
        with path.open("rb") as file:
            tar.addfile(member(f".git/{name}", path.stat().st_size), file)


def recent_objects(git: BareRepository, commit: str) -> list[bytes]:
    """List what `git show` and `git log PATH` read: the parents' files, and recent trees."""
    trees = _objects(git, f"--max-count={_COMMITS_WITH_TREES}", "--filter=blob:none", commit)
    return trees + _objects(git, "--no-walk", commit, f"{commit}^@")


def _objects(git: BareRepository, *arguments: str) -> list[bytes]:
    # A partial clone lacks some.
    options = ("--objects", "--no-object-names", "--missing=allow-any")
    return git.run("rev-list", *options, *arguments).split()
