"""How this machine runs a target's programs: by itself, or through QEMU and binfmt_misc."""

import os
import re
import shutil
import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.errors import BuildFailure, Cause
from builder.machines import MACHINES, Machine, host_machine
from builder.platforms import Platform
from builder.sandbox import programs
from builder.sandbox.trial_program import trial_program

BINFMT = Path("/proc/sys/fs/binfmt_misc")
SYSCTL = Path("/proc/sys")
INSTALL_HANDLER = (
    "Run `sudo apt install qemu-user-static binfmt-support && sudo update-binfmts --enable`. "
    "From Ubuntu 26.04 on, install qemu-user-binfmt instead."
)
_INSTALL_QEMU = (
    "Run `sudo apt install qemu-user-static`. From Ubuntu 26.04 on, install qemu-user instead."
)

_ARMHF_ALIGNMENT = 4096
"""Debian's armhf programs do not load on larger pages."""

NEW_NAMESPACES = ("unshare", "--user", "--map-root-user", "--mount")
# Since Linux 6.7 a user namespace has handlers of its own. Before, the mount is refused.
_REGISTER = f'mount -t binfmt_misc none {BINFMT} && printf %s "$0" >{BINFMT}/register && exec "$@"'
# Kernel setting, the value that forbids user namespaces, and one that allows them.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "16384"),
)


def host_architecture() -> str:
    """Debian's name for this machine."""
    return host_machine().architecture


def host_platform(target: Platform) -> Platform:
    """Return the platform of the same suite on this machine."""
    host = host_machine()
    return msgspec.structs.replace(
        target,
        machine=host.name,
        architecture=host.architecture,
        triplet=host.triplet,
        page_size=4096,
        start_files=None,
        python_archive=None,
    )


@dataclass(frozen=True)
class Emulator:
    qemu: Path | None
    """None for a handler that is out of sight."""
    rule: str | None
    """What to register with binfmt_misc, unless the host already has."""

    def describe(self) -> str:
        if not self.qemu:
            return "the kernel's binfmt handler"
        with suppress(OSError, IndexError):
            version = subprocess.run([self.qemu, "--version"], capture_output=True, text=True)
            return version.stdout.splitlines()[0]
        return self.qemu.name

    def registration(self) -> list[str]:
        """A command prefix, for use as root of new user and mount namespaces only."""
        if self.rule and not shutil.which("mount"):
            raise missing_program("mount", "mount")
        return ["sh", "-c", _REGISTER, self.rule] if self.rule else []

    def can_be_registered(self) -> bool:
        with suppress(OSError, BuildFailure):
            command = [*NEW_NAMESPACES, *self.registration(), "true"]
            return not subprocess.run(command, capture_output=True).returncode
        return False


def emulator_for(platform: Platform) -> Emulator | None:
    """Return what runs the target's code, or None where the host does so itself."""
    if runs_natively(platform):
        return None
    machine = platform.hardware
    if not machine.exit_instructions:
        raise BuildFailure(Cause.HOST, f"builder cannot emulate {platform.triplet}.")
    name = machine.family
    if registered := _registered_interpreter(f"qemu-{name}"):
        return Emulator(registered, None)
    if not has_own_handlers() and not (BINFMT / "status").exists() and kernel_runs(platform):
        return Emulator(None, None)  # As in a container, whose host has registered one.
    if not (qemu := static_qemu(name)):
        raise BuildFailure(Cause.HOST, f"qemu-{name}-static is not installed.", hint=_INSTALL_QEMU)
    return handler_of(Path(qemu), machine)


def handler_of(qemu: Path, machine: Machine) -> Emulator:
    """Return `qemu` as a handler that each sandbox registers for itself."""
    magic = b"\x7fELF" + struct.pack("<BBB9xHH", machine.bits // 32, 1, 1, 2, machine.elf_machine)
    # Any OS ABI; executables and position-independent executables alike.
    mask = b"\xff" * 7 + b"\x00" + b"\xff" * 8 + b"\xfe\xff\xff\xff"
    # F opens QEMU now, so that the root need not hold it. P keeps argv[0].
    fields = (f"qemu-{machine.family}", "M", "", _escaped(magic), _escaped(mask), str(qemu), "PF")
    separator = "|" if ":" in str(qemu) else ":"
    return Emulator(qemu, separator + separator.join(fields))


def static_qemu(name: str, path: str | None = None) -> str | None:
    """Find QEMU for a machine. One that names a loader would not find it in the target's root."""
    for program in (f"qemu-{name}-static", f"qemu-{name}"):
        if found := shutil.which(program, path=path or programs.search_path()):
            with open(found, "rb") as file:
                if b"/ld-linux" not in file.read(4096):
                    return found
    return None


def has_own_handlers() -> bool:
    """Say whether a user namespace can register binfmt handlers for itself."""
    return [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 7]


def runs_natively(platform: Platform) -> bool:
    host = host_architecture()
    narrower = {row.architecture: row.also_runs for row in MACHINES.values()}
    if narrower.get(host) == platform.architecture:
        if os.sysconf("SC_PAGE_SIZE") > _ARMHF_ALIGNMENT:  # As on a Pi 5.
            return False
        # Only a CPU that can run 32-bit code accepts the 32-bit personality.
        with suppress(OSError):
            return not subprocess.run(
                ["setarch", "linux32", "true"], capture_output=True
            ).returncode
    return host == platform.architecture


def qemu_environment(platform: Platform) -> dict[str, str]:
    return {"QEMU_CPU": platform.cpu, "QEMU_UNAME": platform.kernel}


def missing_program(program: str, package: str) -> BuildFailure:
    return BuildFailure(
        Cause.HOST, f"{program} is not installed.", hint=f"Run `sudo apt install {package}`."
    )


def explain_namespaces(lines: Sequence[str]) -> BuildFailure | None:
    """Why an engine that printed `lines` got no user namespace or no handler in it, if so."""
    for setting, forbids, allows in _SWITCHES:
        with suppress(OSError):
            if SYSCTL.joinpath(*setting.split(".")).read_text().strip() == forbids:
                message = f"This machine forbids user namespaces ({setting} is {forbids})."
                hint = f"Run `sudo sysctl {setting}={allows}`; to keep it, add it to /etc/sysctl.d."
                return BuildFailure(Cause.HOST, message, hint=hint, lines=lines)
    if any("binfmt_misc" in line for line in lines):
        message = "No binfmt handler for QEMU is registered, and one of our own needs Linux 6.7."
        return BuildFailure(Cause.HOST, message, hint=INSTALL_HANDLER, lines=lines)
    return None


def _registered_interpreter(handler: str) -> Path | None:
    with suppress(OSError, ValueError):
        state, interpreter, flags, *_ = (BINFMT / handler).read_text().splitlines()
        if state == (BINFMT / "status").read_text().strip() == "enabled" and "F" in flags:
            return Path(interpreter.partition(" ")[2]).resolve()
    return None


def kernel_runs(platform: Platform) -> bool:
    """Say whether a program for the platform starts here, with no handler of ours."""
    with suppress(OSError), open(os.memfd_create("trial"), "wb", buffering=0) as file:
        file.write(trial_program(platform))
        path = f"/proc/self/fd/{file.fileno()}"
        return not subprocess.run([path], pass_fds=[file.fileno()]).returncode
    return False


def _escaped(data: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in data)
