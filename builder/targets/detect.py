"""From what a board says of itself to the flags that build for it."""

import re
from dataclasses import dataclass

from packaging.version import Version

from builder.errors import UsageError
from builder.machines import MACHINES
from builder.targets.definition import Target, all_targets

SCRIPT = r"""# Run this on the board, and give what it prints to `builder targets detect -`.
(
  . /etc/os-release
  echo "system=$ID"
  echo "suite=${DEBIAN_CODENAME:-$VERSION_CODENAME}"
  echo "machine=$(uname -m)"
  echo "bits=$(getconf LONG_BIT)"
  echo "architecture=$(dpkg --print-architecture)"
  echo "glibc=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)"
  python3 -c 'import sys; print("python=3.%d%s" % (sys.version_info[1], sys.abiflags))'
) 2>/dev/null
"""
LONGEST_ANSWER = 1 << 16

_FACT = re.compile(r"^[^\S\n]*([a-z]+)=([\w.+-]{0,40})[^\S\n]*$", re.MULTILINE)
_ALWAYS_PRINTED = {"system", "suite", "machine", "bits", "architecture", "glibc"}


@dataclass(frozen=True)
class Choice:
    flags: tuple[str, ...]
    notes: tuple[str, ...]
    """Where the board differs from the target."""


def choose(answer: str) -> Choice:
    """Choose the flags for a board, given what SCRIPT printed there among any other lines."""
    board = dict(_FACT.findall(answer))
    if missing := sorted(_ALWAYS_PRINTED - board.keys()):
        raise UsageError(
            f"That is not what the script prints: it has no `{missing[0]}=` line.",
            hint="Run the script from `builder targets detect` on the board, and copy every line.",
        )
    python = re.match(r"3\.\d{1,3}t?", board.get("python", ""))
    target = _nearest(board, python[0] if python else "")
    flags, notes = ["--target", target.name], []
    if not python:
        notes.append(f"The board has no python3. This is for {target.platform.python_series}.")
    elif python[0] != target.platform.python_series:
        flags += ["--python", python[0]]
    if not _has_suite(target, board["suite"]):
        notes.append(
            f"The board runs {board['system']} {board['suite']}".rstrip()
            + f", and not {target.sources[0].suite}. Its glibc will do, but other libraries that"
            " a wheel links to may differ. --manylinux puts them inside the wheel."
        )
    return Choice(tuple(flags), tuple(notes))


def _nearest(board: dict[str, str], python: str) -> Target:
    machine = _machine(board)
    if not re.fullmatch(r"2\.\d{1,3}", board["glibc"]):
        raise UsageError("The board has no glibc, and every target's wheels need it.")
    targets = [target for target in all_targets() if target.platform.machine == machine]
    if not targets:
        raise UsageError(f"No target is for {machine} machines.", hint="See `builder targets`.")
    old_enough = [t for t in targets if Version(t.platform.glibc) <= Version(board["glibc"])]
    if not old_enough:
        raise UsageError(
            f"The board has glibc {board['glibc']}, and every {machine} target needs a newer one.",
            hint="Upgrade the board's system, or write a target of your own for it.",
        )
    return max(
        old_enough,
        key=lambda target: (
            _has_suite(target, board["suite"]),
            target.platform.python_series == python,
            Version(target.platform.glibc),
        ),
    )


def _machine(board: dict[str, str]) -> str:
    """Name the machine that the system is for, which need not be the kernel's."""
    if board["architecture"] == "armel":
        return "soft-float ARM"
    for system in MACHINES.values():
        is_narrow = board["architecture"] == system.architecture or board["bits"] == "32"
        if is_narrow and board["machine"] in (system.name, *system.newer_kernels):
            return system.name
    return board["machine"] or "unnamed"


def _has_suite(target: Target, suite: str) -> bool:
    return target.sources[0].suite == suite
