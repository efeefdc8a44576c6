"""Imports the named modules, and says which fail and which libraries they look for in vain.

The first argument is how many distributions to import at once. Each other is a module,
`MODULE:FUNCTION` for a command, `MODULE=FILE` for an extension, or `--` between two distributions.
Without those, it waits for the host to install a wheel and to name them in a file.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from types import FrameType
    from typing import NoReturn
else:
    import _signal as signal  # The other imports enum, which is slow under QEMU.

_HARDWARE = ("/dev/", "/sys/", "/proc/cpuinfo", "/proc/device-tree")
_PATIENCE = 60
_LONGEST_FIELD = 1000
_READING = ("open", "os.listdir", "os.scandir")
_STARTING = ("os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen")
_ANY_FILE = "*"

used = {name.partition(".")[0] for name in sys.modules}
"""What has been read in site-packages, by its first name there. A .pth file may have imported."""


def tell(*fields: str) -> None:
    # Past sys.stdout, which a module may have replaced, and on a line of its own.
    line = "\t".join(" ".join(field.split())[:_LONGEST_FIELD] for field in fields)
    os.write(1, f"\n{line}\n".encode(errors="replace"))


def note_use(path: str) -> None:
    if path.startswith(f"{SITE_PACKAGES}/"):
        inside = path[len(SITE_PACKAGES) + 1 :].removeprefix("__pycache__/")
        used.add(_ANY_FILE if "/../" in path else inside.partition("/")[0].partition("-")[0])
    elif path.startswith(f"{sys.prefix}/") and path != SITE_PACKAGES:
        used.add(_ANY_FILE)


def audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _READING and isinstance(path := arguments[0], (str, bytes, os.PathLike)):
        note_use(os.fsdecode(path))
    elif event in _STARTING:
        used.add(_ANY_FILE)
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


def tell_of_uses() -> None:
    with open("/proc/self/maps", errors="replace") as mappings:
        for line in mappings:
            note_use(line[line.find("/") :].rstrip())
    names = " ".join(list(used))
    tell("used", names if len(names) < _LONGEST_FIELD else _ANY_FILE)


def import_distribution(arguments: list[str], loader_log: str) -> NoReturn:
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
    tell_of_uses()
    os._exit(0)  # A thread that a module started would otherwise keep us waiting.


def warm_up(forks: int) -> None:
    """Load more of the standard library for all forks, the more of them there are."""
    sys.path.insert(0, os.path.dirname(__file__))
    preloading = __import__("preloading")
    del sys.path[0], sys.modules["preloading"]
    preloading.preload(preloading.COMMON[:forks])


def move_into(folder: str, loader_log: str) -> None:
    """Give this fork its own session, home, temporary files, output and loader's log."""
    os.setsid()
    for name in ("HOME", "TMPDIR"):
        os.environ[name] = f"{folder}/{name.lower()}"
        os.makedirs(os.environ[name])
    os.chdir(os.environ["HOME"])
    with open(f"{folder}/output", "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(1, 2)
    loaders = next(
        int(number)
        for number in os.listdir("/proc/self/fd")
        if os.path.realpath(f"/proc/self/fd/{number}") == loader_log
    )
    with open(loader_log, "rb") as so_far, open(f"{folder}/loader", "ab") as own:
        own.write(so_far.read())
        os.dup2(own.fileno(), loaders)


def import_in_forks(distributions: list[list[str]], jobs: int, loader_log: str) -> None:
    """Import each in a fork of its own, and pass on the output of those that end well."""
    warm_up(len(distributions))
    waiting, temporary = list(enumerate(distributions)), os.environ["TMPDIR"]
    running: dict[int, int] = {}
    while waiting or running:
        if waiting and len(running) < jobs:
            number, arguments = waiting.pop(0)
            if (child := os.fork()) == 0:
                try:
                    move_into(f"{temporary}/{number}", loader_log)
                    import_distribution(arguments, f"{temporary}/{number}/loader")
                finally:
                    os._exit(1)
            running[child] = number
            continue
        child, status = os.wait()
        number = running.pop(child)
        if status == 0:
            with open(f"{temporary}/{number}/output", "rb") as output:
                sys.stdout.buffer.write(output.read())
            sys.stdout.flush()
        tell("ended", str(number))


def wait_for_arguments() -> str:
    path, start = f"{sys.prefix}/.arguments", time.monotonic()
    while not os.access(path, os.F_OK):
        if time.monotonic() - start > _PATIENCE / 2:  # A longer build gains nothing from us.
            os._exit(1)
        time.sleep(0.01)
    sys.path_importer_cache.clear()
    with open(path, "rb") as file:
        return file.read().decode()


def main(jobs: str, *arguments: str) -> None:
    del sys.argv[1:], sys.path[0]  # A distribution may have modules named like ours.
    del os.environ["LD_DEBUG"]
    loader_log = f"{os.environ.pop('LD_DEBUG_OUTPUT')}.{os.getpid()}"
    subjects = " ".join(arguments) or wait_for_arguments()
    distributions = [each.split() for each in subjects.split(" -- ")]
    if len(distributions) == 1:
        import_distribution(distributions[0], loader_log)
    import_in_forks(distributions, int(jobs), loader_log)
    os._exit(0)


if __name__ == "__main__":
    SITE_PACKAGES = next(each for each in sys.path if each.endswith("site-packages"))
    main(*sys.argv[1:])
