"""The boards that `--test-on` boots: each is a CPU and one of Debian's kernels, under a name."""

from dataclasses import dataclass
from typing import Literal

from builder.errors import UsageError

BoardName = Literal["pi2", "pi4", "pi5"]


@dataclass(frozen=True, kw_only=True)
class Board:
    name: BoardName
    machines: tuple[str, ...]
    """Those of the targets that it runs."""
    cpu: str
    """QEMU's name for it."""
    gibibytes: int
    """Its memory."""
    architecture: str
    """Debian's name for the kernel's."""
    kernel: str
    """The Debian package that depends on the newest kernel of its kind."""
    page_size: int = 4096
    model: str
    compatible: tuple[str, ...]
    """The board and its chip, as the device tree names them."""
    revision: str
    """Raspberry Pi's code for the model, in hexadecimal."""


_ROWS = (
    Board(
        name="pi2",
        machines=("armv7l",),
        cpu="cortex-a7",
        gibibytes=1,
        architecture="armhf",
        kernel="linux-image-armmp",
        model="Raspberry Pi 2 Model B Rev 1.1",
        compatible=("raspberrypi,2-model-b", "brcm,bcm2836"),
        revision="a01041",
    ),
    Board(
        name="pi4",
        machines=("armv7l", "aarch64"),
        cpu="cortex-a72",
        gibibytes=4,
        architecture="arm64",
        kernel="linux-image-arm64",
        model="Raspberry Pi 4 Model B Rev 1.4",
        compatible=("raspberrypi,4-model-b", "brcm,bcm2711"),
        revision="c03114",
    ),
    Board(
        name="pi5",
        machines=("armv7l", "aarch64"),
        cpu="cortex-a76",
        gibibytes=8,
        architecture="arm64",
        kernel="linux-image-arm64-16k",
        page_size=16384,
        model="Raspberry Pi 5 Model B Rev 1.0",
        compatible=("raspberrypi,5-model-b", "brcm,bcm2712"),
        revision="d04170",
    ),
)
BOARDS: dict[str, Board] = {row.name: row for row in _ROWS}


def boards_for(names: tuple[str, ...], target: str, machine: str) -> list[Board]:
    """Return each named board once. Raise UsageError if one is not for the target's machine."""
    boards = [BOARDS[name] for name in dict.fromkeys(names)]
    for board in boards:
        if machine not in board.machines:
            fitting = " or ".join(row.name for row in _ROWS if machine in row.machines)
            raise UsageError(
                f"--test-on {board.name} is for {' and '.join(board.machines)} targets, "
                f"and {target} is {machine}.",
                hint=f"Test that target on {fitting}."
                if fitting
                else f"No {machine} board can be booted. Test that target without --test-on.",
            )
    return boards
