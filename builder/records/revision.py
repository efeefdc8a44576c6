"""The revision of builder's own part of a build: its shims, specs, repairs and emulated CPU.

The code of earlier revisions is not kept. A record of one is built again with today's, and gives
the same wheel unless one of the faults below had reached it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from builder.records.model import Record
from builder.records.storage import with_nested

REVISION = 1

_OUR_MODULES = re.compile(r"(encodings/__init__|sitecustomize)\.pyc?$|base_library\.zip$")


@dataclass(frozen=True)
class _MendedFault:
    revision: int
    """The first one without it."""
    description: str
    could_reach: Callable[[Record], bool]


_FAULTS = (
    _MendedFault(
        1,
        "C was generated again at Cython's language level 2, whatever it had been made with",
        lambda record: bool(record.recipe.cythonize),
    ),
    _MendedFault(
        1,
        "link-time optimisation at host speed gave wrong floating-point constants",
        lambda record: record.platform.hardware.bits == 32 and "lto1" in record.host_speed_tools,
    ),
    _MendedFault(
        1,
        "the host's assembler computed with 64 bits",
        lambda record: record.platform.hardware.bits == 32 and "as" in record.host_speed_tools,
    ),
    _MendedFault(
        1,
        "a build that copied Python's own modules got builder's additions to them",
        lambda record: any(map(_OUR_MODULES.search, record.wheel.members if record.wheel else ())),
    ),
    _MendedFault(
        1,
        "some flags and constants meant something else at host speed",
        lambda record: bool(record.host_speed_tools),
    ),
    _MendedFault(
        1,
        "a program that was started with an empty environment saw a newer CPU",
        lambda record: any(pin.name == "scons" for pin in record.build_requirements),
    ),
    _MendedFault(
        1,
        "QEMU's CPU had AES and SHA instructions, which the target's lacks",
        lambda record: record.platform.machine == "aarch64" and bool(record.host.emulator),
    ),
    _MendedFault(
        1,
        "QEMU showed its own /proc/cpuinfo in place of the target's",
        lambda record: bool(re.search(r"version ([89]|\d\d)\.", record.host.emulator or "")),
    ),
    _MendedFault(
        1,
        "the 32-bit libraries that --manylinux put in a wheel did not load with 16 KB pages",
        lambda record: (
            record.platform.hardware.bits == 32
            and bool(record.wheel and record.wheel.debian_packages)
        ),
    ),
)


def explain_difference(record: Record) -> str:
    """Name the mended faults that may be why a record's wheel does not come out the same."""
    faults = [
        fault.description
        for fault in _FAULTS
        if any(
            each.revision < fault.revision and fault.could_reach(each)
            for each in with_nested(record)
        )
    ]
    maker = f"builder {record.host.builder} made this record, at revision {record.revision}"
    if record.revision > REVISION:
        return f"{maker}, and this one has revision {REVISION}. Upgrade builder."
    if not faults:
        return ""
    return (
        f"{maker}. Since then, faults were mended that may have reached its wheel: "
        f"{'; '.join(faults)}. Build the wheel again, or verify it with that release."
    )
