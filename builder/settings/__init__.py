"""The settings. Each is declared here once, as a flag, a `BUILDER_*` variable and a TOML key."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs
from msgspec import Meta

from builder.boards import BoardName
from builder.errors import UsageError, WarningKind
from builder.settings.declaration import About, Group, Setter, declarations
from builder.settings.loading import load_settings, parse_moment
from builder.settings.project import project_table
from builder.util.userfiles import Size

__all__ = ["DECLARED", "Group", "Setter", "Settings", "load_settings", "names_in", "parse_moment"]

DEFAULT_TARGET = "bookworm-armv7l"

Strings = tuple[str, ...]
Paths = tuple[Path, ...]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=10**8)]
Engine = Literal["bwrap", "podman", "docker", "none"]

_PROJECT = (Setter.PROJECT,)
_JOB = (Setter.JOB,)
_BOTH = (Setter.PROJECT, Setter.JOB)
# Stored keys have this many slots. The later ones are hashed only when one of them is set.
_FIRST_SLOTS = 12


class _Unnamed(tuple[str, ...]):
    """The targets of someone who has named none."""


class Settings(
    msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True
):
    """How to build.

    Each field has its type, its help and an `About`. After a change, run scripts/settings_page.py.
    """

    target: Annotated[
        Strings,
        "Build for this system. `builder targets` lists them.",
        About(
            Group.TARGET,
            "NAME|FILE",
            "trixie-aarch64",
            everyday=True,
            set_by=_PROJECT,
            names_input=True,
        ),
    ] = _Unnamed([DEFAULT_TARGET])
    python: Annotated[
        Strings,
        "Build for this Python.",
        About(
            Group.TARGET,
            "VERSION|ARCHIVE",
            "3.13",
            default="the target's own",
            everyday=True,
            set_by=_PROJECT,
            names_input=True,
        ),
    ] = ()

    wheel_dir: Annotated[
        Path,
        "Write wheels, logs and records here.",
        About(Group.OUTPUT, "DIR", "dist", short="-w", everyday=True, set_by=_PROJECT),
    ] = Path("wheelhouse")
    log: Annotated[
        Path | None,
        "Also append each log to this file, as it is written.",
        About(Group.OUTPUT, "FILE", "build.log"),
    ] = None

    deps: Annotated[
        bool,
        "Make a wheelhouse: the named packages and all that they need to run.",
        About(Group.WHEELHOUSE, opposite="--no-deps", everyday=True, set_by=_PROJECT),
    ] = False
    extra: Annotated[
        Strings,
        "Include this extra of a project or lock file.",
        About(Group.WHEELHOUSE, "NAME", "gpio", everyday=True, set_by=_PROJECT),
    ] = ()
    group: Annotated[
        Strings,
        "Include this dependency group.",
        About(Group.WHEELHOUSE, "NAME", "server", set_by=_PROJECT),
    ] = ()
    upgrade: Annotated[
        bool,
        "Under --deps, do not keep the versions of the lock.",
        About(Group.WHEELHOUSE, short="-U"),
    ] = False
    upgrade_package: Annotated[
        Strings,
        "Under --deps, let this package leave the lock's version, and move only what that takes.",
        About(Group.WHEELHOUSE, "NAME", "flask", short="-P"),
    ] = ()
    system_package: Annotated[
        Strings,
        "Take this Debian package from apt, and let the application import its Python modules.",
        About(Group.WHEELHOUSE, "NAME", "python3-gi", set_by=_PROJECT),
    ] = ()
    test_command: Annotated[
        str | None,
        "Run this in the target, with the wheels installed.",
        About(
            Group.WHEELHOUSE,
            "CMD",
            "python -m app --help",
            everyday=True,
            once=True,
            set_by=_PROJECT,
        ),
    ] = None
    test_requires: Annotated[
        Strings,
        "Install this too, for --test-command only, at the lock's version if it has one.",
        About(Group.WHEELHOUSE, "SPEC", "pytest", set_by=_PROJECT),
    ] = ()
    test_group: Annotated[
        Strings,
        "Install this dependency group too, for --test-command only.",
        About(Group.WHEELHOUSE, "NAME", "tests", set_by=_PROJECT),
    ] = ()
    test_apt: Annotated[
        Strings,
        "Install this Debian package too, for --test-command only.",
        About(Group.WHEELHOUSE, "NAME", "git", set_by=_PROJECT),
    ] = ()
    test_on: Annotated[
        tuple[BoardName, ...],
        "Boot this board's kind of kernel (pi2, pi4 or pi5) for the import check and the test.",
        About(Group.WHEELHOUSE, "BOARD", "pi5", set_by=_PROJECT),
    ] = ()
    with_debs: Annotated[
        bool,
        "Put the board's Debian packages in debs/, for use with no network.",
        About(Group.WHEELHOUSE, set_by=_PROJECT),
    ] = False
    prefer_binary: Annotated[
        bool,
        "Under --deps, take an older wheel rather than build a newer sdist.",
        About(Group.WHEELHOUSE, set_by=_PROJECT),
    ] = False
    require_hashes: Annotated[
        bool, "Refuse any requirement that has no --hash.", About(Group.WHEELHOUSE, set_by=_PROJECT)
    ] = False

    index_url: Annotated[
        str | None,
        "Use this index instead of PyPI and piwheels.",
        About(
            Group.FILES,
            "URL",
            "https://index.example/simple",
            short="-i",
            everyday=True,
            once=True,
            set_by=_BOTH,
            slot=0,
        ),
    ] = None
    extra_index_url: Annotated[
        Strings,
        "Use this index too.",
        About(Group.FILES, "URL", "https://index.example/simple", set_by=_BOTH, slot=1),
    ] = ()
    no_extra_index: Annotated[
        bool, "Leave piwheels out.", About(Group.FILES, set_by=_BOTH, slot=2)
    ] = False
    no_index: Annotated[
        bool, "Use only --find-links.", About(Group.FILES, set_by=_BOTH, slot=3)
    ] = False
    find_links: Annotated[
        Strings,
        "Also look for files in this folder or page.",
        About(Group.FILES, "DIR|URL", "vendor", short="-f", set_by=_BOTH, slot=4),
    ] = ()
    package_index: Annotated[
        Strings,
        "Take this package from this index and no other.",
        About(Group.FILES, "NAME=URL", "acme=https://index.example/simple", set_by=_BOTH, slot=5),
    ] = ()
    no_binary: Annotated[
        Strings,
        "Under --deps, build these from source (:all: for all). Build requirements are exempt.",
        About(Group.FILES, "NAMES", "lxml,pillow", set_by=_BOTH),
    ] = ()
    only_binary: Annotated[
        Strings,
        "Never build these from source (:all: for all).",
        About(Group.FILES, "NAMES", "numpy", set_by=_BOTH, slot=6),
    ] = ()
    pre: Annotated[bool, "Include pre-releases.", About(Group.FILES, set_by=_BOTH, slot=7)] = False
    all_releases: Annotated[
        Strings,
        "Include pre-releases of these (:all: for all).",
        About(Group.FILES, "NAMES", "acme", set_by=_BOTH, slot=12),
    ] = ()
    only_final: Annotated[
        Strings,
        "Never take a pre-release of these (:all: for all).",
        About(Group.FILES, "NAMES", "acme", set_by=_BOTH, slot=13),
    ] = ()
    as_of: Annotated[
        datetime | None,
        "Ignore files uploaded later. A date includes its whole day, in UTC.",
        About(Group.FILES, "DATE", "2024-05-31", set_by=_BOTH, slot=8),
    ] = None
    constraint: Annotated[
        Paths,
        "Constrain the versions of requested packages.",
        About(
            Group.FILES, "FILE", "constraints.txt", short="-c", set_by=_PROJECT, names_input=True
        ),
    ] = ()
    build_constraint: Annotated[
        Paths,
        "Constrain the versions of build requirements.",
        About(Group.FILES, "FILE", "tools.txt", set_by=_BOTH, names_input=True),
    ] = ()

    config_settings: Annotated[
        Strings,
        "Pass this to the named packages' build backends.",
        About(
            Group.BUILD,
            "KEY=VALUE",
            "setup-args=-Dblas=none",
            short="-C",
            set_by=_BOTH,
            names_input=True,
        ),
    ] = ()
    env: Annotated[
        Strings,
        "Set this variable in each build.",
        About(Group.BUILD, "NAME=VALUE", "CFLAGS=-O3", set_by=_BOTH, names_input=True),
    ] = ()
    apt: Annotated[
        Strings,
        "Add this Debian package to the named packages' builds.",
        About(Group.BUILD, "NAME", "libwebp-dev", everyday=True, set_by=_BOTH, names_input=True),
    ] = ()
    manylinux: Annotated[
        bool,
        "Put each wheel's libraries inside it, with auditwheel.",
        About(Group.BUILD, set_by=_BOTH, names_input=True),
    ] = False
    recipe_dir: Annotated[
        Paths,
        "Also read recipes from this folder.",
        About(Group.BUILD, "DIR", "recipes", set_by=_BOTH, names_input=True),
    ] = ()
    no_shipped_recipes: Annotated[
        bool,
        "Ignore the recipes that come with builder.",
        About(Group.BUILD, set_by=_BOTH, names_input=True),
    ] = False
    no_repair: Annotated[
        bool, "Make no repairs, not even remembered ones.", About(Group.BUILD, set_by=_BOTH, slot=9)
    ] = False
    strict: Annotated[
        bool, "Fail on any warning about a wheel.", About(Group.BUILD, set_by=_BOTH)
    ] = False
    accept: Annotated[
        tuple[WarningKind, ...],
        "Keep a wheel despite a finding of this kind. The record says so.",
        About(Group.BUILD, "KIND", "cpu", set_by=_BOTH),
    ] = ()
    rebuild: Annotated[
        bool,
        "Build the named packages again, even if the cache has them.",
        About(Group.BUILD, set_by=_JOB),
    ] = False
    allow_network: Annotated[
        bool,
        "Let the package's own code reach the network. Such a result is never reused.",
        About(Group.BUILD, set_by=_JOB, slot=11),
    ] = False

    verify: Annotated[
        bool, "Build a second time, as if on another host, and compare.", About(Group.PROOF)
    ] = False
    sign_key: Annotated[
        Path | None,
        "Sign each wheel's provenance with this PEM private key.",
        About(Group.PROOF, "FILE", "private.pem", once=True),
    ] = None

    engine: Annotated[
        Engine | None,
        "Run builds in bwrap, podman, docker or none.",
        About(Group.SANDBOX, "NAME", "docker", default="the first that works"),
    ] = None
    emulate_all: Annotated[
        bool, "Run every tool of the build under QEMU.", About(Group.SANDBOX, set_by=_BOTH)
    ] = False
    compile_cache: Annotated[
        bool,
        "Keep a ccache for each named project, for builds after an edit.",
        About(Group.SANDBOX),
    ] = False
    jobs: Annotated[
        Count | None,
        "Use this many cores.",
        About(
            Group.SANDBOX,
            "N",
            "2",
            short="-j",
            default="all, as far as memory allows",
            set_by=_PROJECT,
        ),
    ] = None
    cache_dir: Annotated[
        Path,
        "Keep downloads, roots and results here.",
        About(Group.SANDBOX, "DIR", "/var/cache/builder", default="~/.cache/builder"),
    ] = msgspec.field(default_factory=lambda: platformdirs.user_cache_path("builder"))

    offline: Annotated[bool, "Use only the cache.", About(Group.NETWORK)] = False
    isolated: Annotated[
        bool, "Ignore pip's configuration files and PIP_* variables.", About(Group.NETWORK)
    ] = False
    proxy: Annotated[
        str | None,
        "Reach indexes through this proxy.",
        About(Group.NETWORK, "URL", "http://proxy.example:3128", default="pip's"),
    ] = None
    cert: Annotated[
        Path | None,
        "Trust this CA bundle.",
        About(Group.NETWORK, "FILE", "ca.pem", default="pip's"),
    ] = None
    client_cert: Annotated[
        Path | None,
        "Present this certificate and key.",
        About(Group.NETWORK, "FILE", "client.pem", default="pip's"),
    ] = None
    trusted_host: Annotated[
        Strings,
        "Accept this host without valid HTTPS.",
        About(Group.NETWORK, "HOST", "index.example:8080", set_by=_JOB),
    ] = ()
    retries: Annotated[
        int, Meta(ge=0), "Repeat a failed request this often.", About(Group.NETWORK, "N", "10")
    ] = 4
    index_timeout: Annotated[
        Seconds,
        "Give up on a server that is silent for this long.",
        About(Group.NETWORK, "SECONDS", "60"),
    ] = 15
    debian_mirror: Annotated[
        str | None,
        "Take Debian's packages from here, and security updates from URL-security.",
        About(Group.NETWORK, "URL", "https://mirror.example/debian"),
    ] = None
    snapshot_mirror: Annotated[
        Strings,
        "Look here for Debian packages that the mirror has dropped.",
        About(Group.NETWORK, "URL", "https://old.example/debian"),
    ] = ()
    python_mirror: Annotated[
        str | None,
        "Take python-build-standalone's archives from this mirror.",
        About(Group.NETWORK, "URL", "https://mirror.example/pythons"),
    ] = None
    crate_index: Annotated[
        str | None,
        "Take Rust crates from this sparse registry.",
        About(Group.NETWORK, "URL", "https://crates.example/index", default="cargo's"),
    ] = None

    timeout: Annotated[
        Seconds | None,
        "Stop a build after this long.",
        About(Group.LIMITS, "SECONDS", "1800", default="6 hours", set_by=_BOTH),
    ] = None
    memory: Annotated[
        Size | None,
        "Stop a build that holds more memory.",
        About(Group.LIMITS, "SIZE", "4G", default="80% of the machine's"),
    ] = None
    max_processes: Annotated[
        Count, "Stop a build that has more processes and threads.", About(Group.LIMITS, "N", "4096")
    ] = 2048
    max_disk: Annotated[
        Size, "Stop a build that takes more disk space.", About(Group.LIMITS, "SIZE", "60G")
    ] = Size(30 * 10**9)
    max_output: Annotated[
        Size, "Stop a build that prints more.", About(Group.LIMITS, "SIZE", "1G")
    ] = Size(200 * 10**6)
    max_page_size: Annotated[
        Size,
        "Refuse an index page that is larger, once decompressed.",
        About(Group.LIMITS, "SIZE", "200M"),
    ] = Size(100 * 10**6)
    max_download_size: Annotated[
        Size, "Refuse a larger download.", About(Group.LIMITS, "SIZE", "8G")
    ] = Size(4 * 10**9)
    max_unpacked_size: Annotated[
        Size,
        "Refuse an archive that unpacks to more. Another value also allows an sdist that is "
        "compressed like a bomb.",
        About(Group.LIMITS, "SIZE", "16G"),
    ] = Size(8 * 10**9)
    max_wheel_size: Annotated[
        Size, "Refuse a built wheel that is larger.", About(Group.LIMITS, "SIZE", "4G")
    ] = Size(2 * 10**9)
    max_members: Annotated[
        Count, "Refuse an archive that has more members.", About(Group.LIMITS, "N", "500000")
    ] = 200_000
    max_rounds: Annotated[
        Count, "Give up resolving after this many rounds.", About(Group.LIMITS, "N", "50000")
    ] = 10_000
    max_depth: Annotated[
        Count,
        "Refuse builds of build requirements that nest deeper.",
        About(Group.LIMITS, "N", "12"),
    ] = 8

    @classmethod
    def load(
        cls,
        flags: Mapping[str, object] | None = None,
        file: Path | None = None,
        project: Path | None = None,
    ) -> "Settings":
        """Read settings from `flags` (by field name), then the environment, then the TOML file.

        The `[tool.builder]` of `project`, a pyproject.toml, comes before that file.
        """
        tables = {}
        if project:
            tables[f"{project}: tool.builder"] = project_table(project, DECLARED.values())
        return load_settings(cls, "BUILDER_", "settings.toml", flags or {}, file, tables=tables)

    def replace(self, **changes: object) -> "Settings":
        """Return a copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)

    @property
    def target_is_named(self) -> bool:
        """Say whether anybody has named a target, be it the default one."""
        return not isinstance(self.target, _Unnamed)

    def inputs(self, group: Group | None = None) -> list[object]:
        """List the values that a result's key hashes, or those of one group.

        Farms store keys, so a slot whose setting is no longer an input stays, and holds False.
        """
        by_slot = {
            slot: getattr(self, name)
            for name, setting in DECLARED.items()
            if (slot := setting.about.slot) is not None and group in (None, setting.about.group)
        }
        values = [by_slot.get(slot, False) for slot in range(max(by_slot, default=-1) + 1)]
        return values if any(values[_FIRST_SLOTS:]) else values[:_FIRST_SLOTS]

    @property
    def variables(self) -> dict[str, str]:
        """What `env` sets in a build, by name."""
        for text in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*=[^\0]*", text, re.ASCII):
                raise UsageError(f"--env takes NAME=VALUE, not {text.partition('=')[0]!r}.")
        return dict(text.split("=", 1) for text in self.env)

    @property
    def job_count(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))


DECLARED = declarations(Settings)
"""Every setting, by the name of its field."""


def names_in(*groups: Group) -> frozenset[str]:
    """Return the names of the settings in these groups."""
    return frozenset(name for name, each in DECLARED.items() if each.about.group in groups)


def names_set_by(setter: Setter) -> frozenset[str]:
    """Return the names of the settings that a project, or a farm's job, may set."""
    return frozenset(name for name, each in DECLARED.items() if setter in each.about.set_by)
