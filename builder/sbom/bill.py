"""Distributions, what they need, and what they were built from, as a CycloneDX document."""

import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename
from typing import Any

from cyclonedx.exception.model import InvalidUriException
from cyclonedx.model import (
    ExternalReference,
    ExternalReferenceType,
    HashAlgorithm,
    HashType,
    Property,
    XsUri,
)
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.model.dependency import Dependency
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from builder.index.repositories import is_repository
from builder.records.model import DebianPackage, Record
from builder.records.storage import with_nested
from builder.records.wheelhouse import NeededPackage
from builder.sbom.debian import RELEASES, suite_of
from builder.sbom.distribution import Distribution
from builder.sbom.graph import applying_requirements
from builder.sbom.licences import licences_of, named_licence
from builder.util.text import printable
from builder.version import __version__

_BUILD_INPUT = "build-input"
_SUBJECT = "subject"
_SYSTEM = "system"


@dataclass(frozen=True)
class BundledDeb:
    """A Debian package that is shipped beside the wheels."""

    package: NeededPackage
    suite: str | None
    licences: Sequence[str]


def bill_of_materials(
    distributions: Sequence[Distribution],
    debs: Sequence[BundledDeb] = (),
    requested: Collection[str] = (),
    system: Sequence[tuple[NeededPackage, str | None]] = (),
) -> str:
    """Return CycloneDX 1.6 JSON. `requested` are the projects that were asked for, if known.

    `system` are the Debian packages whose modules are used, each with its suite.
    """
    parts = _Parts()
    wheels = [parts.add_distribution(each) for each in distributions]
    for wheel, requirements in zip(wheels, applying_requirements(distributions), strict=True):
        for requirement, providers in requirements:
            wheel.note("requires-dist", str(requirement))
            wheel.depends_on.update(wheels[index].ref for index in providers)
    for deb in debs:
        part = parts.add_debian("bundled", deb.package, deb.suite)
        part.component.licenses = list(map(named_licence, deb.licences))
    used = {parts.add_debian("needed", *each).ref for each in system}
    shipped = [part for part in parts.by_ref.values() if part.roles != {_BUILD_INPUT}]
    bom = Bom(components=[part.finish() for part in parts.by_ref.values()])
    bom.metadata.timestamp = None  # type: ignore[assignment]  # It would differ each time.
    tool = Component(name="builder", version=__version__, type=ComponentType.APPLICATION)
    bom.metadata.tools.components.add(tool)
    edges = {part.ref: part.depends_on for part in shipped}
    edges[_SUBJECT] = {p.ref for p in shipped if p.roles & {"distribution", "bundled", _SYSTEM}}
    edges[_SUBJECT] |= used
    bom.metadata.component = subject = _subject(wheels, requested)
    refs = {each.bom_ref.value: each.bom_ref for each in (subject, *bom.components)}
    bom.dependencies = [
        Dependency(refs[ref], [Dependency(refs[other]) for other in others - {ref}])
        for ref, others in edges.items()
    ]
    document = _with_formulation(json.loads(JsonV1Dot6(bom).output_as_string()), edges.keys())
    del document["serialNumber"]
    serial = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(document, sort_keys=True))
    return json.dumps(document | {"serialNumber": serial.urn}, indent=2, sort_keys=True) + "\n"


def _with_formulation(document: dict[str, Any], shipped: Collection[str]) -> dict[str, Any]:
    """Move the build inputs out of `components`, all of which scanners take to be installed."""
    inputs = [each for each in document["components"] if each["bom-ref"] not in shipped]
    return document | {
        "components": [each for each in document["components"] if each["bom-ref"] in shipped],
        "dependencies": [each for each in document["dependencies"] if each["ref"] in shipped],
        "formulation": [{"components": inputs}] if inputs else [],
    }


def _subject(wheels: Sequence["_Part"], requested: Collection[str]) -> Component:
    """Describe the one project that the rest is there for. It is among the components too."""
    required = {ref for wheel in wheels for ref in wheel.depends_on - {wheel.ref}}
    asked = [each for each in wheels if each.component.name in requested] or wheels
    tops = [each.component for each in [e for e in asked if e.ref not in required] or asked]
    if len({top.purl for top in tops}) != 1:
        return Component(name="wheelhouse", type=ComponentType.APPLICATION, bom_ref=_SUBJECT)
    top = tops[0]
    subject = Component(name=top.name, version=top.version, licenses=top.licenses, bom_ref=_SUBJECT)
    if len(wheels) == 1:
        subject.purl, subject.hashes = top.purl, top.hashes
    else:  # With a purl, a scanner would count the project twice.
        subject.type = ComponentType.APPLICATION
    return subject


@dataclass
class _Part:
    """A component, while several wheels may still add to it."""

    component: Component
    roles: set[str] = field(default_factory=set)
    depends_on: set[str] = field(default_factory=set)

    @property
    def ref(self) -> str:
        return str(self.component.bom_ref.value)

    def note(self, name: str, value: str) -> None:
        self.component.properties.add(Property(name=f"builder:{name}", value=printable(value)))

    def finish(self) -> Component:
        for role in self.roles:
            self.note("role", role)
        is_shipped = self.roles != {_BUILD_INPUT}
        self.component.scope = ComponentScope.REQUIRED if is_shipped else ComponentScope.EXCLUDED
        return self.component


