"""A build's inputs alone: its record, less all that differs between two builds from them."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from builder.platforms import Platform, Word
from builder.records.digest import inputs_digest
from builder.records.model import (
    BuildRequirement,
    Crate,
    DebianPackage,
    Filename,
    Record,
    Source,
    Stage,
    Wheel,
)
from builder.records.recipe import Recipe, Sha256

DebianLine = Annotated[
    str, Meta(pattern=r"^[a-z0-9][a-z0-9.+-]+ \S+ [\w-]+ \d{1,18} [0-9a-f]{64} \S+\Z")
]
"""A Debian package on one line: name, version, architecture, size, sha256 and URL."""


class LockTable(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="kebab"):
    """A table below `tool.builder` in a lock. TOML has no null, so defaults are left out."""


class SourceInput(LockTable, frozen=True, kw_only=True):
    filename: Filename
    sha256: Sha256
    url: str | None = None

    @classmethod
    def of(cls, source: Source) -> "SourceInput":
        return cls(filename=source.filename, sha256=source.sha256, url=source.url)


class RequirementInput(LockTable, frozen=True, kw_only=True):
    name: str
    version: str
    filename: Filename
    sha256: Sha256
    url: str | None = None
    stage: Stage = "build"
    build: "Inputs | None" = None


class Inputs(LockTable, frozen=True, kw_only=True):
    revision: int = 0
    source: SourceInput
    platform: Platform | None = None
    """A lock leaves it out where it is that of the whole wheelhouse."""
    tags: tuple[Word, ...] = ()
    allow_network: bool = False
    recipe: Recipe = Recipe()
    environment: dict[str, str] = {}
    requirements: tuple[RequirementInput, ...] = ()
    crates: tuple[Crate, ...] = ()
    debian_packages: tuple[DebianLine, ...] = ()
    rust_tools: tuple[DebianLine, ...] = ()
    """The host-speed tools, where Rust makes them inputs."""

    def with_nested(self) -> Iterator["Inputs"]:
        """Yield these, and the inputs of each build requirement that was built."""
        yield self
        for pin in self.requirements:
            yield from pin.build.with_nested() if pin.build else ()


def inputs_of(record: Record) -> Inputs | None:
    """Return a build's inputs, unless its record does not pin them all."""
    source, wheel = record.source, record.wheel
    if not (source and wheel and record.host.pinned):
        return None
    return Inputs(
        revision=record.revision,
        source=SourceInput.of(source),
        platform=record.platform,
        tags=wheel.tags,
        allow_network=record.allow_network,
        recipe=record.recipe,
        environment=record.environment,
        requirements=tuple(map(_requirement_input, record.build_requirements)),
        crates=record.crates,
        debian_packages=tuple(map(_as_line, record.debian_packages)),
        rust_tools=tuple(_as_line(p) for p in record.host.tool_packages if record.host_speed_rust),
    )


def planned_record(inputs: Inputs, outline: Record) -> Record:
    """Describe a build from `inputs`. The `outline` has its target, its host and its wheel."""

    def requirement(pin: RequirementInput) -> BuildRequirement:
        wheel = Wheel(filename=pin.filename, size=0, sha256=pin.sha256)
        own = replace(
            outline,
            package=pin.name,
            version=pin.version,
            wheel=wheel,
            warnings=(),
            apt_dependencies=(),
        )
        return BuildRequirement(
            name=pin.name,
            version=pin.version,
            sha256=pin.sha256,
            filename=pin.filename,
            url=pin.url,
            stage=pin.stage,
            record=planned_record(pin.build, own) if pin.build else None,
        )

    source, tools = inputs.source, tuple(map(debian_package, inputs.rust_tools))
    record = replace(
        outline,
        platform=inputs.platform or outline.platform,
        wheel=outline.wheel and replace(outline.wheel, tags=inputs.tags),
        source=Source(filename=source.filename, url=source.url, sha256=source.sha256),
        build_requirements=tuple(map(requirement, inputs.requirements)),
        recipe=inputs.recipe,
        allow_network=inputs.allow_network,
        environment=inputs.environment,
        crates=inputs.crates,
        host_speed_rust=bool(tools),
        debian_packages=tuple(map(debian_package, inputs.debian_packages)),
        host=replace(outline.host, tool_packages=tools),
    )
    return replace(record, inputs_digest=inputs_digest(record))


def _requirement_input(pin: BuildRequirement) -> RequirementInput:
    return RequirementInput(
        name=pin.name,
        version=pin.version,
        filename=pin.filename,
        sha256=pin.sha256,
        url=pin.url,
        stage=pin.stage,
        build=inputs_of(pin.record) if pin.record else None,
    )


def _as_line(deb: DebianPackage) -> str:
    return f"{deb.name} {deb.version} {deb.architecture} {deb.size} {deb.sha256} {deb.url}"


def debian_package(line: str) -> DebianPackage:
    """Read a `DebianLine`."""
    name, version, machine, size, sha256, url = line.split()
    return DebianPackage(
        name=name, version=version, architecture=machine, size=int(size), sha256=sha256, url=url
    )
