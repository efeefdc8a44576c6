"""Tells an import that fails anywhere from one that may work on a board."""

import re
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from posixpath import basename, dirname, relpath

import msgspec
from packaging.version import Version

from builder.boards import Board
from builder.errors import Cause, WarningKind
from builder.pipeline.checks.import_runner import ImportFailure, Trial
from builder.pipeline.checks.model import Problem, Subject, problem
from builder.platforms import Platform
from builder.recipes.diagnosis import Diagnosis, findings
from builder.recipes.repairs import mendable_in_a_wheel
from builder.records.model import BuildWarning, Verdict
from builder.wheels import contents
from builder.wheels.archive import WheelArchive
from builder.wheels.inspection import Inspection

_MOST_NAMED = 3
_LARGEST = 10**8
_LOADER_REFUSES = re.compile(
    r"undefined symbol: |version .\S+. not found|wrong ELF class|invalid ELF|unexpected reloc"
    r"|ELF load command .* not (page-|properly )aligned"
)
_NO_LIBRARY = re.compile(r"([\w.+-]+): cannot open shared object file")
_NO_ENTRY_POINT = "does not define module export function"
_FAULT_IN_THE_CODE = re.compile(
    r"NameError: |AttributeError: module |ImportError: cannot import name|SystemError: "
)
_OF_A_DEVICE = re.compile(r"/dev/|/sys/|gpio|permission|peripheral", re.IGNORECASE)
# A board can have these without pip: Debian packages them apart from Python, venv installs them,
# or they come with Raspberry Pi OS.
_OF_THE_BOARD = {
    *("_tkinter", "tkinter", "turtle", "_gdbm", "ensurepip", "pip", "apt", "apt_pkg", "dbus", "gi"),
    *("RPi", "lgpio", "libcamera", "pykms", "smbus", "spidev"),
}
_OF_THE_BOARD_BEFORE_3_12 = {"distutils", "lib2to3", "pkg_resources", "setuptools"}
_MENDING = "Try another release, or mend it with a patch in a recipe."
_IF_IT_WANTS_A_BOARD = (
    "If it wants a Pi or a display, or you do not use that part, you lose nothing."
)
_WITHOUT_IT = "If the package imports without it, it may be slower or lack a feature."