class _Parts:
    def __init__(self) -> None:
        self.by_ref: dict[str, _Part] = {}

    def add_distribution(self, each: Distribution) -> _Part:
        purl, record = PackageURL("pypi", None, each.name, each.version), each.record
        wheel = self._add("distribution", each.name, each.sha256, purl)
        wheel.component.licenses = licences_of(each.metadata)
        wheel.note("filename", each.filename)
        wheel.note("origin", each.origin)
        if each.suite:
            self._system(each.suite)
        if each.target:
            wheel.note("target", each.target)
        uses = [self.add_debian("needed", package, each.suite) for package in each.needs]
        uses += (self._add("carried", p.name, None, p) for p in each.declared)
        for member in each.libraries:
            uses.append(
                self._add("carried", basename(member), None, None, ref=f"{wheel.ref}/{member}")
            )
        if record:
            if record.source and is_repository(url := record.source.url or ""):
                _refer(wheel.component, ExternalReferenceType.VCS, url)
            names = record.wheel.debian_packages if record.wheel else ()
            carried = (package for package in record.debian_packages if package.name in names)
            uses += (self.add_debian("carried", package, each.suite) for package in carried)
            uses += self._crates("carried", record)
            for part in self._inputs(record):
                part.note("input-of", wheel.ref)
        wheel.depends_on.update(part.ref for part in uses)
        return wheel

    def _inputs(self, top: Record) -> Iterator[_Part]:
        suite = suite_of(top.target, top.platform)
        for record in with_nested(top):
            for file in (record.source, record.platform.python_archive):
                if file:
                    yield self._file(file.filename, file.sha256, file.url)
            for pin in record.build_requirements:
                purl = PackageURL("pypi", None, pin.name, pin.version)
                yield self._add(_BUILD_INPUT, purl.name, pin.sha256, purl, pin.url)
            for download in record.recipe.downloads:
                yield self._file(basename(download.path), download.sha256, download.url)
            tools = record.host.tool_packages if record.host_speed_rust else ()
            for package in (*record.debian_packages, *tools):
                yield self.add_debian(_BUILD_INPUT, package, suite)
            if record is not top:
                yield from self._crates(_BUILD_INPUT, record)

    def _crates(self, role: str, record: Record) -> Iterator[_Part]:
        for crate in record.crates:
            purl = PackageURL("cargo", None, crate.name, crate.version)
            yield self._add(role, crate.name, crate.sha256, purl, crate.url)

    def add_debian(
        self, role: str, package: DebianPackage | NeededPackage, suite: str | None
    ) -> _Part:
        if isinstance(package, DebianPackage):
            package = NeededPackage.of(package.name, package)
        qualifiers = {"arch": package.architecture or "", "distro": suite or ""}
        purl = PackageURL("deb", "debian", package.name, package.version, qualifiers)
        part = self._add(role, package.name, package.sha256, purl)
        if role != _BUILD_INPUT and suite:
            self._system(suite).depends_on.add(part.ref)
        if role != _BUILD_INPUT and package.source:
            # Trivy looks up vulnerabilities by this, and else by the binary package's name.
            source = Property(name="aquasecurity:trivy:SrcName", value=printable(package.source))
            part.component.properties.add(source)
        return part

    def _system(self, suite: str) -> _Part:
        part = self._add(_SYSTEM, "debian", None, None, ref=f"debian-{suite}")
        part.component.type = ComponentType.OPERATING_SYSTEM
        part.component.version = RELEASES[suite]
        return part

    def _file(self, name: str, sha256: str, url: str | None) -> _Part:
        part = self._add(_BUILD_INPUT, name, sha256, None, url)
        part.component.type = ComponentType.FILE
        return part

    def _add(
        self,
        role: str,
        name: str,
        sha256: str | None,
        purl: PackageURL | None,
        url: str | None = None,
        ref: str | None = None,
    ) -> _Part:
        ref = ref or str(purl or name)
        if sha256 and not (purl and purl.type == "cargo"):
            ref += f"@sha256:{sha256:.12}"  # One release has several files.
        if ref not in self.by_ref:
            version = purl.version if purl else None
            self.by_ref[ref] = _Part(
                Component(name=printable(name), version=version, purl=purl, bom_ref=ref)
            )
        part = self.by_ref[ref]
        part.roles.add(role)
        if sha256:
            part.component.hashes.add(HashType(alg=HashAlgorithm.SHA_256, content=sha256))
        if url and url.startswith(("https://", "http://")):
            _refer(part.component, ExternalReferenceType.DISTRIBUTION, url)
        elif url and is_repository(url):
            _refer(part.component, ExternalReferenceType.VCS, url)
        return part


def _refer(component: Component, kind: ExternalReferenceType, url: str) -> None:
    with suppress(InvalidUriException):
        component.external_references.add(ExternalReference(type=kind, url=XsUri(url)))
