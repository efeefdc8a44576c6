"""What a bill of materials says of one wheel, read from the wheel itself."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

import msgspec
from packageurl import PackageURL
from packaging.requirements import Requirement

from builder.index.filenames import parse_requirement
from builder.platforms import Platform
from builder.records.model import Record
from builder.records.wheelhouse import NeededPackage, needs_of
from builder.sbom.debian import suite_of
from builder.settings import Settings
from builder.util.files import sha256_of
from builder.util.metadata import MAX_METADATA_SIZE
from builder.wheels.archive import WheelArchive, open_wheel

_VENDORED_LIBRARY = re.compile(r"[^/]*\.libs/[^/]+\.so[.\w]*")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    filename: str
    sha256: str
    metadata: Message
    declared: Sequence[PackageURL]
    """What the wheel's own bills of materials (PEP 770) say that it carries."""
    libraries: Sequence[str]
    """The members that auditwheel copied into it."""
    origin: str
    """`built`, `published` or `unknown`."""
    record: Record | None
    needs: Sequence[NeededPackage]
    target: str | None
    platform: Platform | None

    @property
    def suite(self) -> str | None:
        return suite_of(self.target, self.platform)

    @property
    def requirements(self) -> list[Requirement]:
        lines = (" ".join(str(line).split()) for line in self.metadata.get_all("Requires-Dist", []))
        return list(filter(None, map(parse_requirement, lines)))


def read_distribution(
    path: Path,
    filename: str,
    settings: Settings,
    *,
    record: Record | None = None,
    origin: str = "built",
    needs: Sequence[NeededPackage] = (),
    target: str | None = None,
    platform: Platform | None = None,
) -> Distribution:
    """Describe a wheel. Its record, if it has one, gives the other arguments."""
    if record:
        needs = needs or needs_of(record)
        target, platform = record.target, record.platform
    with open_wheel(path, filename, settings) as wheel:
        return Distribution(
            name=wheel.name,
            version=str(wheel.version),
            filename=filename,
            sha256=sha256_of(path),
            metadata=wheel.metadata,
            declared=[
                url for url in _declared(wheel) if (url.type, url.name) != ("pypi", wheel.name)
            ],
            libraries=sorted(filter(_VENDORED_LIBRARY.fullmatch, wheel.names)),
            origin=origin,
            record=record,
            needs=needs,
            target=target,
            platform=platform,
        )


class _Component(msgspec.Struct):
    purl: str = ""
    scope: str = "required"


class _Bill(msgspec.Struct):
    components: list[_Component] = []


def _declared(wheel: WheelArchive) -> Iterator[PackageURL]:
    for name in sorted(wheel.names):
        if name.startswith(f"{wheel.dist_info}/sboms/") and name.endswith(".json"):
            components = []
            with wheel.open(name) as file, suppress(ValueError, RecursionError):
                components = msgspec.json.decode(
                    file.read(MAX_METADATA_SIZE), type=_Bill
                ).components
            for component in components:
                with suppress(ValueError):
                    if component.scope != "excluded":
                        yield PackageURL.from_string(component.purl)
