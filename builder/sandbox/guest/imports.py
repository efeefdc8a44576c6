"""Imports the named modules, and says which fail and which libraries they look for in vain.

An argument is a module, `MODULE:FUNCTION` for a command, or `MODULE=FILE` for an extension.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from types import FrameType
else:
    import _signal as signal  # The other imports enum, which is slow under QEMU.

_HARDWARE = ("/dev/", "/sys/", "/proc/cpuinfo", "/proc/device-tree")
_PATIENCE = 60


def tell(*fields: str) -> None:
    # Past sys.stdout, which a module may have replaced, and on a line of its own.
    line = "\t".join(" ".join(field.split())[:1000] for field in fields)
    os.write(1, f"\n{line}\n".encode(errors="replace"))


def audit(event: str, arguments: tuple[object, ...]) -> None:
    if event == "open" and str(arguments[0]).startswith(_HARDWARE):
        if arguments[0] not in (os.devnull, "/dev/urandom"):
            tell("probed")
    elif event == "subprocess.Popen":  # find_library asks ldconfig.
        frame: FrameType | None = sys._getframe()
        while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (
            "ctypes.util",
            "find_library",
        ):
            frame = frame.f_back
        if frame:
            tell("sought", str(frame.f_locals.get("name")))


def telling_cause(error: BaseException) -> BaseException:
    """Return the import system's own error, where a package has raised another in its place."""
    cause: BaseException | None = error
    for _ in range(20):
        if isinstance(cause, SyntaxError) or (isinstance(cause, ImportError) and cause.name):
            return cause
        cause = cause and (cause.__cause__ or cause.__context__)
    return error


def try_import(subject: str) -> bool:
    tell("importing", subject)
    module, _, attributes = subject.partition(":")
    try:
        __import__(module)
        value = sys.modules[module] if attributes else None
        for name in filter(None, attributes.split(".")):
            value = getattr(value, name)
    except BaseException as error:
        cause = telling_cause(error)
        missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
        kind = "SyntaxError" if isinstance(cause, SyntaxError) else type(cause).__name__
        tell("unimportable", subject, kind, str(cause), str(missing or ""))
        return False
    return True


def try_load(path: str) -> None:
    """Load an extension in a process of its own, without running its module's code."""
    import _ctypes

    if (child := os.fork()) == 0:
        signal.alarm(_PATIENCE)
        try:
            _ctypes.dlopen(os.path.join(SITE_PACKAGES, path), os.RTLD_NOW)
        except OSError as error:
            tell("unloadable", path, str(error).replace(f"{SITE_PACKAGES}/{path}: ", ""))
        finally:
            os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        tell("unloadable", path, f"it crashed while loading (status {status})")


def tell_of_libraries(loader_log: str) -> None:
    """Read what the dynamic loader wrote under LD_DEBUG=files."""
    with open(loader_log, errors="replace") as lines:
        for line in lines:
            name, _, event = line.partition("file=")[2].partition(" [0];  ")
            if "/" in name:
                continue
            if event.startswith("generating link map"):
                tell("loaded", name)
            elif event.startswith("dynamically loaded") and "/libc.so" not in event:
                tell("opened", name)


def main(arguments: list[str]) -> None:
    del sys.argv[1:], sys.path[0]  # A distribution may have modules named like ours.
    del os.environ["LD_DEBUG"]
    loader_log = f"{os.environ.pop('LD_DEBUG_OUTPUT')}.{os.getpid()}"
    sys.addaudithook(audit)
    failed: tuple[str, ...] = ()
    unloaded = []
    for argument in arguments:
        subject, _, path = argument.partition("=")
        is_blocked = subject.startswith(failed) and ":" not in subject
        if is_blocked or not try_import(subject):
            failed += (f"{subject}.",)
            unloaded += [path] if path else []
    tell("importing", "")
    if os.path.exists(loader_log):
        tell_of_libraries(loader_log)
    for path in unloaded:
        try_load(path)
    os._exit(0)  # A thread that a module started would otherwise keep us waiting.


if __name__ == "__main__":
    SITE_PACKAGES = next(each for each in sys.path if each.endswith("site-packages"))
    main(sys.argv[1:])