@dataclass(frozen=True)
class Importing:
    """One wheel's trial, and the circumstances that decide what a failure in it shows."""

    archive: WheelArchive
    platform: Platform
    trial: Trial
    is_alone: bool
    """Whether its dependencies were not installed."""
    is_named: bool
    """False for a dependency, which the application may never import."""
    is_ours: bool
    only_on_a_board: bool = False
    """Whether each of these imports has succeeded without a board's kernel."""
    from_debian: Mapping[str, str] = field(default_factory=dict)
    """The Debian package of each of `sought_modules` that has one."""
    outdated: Collection[str] = ()
    """The sonames that its binaries need, and of which the target has another version."""

    @property
    def sought_modules(self) -> set[str]:
        """Name the missing modules for which it matters whether Debian has them."""
        missing = (
            module
            for failure in filter(self._is_worth_saying, self.trial.failures)
            if (module := self._strangers_module(failure)) in _OF_THE_BOARD or self._breaks(failure)
        )
        return {*missing} - {"", "pip"}

    def problems(self) -> Iterator[Problem]:
        """Yield one problem for each kind: the worst."""
        groups: dict[tuple[WarningKind, bool], list[ImportFailure]] = {}
        for failure in filter(self._is_worth_saying, self.trial.failures):
            group = groups.setdefault((_kind(failure), self._breaks(failure)), [])
            if all(each.message != failure.message for each in group):
                group.append(failure)
        for (kind, is_broken), failures in groups.items():
            if not is_broken and (kind, True) in groups:
                continue
            harmless = _WITHOUT_IT if kind is WarningKind.LOAD else _IF_IT_WANTS_A_BOARD
            hint, module = _MENDING if is_broken else harmless, self._strangers_module(failures[0])
            if module and is_broken:
                hint = f"It does not require what has {module:.100}. Name that too, with --deps."
            if module in self.from_debian or module in _OF_THE_BOARD - {"pip"}:
                hint = from_apt_hint(module, self.from_debian.get(module))
            found = problem(
                kind, _sentences([*map(describe_failure, failures)]), hint, is_broken=is_broken
            )
            if all(map(self._strangers_module, failures)):
                found = Problem(msgspec.structs.replace(found.warning, lacks=module))
            yield found
        if not any(kind is WarningKind.LOAD for kind, _ in groups) and self.trial.unloadable:
            said = [
                f"{path} does not load: {why:.300}." for path, why in self.trial.unloadable.items()
            ]
            yield problem(WarningKind.LOAD, _sentences(said), _WITHOUT_IT)

    @cached_property
    def _modules(self) -> contents.Importable:
        return contents.importable(self.archive.name, self.archive.names)

    @cached_property
    def _lacks_dependencies(self) -> bool:
        markers = self.platform.markers() | {"extra": ""}
        wanted = (each.marker for each in contents.requirements(self.archive))
        return self.is_alone and any(not marker or marker.evaluate(markers) for marker in wanted)

    def _is_worth_saying(self, failure: ImportFailure) -> bool:
        if _NO_ENTRY_POINT in failure.message and self._is_a_plain_library(failure.subject):
            return False
        if failure.subject in self._modules.inner_extensions and failure.missing_module:
            return False  # It serves an optional dependency.
        is_a_part = self._modules.main and failure.subject not in self._modules.main
        if is_a_part and ":" not in failure.subject and self._is_an_extras(failure):
            return False
        # With its dependencies away, any other error may come of that.
        is_own = _is_native(failure) or _kind(failure) is WarningKind.LOAD
        is_own = is_own or failure.exception == "SyntaxError" or self._lacks_own_module(failure)
        return is_own or not self._lacks_dependencies

    def _breaks(self, failure: ImportFailure) -> bool:
        """Say whether a failure keeps the package, or a command of it, from working anywhere."""
        modules, is_native = self._modules, _is_native(failure)
        if is_native and self.is_named and self.only_on_a_board:
            return True
        public = {name for name in modules.outermost if name[0] != "_"} or {*modules.outermost}
        if modules.main or failure.subject not in public:
            is_essential = failure.subject in modules.main or ":" in failure.subject
        else:  # No name says which is the package, and the others may be stray files.
            is_essential = is_native or public.isdisjoint(self.trial.imported)
        return is_essential and (is_native or (self.is_named and self._fails_anywhere(failure)))

    def _fails_anywhere(self, failure: ImportFailure) -> bool:
        if failure.exception == "SyntaxError" or _NO_ENTRY_POINT in failure.message:
            return True
        if library := _NO_LIBRARY.search(failure.message):
            # One that ctypes opens, or that another's build linked to, may be a board's own.
            is_linked = self.is_ours and failure.exception == "ImportError"
            return library[1] in self.outdated or (is_linked and not self._lacks_dependencies)
        if self._lacks_own_module(failure):
            return True
        if self.trial.probed_hardware:
            return False
        if module := self._strangers_module(failure):
            is_old = Version(self.platform.python_series) < Version("3.12")
            of_the_board = _OF_THE_BOARD | (_OF_THE_BOARD_BEFORE_3_12 if is_old else set())
            # A wheelhouse's virtual environment sees none of Debian's modules unless it is told to.
            is_hidden = module in self.from_debian and not self.is_alone
            return not ((module in of_the_board and not is_hidden) or self._is_an_extras(failure))
        if self.only_on_a_board and not self.trial.timed_out:
            return not _OF_A_DEVICE.search(failure.message)
        return bool(_FAULT_IN_THE_CODE.match(f"{failure.exception}: {failure.message}"))

    def _is_a_plain_library(self, module: str) -> bool:
        """Say whether a file is only named like an extension, and is not one for Python 2."""
        file = contents.compiled_modules(self.archive.names).get(module, "")
        old_entry_point = f"\0init{module.rpartition('.')[2]}\0".encode()
        members = [name for name in self.archive.names if file and name.endswith(file)]
        return any(old_entry_point not in self.archive.read(name, _LARGEST) for name in members)

    def _is_an_extras(self, failure: ImportFailure) -> bool:
        """Say whether the missing module is named like a requirement that was not installed."""
        module = self._strangers_module(failure).lower().replace("_", "-")
        wanted = (each.name.lower() for each in contents.requirements(self.archive) if each.marker)
        return bool(module) and any(module in name for name in wanted)

    def _lacks_own_module(self, failure: ImportFailure) -> bool:
        missing = failure.missing_module
        is_inside = any(missing.startswith(f"{name}.") for name in self._modules.outermost)
        # A dependency may add to the same package, as jaraco.text does to jaraco.
        top = missing.partition(".")[0].lower().replace("_", "-")
        names = (
            each.name.lower().replace("_", "-") for each in contents.requirements(self.archive)
        )
        return is_inside and not any(name.startswith(top) for name in names)

    def _strangers_module(self, failure: ImportFailure) -> str:
        return "" if self._lacks_own_module(failure) else failure.missing_module.partition(".")[0]


