"""What the build attributes of 32-bit ARM code ask of a CPU. The numbers are the ARM EABI's."""

from collections.abc import Mapping

from builder.machines import MACHINES, Machine

Attributes = Mapping[str, int]

_ARCHITECTURES = {8: "ARMv6T2", 10: "ARMv7", 14: "ARMv8", 22: "ARMv9"}
_FLOATING_POINT = {3: "VFPv3", 4: "VFPv3", 5: "VFPv4", 6: "VFPv4", 7: "ARMv8 FP", 8: "ARMv8 FP"}
_SIMD = {1: "NEON", 2: "NEON", 3: "ARMv8 NEON", 4: "ARMv8.1 NEON"}
_WORDS = {
    "TAG_CPU_ARCH": _ARCHITECTURES,
    "TAG_FP_ARCH": _FLOATING_POINT,
    "TAG_ADVANCED_SIMD_ARCH": _SIMD,
}


def features_beyond(attributes: Attributes, machine: Machine) -> list[str]:
    """What the code may use that a `machine` need not have."""
    return [
        _WORDS[tag].get(value, f"{tag.lower()} {value}")
        for tag, allowed in zip(_WORDS, machine.arm_attributes, strict=False)
        if (value := attributes.get(tag, 0)) not in allowed
    ]


def runs_on_armv6(attributes: Attributes) -> bool:
    """Code that does not state its architecture gets no benefit of the doubt."""
    return "TAG_CPU_ARCH" in attributes and not features_beyond(attributes, MACHINES["armv6l"])


def is_for_microcontroller(attributes: Attributes) -> bool:
    return attributes.get("TAG_CPU_ARCH_PROFILE") in (ord("M"), ord("R"))
