"""In-toto statements with SLSA provenance. `docs/formats.md` describes the build types."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from posixpath import basename
from typing import Any

import msgspec

from builder.records.model import DebianPackage, Record
from builder.version import __version__

STATEMENT = "https://in-toto.io/Statement/v1"
PROVENANCE = "https://slsa.dev/provenance/v1"
BY_HAND = "urn:builder:run"

Statement = dict[str, Any]


def of_build(
    record: Record, record_file: Mapping[str, str], builder_id: str = BY_HAND
) -> Statement:
    """Say how a wheel was built. `record_file` has the name and sha256 of the stored record."""
    wheel, host = record.wheel, record.host
    assert wheel
    subjects = dict.fromkeys((wheel.filename, *wheel.aliases), wheel.sha256) | dict(record_file)
    definition = {
        "buildType": "urn:builder:wheel:1",
        "externalParameters": {
            "package": record.package,
            "version": record.version,
            "target": record.target,
            "recipe": msgspec.to_builtins(record.recipe),
            "allowNetwork": record.allow_network,
        },
        "internalParameters": {
            "platform": msgspec.to_builtins(record.platform),
            "environment": record.environment,
        },
        "resolvedDependencies": list(_inputs(record)),
    }
    builder = {
        "id": builder_id,
        "version": {"builder": host.builder},
        "builderDependencies": list(map(_debian, host.tool_packages)),
    }
    started = msgspec.to_builtins(record.started)
    return _statement(
        subjects, definition, {"builder": builder, "metadata": {"startedOn": started}}
    )


def of_rebuild(
    record: Record, record_file: Mapping[str, str], builder_id: str, started: datetime
) -> Statement:
    """Say that a build from a record's inputs has just given the record's wheel again."""
    claim = of_build(record, record_file)
    claim["predicate"]["runDetails"] = {
        "builder": {"id": builder_id, "version": {"builder": __version__}},
        "metadata": {"startedOn": msgspec.to_builtins(started)},
    }
    return claim


def of_wheelhouse(files: Mapping[str, str], pinned: Mapping[str, str], target: str) -> Statement:
    """Vouch for `files`, and say which of them a lock or an index lists. Both map to sha256."""
    definition = {
        "buildType": "urn:builder:wheelhouse:1",
        "externalParameters": {"target": target},
        "resolvedDependencies": [_resource(*each) for each in pinned.items()],
    }
    builder = {"id": BY_HAND, "version": {"builder": __version__}}
    return _statement(files, definition, {"builder": builder})


def for_whole_folder(claim: Statement) -> Statement:
    """Add that the folder has one statement that names every file, so that its loss shows."""
    definition = claim["predicate"]["buildDefinition"]
    definition.setdefault("internalParameters", {})["wholeFolder"] = True
    return claim


def _statement(subjects: Mapping[str, str], definition: object, details: object) -> Statement:
    return {
        "_type": STATEMENT,
        "subject": [_resource(*each) for each in subjects.items()],
        "predicateType": PROVENANCE,
        "predicate": {"buildDefinition": definition, "runDetails": details},
    }


def _inputs(record: Record) -> Iterator[dict[str, object]]:
    assert record.source
    for file in (record.source, *record.build_requirements, *record.crates):
        yield _resource(file.filename, file.sha256, file.url)  # type: ignore[attr-defined]
    for download in record.recipe.downloads:
        yield _resource(basename(download.path), download.sha256, download.url)
    if python := record.platform.python_archive:
        yield _resource(python.filename, python.sha256, python.url)
    yield from map(_debian, record.debian_packages)


def _debian(package: DebianPackage) -> dict[str, object]:
    name = f"{package.name}_{package.version}_{package.architecture}.deb"
    return _resource(name, package.sha256, package.url)


def _resource(name: str, sha256: str, url: str | None = None) -> dict[str, object]:
    resource: dict[str, object] = {"name": name, "digest": {"sha256": sha256}}
    return resource | {"uri": url} if url else resource