def on_a_board(importing: Importing, elsewhere: Trial, board: Board) -> Iterator[BuildWarning]:
    """Yield what a board's kernel shows of a wheel, beyond what its trial showed `elsewhere`."""
    trial, failed = importing.trial, {each.subject: each for each in elsewhere.failures}
    failures = tuple(
        each
        for each in trial.failures
        if each.subject not in failed or (_is_native(each) and not _is_native(failed[each.subject]))
    )
    unloadable = {k: v for k, v in trial.unloadable.items() if k not in elsewhere.unloadable}
    trial = msgspec.structs.replace(trial, failures=failures, unloadable=unloadable)
    for warning, _ in replace(importing, trial=trial, only_on_a_board=True).problems():
        yield msgspec.structs.replace(warning, message=f"On {board.name}: {warning.message}")


def from_apt_hint(module: str, package: str | None) -> str:
    """Say how to get a missing module from apt, given its Debian package if that is known."""
    if package:
        return (
            f"Debian has {module} in {package}: add --system-package {package}. "
            "If an index has it too, you can require that project instead."
        )
    return (
        f"If the board gets {module} from apt, name its package with --system-package, "
        "for a target whose sources have it."
    )


def alone(subject: Subject, trial: Trial) -> Importing:
    is_ours = bool(subject.build)
    importing = Importing(subject.archive, subject.platform, trial, True, is_ours, is_ours)
    return replace(importing, from_debian=subject.from_debian)


def importing_alone(subject: Subject) -> Iterator[Problem]:
    if not (trial := subject.trial):
        return
    importing = alone(subject, trial)
    errors = [*(each.message for each in trial.failures), *trial.unloadable.values()]
    for warning, _ in importing.problems():
        leads = [*_leads(errors, subject.inspection)] if warning.kind == WarningKind.LOAD else []
        yield Problem(warning, leads)


def traced(problems: Sequence[Problem]) -> list[Problem]:
    """Blame a broken import on what the wheel lacks, where it names a module that was left out."""
    gaps = (WarningKind.DROPPED_EXTENSION, WarningKind.MISSING_MODULES)
    gap = next((each for each in problems if each.warning.kind in gaps), None)
    for each in problems:
        failed = each.warning
        is_broken = failed.kind == WarningKind.IMPORT and failed.verdict is Verdict.BROKEN
        names = re.findall(r"No module named '([\w.]+)'|cannot import name '(\w+)'", failed.message)
        if gap and is_broken and any(a + b in gap.warning.message for a, b in names):
            message = f"{gap.warning.message} So {failed.message}"
            kind = WarningKind(gap.warning.kind)
            joined = problem(kind, message, _MENDING, is_broken=True, findings=gap.findings)
            return [joined, *(other for other in problems if other not in (gap, each))]
    return list(problems)


def _leads(errors: Sequence[str], inspection: Inspection) -> Iterator[Diagnosis]:
    """Yield the link flags that may let an extension load."""
    yield from mendable_in_a_wheel(findings(errors))
    for soname in dict.fromkeys(_NO_LIBRARY.findall("\n".join(errors))):
        places = [each.path for each in inspection.binaries if basename(each.path) == soname]
        for user in (each for each in inspection.binaries if places and soname in each.needed):
            way = relpath(f"/{dirname(places[0])}", f"/{dirname(user.path)}")
            if re.fullmatch(r"[\w./-]+", way, re.ASCII):
                yield Diagnosis(
                    Cause.BAD_WHEEL,
                    f"{user.path} does not find {soname}, which is in the wheel.",
                    rule="run-path",
                    category="link-flag",
                    flag=f"-rpath=$ORIGIN/{way}".removesuffix("/."),
                )


def _is_native(failure: ImportFailure) -> bool:
    """Say whether compiled code crashed, or does not fit what it is loaded with."""
    return bool(failure.signal or failure.blames_numpy or _LOADER_REFUSES.search(failure.message))


def _kind(failure: ImportFailure) -> WarningKind:
    if failure.signal == signal.SIGILL:
        return WarningKind.CPU
    if failure.blames_numpy:
        return WarningKind.NUMPY
    is_the_loaders = _LOADER_REFUSES.search(failure.message) or _NO_LIBRARY.search(failure.message)
    return WarningKind.LOAD if is_the_loaders else WarningKind.IMPORT


def describe_failure(failure: ImportFailure) -> str:
    what = f"The command at {failure.subject:.100}" if ":" in failure.subject else None
    reason = ": ".join(filter(None, (failure.exception, failure.message.rstrip(".!"))))
    return f"{what or f'import {failure.subject:.100}'} fails: {reason:.300}."


def _sentences(sentences: Sequence[str]) -> str:
    more = len(sentences) - _MOST_NAMED
    return " ".join([*sentences[:_MOST_NAMED], *([f"So do {more} more."] if more > 0 else [])])
