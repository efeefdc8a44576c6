"""The file names that a wheel has earned."""

import msgspec

from builder.records.model import Wheel


def named_for_its_code(wheel: Wheel, machine: str, *, fits_armv6: bool) -> Wheel:
    """Name an ARMv6 target's wheel: ARMv6 code gets both names, newer code only the newer."""
    if machine != "armv6l" or not wheel.filename.endswith("_armv6l.whl"):
        return wheel
    newer = wheel.filename.replace("_armv6l.whl", "_armv7l.whl")
    if fits_armv6:
        return msgspec.structs.replace(wheel, aliases=(newer,))
    return msgspec.structs.replace(wheel, filename=newer)
