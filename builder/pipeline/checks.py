"""What is checked of every wheel that we build."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename
from typing import Self

from builder.errors import BuildFailure, Cause
from builder.events import Event, Output
from builder.pipeline.ahead import Ahead
from builder.pipeline.attempt import Attempt, Built
from builder.pipeline.workshop import Workshop
from builder.records.model import BuildWarning
from builder.records.recipe import Recipe
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import GUEST_CODE, Command, Mount, Sandbox
from builder.sandbox.session import open_sandbox
from builder.sandbox.watch import limits_for
from builder.targets.configure import BUILD, owners
from builder.util.trees import make_folder
from builder.wheels.archive import WheelArchive, open_wheel, unpack
from builder.wheels.inspection import Inspection, compiled_modules, inspect

# On every Debian system, and so not worth naming.
EVERYWHERE = {"libc6", "libgcc-s1"}
_BUILDING_EXTENSION = re.compile(r"building '([\w./]+)' extension")
_COMPILING = re.compile(r" -c \S{1,300}\.(c|cc|cpp|cxx) -o ")
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class Verdict:
    warnings: tuple[BuildWarning, ...]
    apt_dependencies: tuple[str, ...]
    fits_armv6: bool
    evidence: tuple[str, ...]
    """Output in which a repair may find the reason for a warning."""


class Checker:
    """For one attempt."""

    def __init__(self, shop: Workshop, recipe: Recipe) -> None:
        self._shop = shop
        self._recipe = recipe
        self._boards = Ahead(self._open_board)
        # A build that adds Debian packages needs others on the board, and nobody knows which.
        self._may_guess = not recipe.apt

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._boards.__exit__()

    def notice(self, event: Event) -> None:
        """Starts the sandbox for the load check as soon as the build compiles something."""
        lines = event.lines if self._may_guess and isinstance(event, Output) else ()
        if command := next(filter(None, map(_COMPILING.search, lines)), None):
            self._may_guess = False
            needed = () if command[1] == "c" else ("libstdc++6",)
            self._boards.guess(sorted({*needed, *self._recipe.runtime_apt}))

    def check(self, attempt: Attempt, built: Built, published: Iterable[str]) -> Verdict:
        """`published` are the compiled modules of the release's own wheels."""
        root = attempt.setup.prepared.root
        with (
            self._shop.cache.scratch("check") as folder,
            open_wheel(built.path, built.wheel.filename, self._shop.settings) as wheel,
        ):
            inspection = inspect(wheel, root.platform, folder)
            _refuse_foreign(inspection, built)
            needed = set(owners(root.path, inspection.external_libraries).values())
            packages = sorted((needed - EVERYWHERE) | set(self._recipe.runtime_apt))
            warnings, unloadable = list(inspection.warnings), []
            try:
                unloadable = self._load(wheel, inspection.extensions, packages)
            except BuildFailure as failure:
                if failure.cause is not Cause.INDEX_UNAVAILABLE or self._shop.settings.strict:
                    raise
                message = f"The extensions were not test-loaded. {failure.message}"
                warnings.append(BuildWarning("unchecked", message))
        warnings += (BuildWarning("load", text) for text in unloadable)
        evidence = list(unloadable)
        dropped = _dropped_extensions(attempt.output, built)
        if dropped:
            message = f"These extensions failed to compile and were left out: {', '.join(dropped)}."
            warnings.append(BuildWarning("dropped-extension", message))
            evidence += attempt.output
        if lacking := sorted({*published} - {*dropped} - compiled_modules(built.wheel.members)):
            message = f"The release's published wheels also have: {', '.join(lacking[:50])}."
            warnings.append(BuildWarning("missing-modules", message))
        return Verdict(tuple(warnings), tuple(packages), inspection.fits_armv6, tuple(evidence))

    def _load(
        self, wheel: WheelArchive, extensions: Sequence[str], packages: Sequence[str]
    ) -> list[str]:
        """Why extensions do not load where only Python and `packages` are installed."""
        if not extensions:
            return []
        problems: list[str] = []

        def collect(lines: Sequence[str]) -> None:
            for fields in (line.split("\t") for line in lines):
                if len(fields) == 3 and fields[0] == "unloadable":
                    problems.append(f"{fields[1]} does not load: {fields[2]:.300}")
            del problems[_MOST_WARNINGS:]

        with self._boards.take(packages) as (sandbox, folder):
            unpack(wheel, folder)
            sandbox.run(
                Command([f"{GUEST_CODE}/load.py", *extensions], BUILD, forked=True), collect
            )
        return problems

    @contextmanager
    def _open_board(self, packages: Sequence[str]) -> Iterator[tuple[Sandbox, Path]]:
        """A sandbox with only Python and `packages`, and the folder that it sees at BUILD."""
        shop = self._shop
        root, limits = shop.runtime_root(packages), limits_for(shop.settings)
        with shop.cache.scratch("load") as folder:
            wheel = make_folder(folder / "wheel")
            spec = guest_view(root.path, root.platform, folder, mounts=[Mount(wheel, BUILD)])
            with open_sandbox(shop.preparer.engine, spec, limits, cancel=shop.cancel) as sandbox:
                yield sandbox, wheel


def _refuse_foreign(inspection: Inspection, built: Built) -> None:
    if inspection.foreign:
        raise BuildFailure(
            Cause.BAD_WHEEL,
            f"{built.wheel.filename} holds code for another machine.",
            hint="The sdist may ship it ready-made. Try another release, or tell its authors.",
            lines=[str(binary) for binary in inspection.foreign[:10]],
        )


def _dropped_extensions(output: Sequence[str], built: Built) -> list[str]:
    started = {match[1] for match in map(_BUILDING_EXTENSION.match, output) if match}
    present = {basename(name).partition(".")[0] for name in built.wheel.members if ".so" in name}
    return sorted(name for name in started if re.split("[./]", name)[-1] not in present)
