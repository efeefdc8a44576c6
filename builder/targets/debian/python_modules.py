"""The Python modules that Debian packages have put in a root."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.index.filenames import parse_requirement, parse_version
from builder.index.metadata import Metadata
from builder.platforms import Platform
from builder.targets.configure import DIST_PACKAGES, DPKG
from builder.util.metadata import parse_headers
from builder.util.trees import resolve_inside

_RELATED = re.compile(r"(?:^|[,|])\s*([a-z0-9.+-]+)")
_BOUNDED = re.compile(r"\s*(python3-[a-z0-9.+-]+)\s*\(([<=>]+)\s*(?:\d+:)?(\d+(?:\.\d+)*)[^|]*")
# A Debian version goes on after upstream's, so `>>` admits upstream's own.
_OPERATORS = {"<<": "<", "<=": "<=", "=": "==", ">=": ">=", ">>": ">="}
_ABI = re.compile(r"python3-.+-abi\d+")


@dataclass(frozen=True)
class ModulePackage:
    """An installed Debian package, and what it has in `dist-packages`."""

    name: str
    depends: frozenset[str]
    bounds: tuple[tuple[str, str], ...]
    """Those of `depends` that have a version, each with that as a specifier of Python's."""
    provides: frozenset[str]
    modules: frozenset[str]
    """The top-level ones."""
    is_compiled: bool
    distributions: tuple[Metadata, ...]


@dataclass(frozen=True)
class Limit:
    """Which versions of a project can shadow Debian's without harm."""

    requirement: Requirement
    reason: str
    package: ModulePackage
    """The one that would be harmed."""

    @property
    def project(self) -> str:
        return canonicalize_name(self.requirement.name)


@dataclass(frozen=True)
class SystemModules:
    """The packages that --system-package names, and those that they depend on."""

    named: Collection[str] = ()
    packages: Mapping[str, ModulePackage] = field(default_factory=dict)

    @cached_property
    def distributions(self) -> dict[str, Metadata]:
        return {d.name: d for each in self.packages.values() for d in each.distributions}

    @cached_property
    def owners(self) -> dict[str, ModulePackage]:
        """The package of each distribution."""
        return {d.name: each for each in self.packages.values() for d in each.distributions}

    @property
    def modules(self) -> set[str]:
        return {name for each in self.packages.values() for name in each.modules}

    def describe(self, project: str) -> str:
        version, package = self.distributions[project].version, self.owners[project].name
        return f"Debian's {project} {version} ({package})"

    def needed_by(self, package: ModulePackage) -> set[str]:
        """Name a package and all that it depends on, at any depth."""
        found = [package.name]
        for name in found:
            wanted = self.packages[name].depends
            others = (each for each in self.packages.values() if each.name not in found)
            found += [each.name for each in others if wanted & {each.name, *each.provides}]
        return set(found)

    def limits(self, platform: Platform) -> Iterator[Limit]:
        """Yield what each package asks of the distributions, as far as Debian's own comply."""
        for user in self.packages.values():
            for name, owner in self.owners.items():
                if any(map(_ABI.fullmatch, user.depends & owner.provides)):
                    version = self.distributions[name].version
                    alike = Requirement(f"{name}>={version.public},<{version.major + 1}")
                    yield Limit(alike, "it is compiled for that one", user)
            for name, specifier in self._wishes(user, platform):
                other = self.distributions.get(name)
                if other and specifier and specifier.contains(other.version, prereleases=True):
                    wish = Requirement(f"{name}{specifier}")
                    yield Limit(wish, f"it requires {wish}", user)

    def _wishes(
        self, user: ModulePackage, platform: Platform
    ) -> Iterator[tuple[str, SpecifierSet]]:
        """Debian's tools often move a requirement from the metadata to `Depends`, so read both."""
        markers = platform.markers() | {"extra": ""}
        for wish in (r for each in user.distributions for r in each.requirements or ()):
            if not wish.marker or wish.marker.evaluate(markers):
                yield canonicalize_name(wish.name), wish.specifier
        for package, specifier in user.bounds:
            names = (name for name, owner in self.owners.items() if owner.name == package)
            yield from ((name, SpecifierSet(specifier)) for name in names)


def read_system_modules(root: Path, named: Collection[str]) -> SystemModules:
    """Read dpkg's database in a root that has the `named` packages."""
    status = resolve_inside(root, f"{DPKG}/status").read_bytes()
    fields = [parse_headers(stanza.strip()) for stanza in status.split(b"\n\n") if stanza.strip()]
    installed = {e["Package"]: e for e in fields if e.get("Status", "").endswith(" installed")}
    provides = {name: _names_in(each.get("Provides", "")) for name, each in installed.items()}

    def providers(wanted: Collection[str]) -> list[str]:
        return [n for n in installed if n in wanted or not provides[n].isdisjoint(wanted)]

    packages: dict[str, ModulePackage] = {}
    for name in (pending := providers(named)):
        if name not in packages:
            packages[name] = _read_package(root, installed[name])
            pending += providers(packages[name].depends)
    return SystemModules(providers(named), dict(sorted(packages.items())))


def _names_in(relations: str) -> frozenset[str]:
    return frozenset(_RELATED.findall(relations))


def _read_package(root: Path, fields: Message) -> ModulePackage:
    name, depends = (
        fields["Package"],
        ",".join(fields.get(k, "") for k in ("Depends", "Pre-Depends")),
    )
    bounded = filter(None, map(_BOUNDED.fullmatch, depends.split(",")))
    info, prefix = resolve_inside(root, f"{DPKG}/info"), f"{DIST_PACKAGES}/"
    listings = filter(Path.is_file, (info / f"{name}.list", *info.glob(f"{name}:*.list")))
    paths = (line for each in listings for line in os.fsdecode(each.read_bytes()).splitlines())
    files = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
    code = [file for file in files if file.endswith((".py", ".so"))]
    modules = (file.partition("/")[0].partition(".")[0] for file in code)
    # Some have both, and then the .dist-info is the one to believe.
    tops = sorted({file.partition("/")[0] for file in files}, key=lambda t: t.endswith("dist-info"))
    folders = (top for top in tops if top.endswith((".dist-info", ".egg-info")))
    found = filter(None, (_read_metadata(resolve_inside(root, prefix + top)) for top in folders))
    return ModulePackage(
        name,
        depends=_names_in(depends),
        bounds=tuple((m[1], _OPERATORS[m[2]] + m[3]) for m in bounded if m[2] in _OPERATORS),
        provides=_names_in(fields.get("Provides", "")),
        modules=frozenset(filter(str.isidentifier, modules)),
        is_compiled=any(file.endswith(".so") for file in code),
        distributions=tuple({each.name: each for each in found}.values()),
    )


def _read_metadata(path: Path) -> Metadata | None:
    distribution = PathDistribution(path)
    if not any(map(distribution.read_text, ("METADATA", "PKG-INFO", ""))):
        return None
    headers = distribution.metadata
    names, versions = (headers.get_all(key, [""]) for key in ("Name", "Version"))
    if not (names[0] and (version := parse_version(versions[0]))):
        return None
    return Metadata(
        name=canonicalize_name(names[0]),
        version=version,
        requires_python=None,
        requirements=tuple(filter(None, map(parse_requirement, distribution.requires or ()))),
        extras=frozenset(map(canonicalize_name, headers.get_all("Provides-Extra", []))),
    )
