"""The digest that ties a record to its inputs.

Records and farms store digests, so what is hashed is listed here by name and never changes. An
input that is added later is hashed only when it is set.
"""

import msgspec

from builder.cache.store import digest
from builder.platforms import Platform
from builder.records.model import Record

_ALWAYS_HASHED = (
    *("machine", "architecture", "triplet", "python", "glibc", "cpu"),
    *("cores", "cpuinfo", "kernel", "hostname", "page_size"),
)


def inputs_digest(record: Record) -> str | None:
    """Hash all that decides the wheel's bytes. A record with no source has no digest."""
    if record.source is None:
        return None
    return digest(
        record.source.sha256,
        [(r.name, r.version, r.stage, r.sha256) for r in record.build_requirements],
        [(p.name, p.version, p.sha256) for p in record.debian_packages],
        [(crate.name, crate.version, crate.sha256) for crate in record.crates],
        [p.sha256 for p in record.host.tool_packages if record.host_speed_rust],
        platform_inputs(record.platform),
        record.recipe,  # It omits its defaults.
        record.environment,
        record.allow_network,
    )


def platform_inputs(platform: Platform) -> dict[str, object]:
    """Return the fields of schema 1, and any later one that is not at its default."""
    return {
        field.name: getattr(platform, field.name)
        for field in msgspec.structs.fields(platform)
        if field.name in _ALWAYS_HASHED or getattr(platform, field.name) != field.default
    }
