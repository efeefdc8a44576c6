"""The system calls that a container may not make.

The engines' default profiles refuse to turn off address randomization, so that objects which hash
by address would change their order from run to run. A default cannot be amended, only replaced.
This one refuses what they keep from a process without capabilities.
"""

import errno
import socket

_REFUSED = (
    *("add_key", "keyctl", "request_key"),
    *("bpf", "fanotify_init", "kcmp", "perf_event_open", "syslog", "userfaultfd"),
    *("io_uring_enter", "io_uring_register", "io_uring_setup"),
    *("migrate_pages", "move_pages", "open_by_handle_at", "quotactl", "quotactl_fd"),
    *("modify_ldt", "sysfs", "uselib", "ustat", "vm86", "vm86old"),
    *("chroot", "mount", "pivot_root", "setns", "umount", "umount2"),
    *("fsconfig", "fsmount", "fsopen", "fspick", "mount_setattr", "move_mount", "open_tree"),
)
# A user namespace is not among them: Docker's guest gets its ids from one. Its capabilities reach
# nothing without one of these.
_NAMESPACE_FLAGS = {
    "time": 0x80,
    "mount": 0x20000,
    "cgroup": 0x2000000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "pid": 0x20000000,
    "network": 0x40000000,
}
_REFUSED_SOCKETS = (socket.AF_ALG, socket.AF_VSOCK)
# A call in a convention that is not listed kills the process, and the twin is a 32-bit program.
_CONVENTIONS = {"X86_64": "X86", "AARCH64": "ARM"}


def profile() -> dict[str, object]:
    """Return the profile, in the form that Docker and Podman both read."""
    rules = [
        _refuse(*_REFUSED),
        # A filter cannot read its flags. On this error, the C library uses `clone` instead.
        _refuse("clone3", error=errno.ENOSYS),
        *(_refuse("clone", "unshare", bits=flag, are=flag) for flag in _NAMESPACE_FLAGS.values()),
        *(_refuse("socket", bits=0xFFFFFFFF, are=family) for family in _REFUSED_SOCKETS),
    ]
    conventions = [
        {"architecture": f"SCMP_ARCH_{wide}", "subArchitectures": [f"SCMP_ARCH_{narrow}"]}
        for wide, narrow in _CONVENTIONS.items()
    ]
    return {"defaultAction": "SCMP_ACT_ALLOW", "archMap": conventions, "syscalls": rules}


def _refuse(*names: str, error: int = errno.EPERM, bits: int = 0, are: int = 0) -> object:
    """Make a rule for these calls, or only for those whose first argument's `bits` `are` so."""
    tests = [{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": bits, "valueTwo": are}]
    return {
        "names": names,
        "action": "SCMP_ACT_ERRNO",
        "errnoRet": error,
        "args": tests if bits else [],
    }
