"""Distributions, what they need, and what they were built from, as a CycloneDX document."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename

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

from builder.records.model import DebianPackage, Record
from builder.records.storage import with_nested
from builder.records.wheelhouse import NeededPackage
from builder.sbom.distribution import Distribution
from builder.sbom.graph import applying_requirements
from builder.sbom.licences import licences_of
from builder.util.text import printable
from builder.version import __version__

_SUITES = ("bullseye", "bookworm", "trixie", "forky")
_BUILD_INPUT = "build-input"
_SUBJECT = "subject"


def bill_of_materials(
    distributions: Sequence[Distribution],
    debs: Sequence[tuple[NeededPackage, str | None]] = (),
    *,
    single: bool = False,
) -> str:
    """Return CycloneDX 1.6 JSON. With `single`, it is about its one distribution.

    `debs` are Debian packages that are shipped beside the wheels, each with its target.
    """
    parts = _Parts()
    wheels = [parts.add_distribution(each) for each in distributions]
    for wheel, requirements in zip(wheels, applying_requirements(distributions), strict=True):
        for requirement, providers in requirements:
            wheel.note("requires-dist", str(requirement))
            wheel.depends_on.update(wheels[index].ref for index in providers)
    bundled = [parts.add_debian("bundled", *each) for each in debs]
    bom = Bom(components=[part.finish() for part in parts.by_ref.values()])
    bom.metadata.timestamp = None  # type: ignore[assignment]  # It would differ each time.
    tool = Component(name="builder", version=__version__, type=ComponentType.APPLICATION)
    bom.metadata.tools.components.add(tool)
    edges = {part.ref: part.depends_on for part in parts.by_ref.values()}
    edges[_SUBJECT] = {part.ref for part in (*wheels, *bundled)}
    bom.metadata.component = subject = _subject(wheels[0].component if single else None)
    refs = {each.bom_ref.value: each.bom_ref for each in (subject, *bom.components)}
    bom.dependencies = [
        Dependency(refs[ref], [Dependency(refs[other]) for other in others - {ref}])
        for ref, others in edges.items()
    ]
    document = json.loads(JsonV1Dot6(bom).output_as_string())
    del document["serialNumber"]
    serial = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(document, sort_keys=True))
    return json.dumps(document | {"serialNumber": serial.urn}, indent=2, sort_keys=True) + "\n"


def _subject(wheel: Component | None) -> Component:
    """Describe what the bill is about. A wheel is among the components too, where scanners look."""
    if not wheel:
        return Component(name="wheelhouse", type=ComponentType.APPLICATION, bom_ref=_SUBJECT)
    return Component(
        name=wheel.name,
        version=wheel.version,
        purl=wheel.purl,
        hashes=wheel.hashes,
        licenses=wheel.licenses,
        bom_ref=_SUBJECT,
    )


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
        if each.target:
            wheel.note("target", each.target)
        uses = [self.add_debian("needed", package, each.target) for package in each.needs]
        uses += (self._add("carried", url.name, None, url) for url in each.declared)
        for member in each.libraries:
            uses.append(
                self._add("carried", basename(member), None, None, ref=f"{wheel.ref}/{member}")
            )
        if record:
            names = record.wheel.debian_packages if record.wheel else ()
            carried = (package for package in record.debian_packages if package.name in names)
            uses += (self.add_debian("carried", package, each.target) for package in carried)
            uses += self._crates("carried", record)
            for part in self._inputs(record):
                part.note("input-of", wheel.ref)
        wheel.depends_on.update(part.ref for part in uses)
        return wheel

    def _inputs(self, top: Record) -> Iterator[_Part]:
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
                yield self.add_debian(_BUILD_INPUT, package, record.target)
            if record is not top:
                yield from self._crates(_BUILD_INPUT, record)

    def _crates(self, role: str, record: Record) -> Iterator[_Part]:
        for crate in record.crates:
            purl = PackageURL("cargo", None, crate.name, crate.version)
            yield self._add(role, crate.name, crate.sha256, purl, crate.url)

    def add_debian(
        self, role: str, package: DebianPackage | NeededPackage, target: str | None
    ) -> _Part:
        suite = (target or "").partition("-")[0]
        qualifiers = {"arch": package.architecture or "", "distro": suite * (suite in _SUITES)}
        purl = PackageURL("deb", "debian", package.name, package.version, qualifiers)
        return self._add(role, package.name, package.sha256, purl)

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
            with suppress(InvalidUriException):
                kind = ExternalReferenceType.DISTRIBUTION
                part.component.external_references.add(ExternalReference(type=kind, url=XsUri(url)))
        return part
