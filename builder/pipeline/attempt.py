"""One run of a package's build, from its sdist to a canonical wheel."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement

from builder import events
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.index.fetcher import Fetcher
from builder.pipeline import sdist
from builder.pipeline.diagnosis import unfolded
from builder.pipeline.environment import Supplied
from builder.pipeline.hooks import DIST, METADATA, SOURCE, HookError, Hooks
from builder.pipeline.identity import identify
from builder.pipeline.release import Release
from builder.pipeline.restart import StartOver
from builder.pipeline.rust.project import locked_crates, uses_rust
from builder.pipeline.rust.registry import fetch_crates, registry_url
from builder.pipeline.rust.toolchain import vendor
from builder.pipeline.site import Site
from builder.pipeline.staging import EPOCH, Setup, apply_patches, place_downloads, variables_for
from builder.pipeline.tracker import Tracker
from builder.records.model import Crate, Stage, Wheel
from builder.records.recipe import Recipe
from builder.settings import Settings
from builder.targets.configure import VENV
from builder.targets.roots import Roots
from builder.util.files import open_untrusted
from builder.util.metadata import MAX_METADATA_SIZE, parse_headers
from builder.wheels.archive import check_tags, open_wheel
from builder.wheels.rewrite import rewrite

_KEPT_LINES = 5000
_KEPT_WIDTH = 1000


class Supplier(Protocol):
    """Where build requirements come from: a resolver, or a record."""

    def __call__(
        self, requirements: Sequence[Requirement], installed: Sequence[Supplied], stage: Stage
    ) -> list[Supplied]:
        """The wheels to add to `installed`, so that all of `requirements` hold."""


@dataclass(frozen=True)
class Built:
    wheel: Wheel
    path: Path
    """In the cache."""


class Attempt:
    """Its attributes say how far it came, whether or not `run` raised."""

    def __init__(
        self,
        release: Release,
        setup: Setup,
        supply: Supplier,
        *,
        crates: Sequence[Crate] | None = None,
        roots: Roots,
        fetcher: Fetcher,
        settings: Settings,
        tracker: Tracker,
        emit: Emit,
    ) -> None:
        """`crates` are a record's, in place of those that the registry has today."""
        self.release, self.setup = release, setup
        self.name, self.version = release.name, release.version
        self.supplied: list[Supplied] = []
        self.environment: Mapping[str, str] = {}
        self.crates: Sequence[Crate] = ()
        self.peak_memory = 0
        self._first_lines: list[str] = []
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._wanted: list[Requirement] = []
        self._supply = supply
        self._roots = roots
        self._fetcher = fetcher
        self._settings = settings
        self._tracker = tracker
        self._emit = emit
        self._pinned_crates = crates

    @property
    def output(self) -> list[str]:
        """The start and the end of what the latest hook printed."""
        return [*self._first_lines, *self._last_lines]

    def run(self, site: Site) -> Built:
        """Raises HookError if the package's code fails, and BuildFailure for all else."""
        try:
            self.unpack(site)
            with self._tracker.track(self.release, self._emit):
                hooks = self.furnish(site)
                self.add_backend_requirements(site, hooks)
                dist_info = self._prepare_metadata(site, hooks)
            self._emit(events.BuildingWheels(self.name))
            self._emit(events.DirectoryCreated(DIST))
            self._emit(events.DestinationChosen(DIST))
            with self._hook(Phase.BUILD):
                filename = hooks.build_wheel(dist_info)
        finally:
            self.peak_memory = site.sandbox.peak_memory
        site.finish()  # So that nothing can change what is read.
        with events.phase(self._emit, Phase.FINISH, self.name):
            return self._finish(site.folder, filename)

    def unpack(self, site: Site) -> None:
        """Lay out the source, and all that the host fetches for it."""
        recipe, release, folder = self.setup.recipe, self.release, site.folder
        source = folder / "build/src"
        with events.phase(self._emit, Phase.FETCH, self.name):
            newest = sdist.unpack(release.archive, release.source.filename, source, self._settings)
            if recipe.rust is None and uses_rust(source, recipe.build_requires):
                raise StartOver(Recipe(rust=True))
            self.environment = variables_for(self.setup, newest)
            if epoch := self.environment.get(EPOCH):
                site.sandbox.set_variables({EPOCH: epoch})
            place_downloads(recipe, self._fetcher, folder)
            if recipe.rust:
                pinned = self._pinned_crates
                self.crates = self._fetch_crates(source) if pinned is None else pinned
                vendor(self.crates, folder, self._roots.cache, self._fetcher, self._settings)

    def _fetch_crates(self, source: Path) -> Sequence[Crate]:
        try:
            crates = locked_crates(source)
        except BuildFailure as failure:
            if failure.cause is Cause.NETWORK and self.setup.allow_network:
                return ()  # cargo will fetch them all itself.
            raise
        if not crates:
            return ()
        index = registry_url(self._settings, self.setup.prepared.root)
        return fetch_crates(crates, index, self._fetcher, self._emit)

    def furnish(self, site: Site) -> Hooks:
        """Patch the source, and install the build requirements that it declares."""
        recipe, platform = self.setup.recipe, self.setup.prepared.root.platform
        self._emit(events.SandboxChosen(platform.machine, platform.python_series))
        self._emit(events.DirectoryCreated(VENV))
        apply_patches(recipe, site.sandbox, self._take_output)
        hooks = Hooks(
            site.folder / "build", site.sandbox, recipe.config_settings, self._take_output
        )
        self._wanted = [*hooks.static_requirements, *map(Requirement, recipe.build_requires)]
        self._install(site, Phase.BUILD_DEPENDENCIES, "build")
        return hooks

    def add_backend_requirements(self, site: Site, hooks: Hooks) -> None:
        with self._hook(Phase.GET_REQUIRES):
            wanted = hooks.dynamic_requirements()
        self._wanted += wanted
        if wanted and self._install(site, Phase.BACKEND_DEPENDENCIES, "backend"):
            hooks.start_afresh()

    def _install(self, site: Site, phase: Phase, stage: Stage) -> list[Supplied]:
        with events.phase(self._emit, phase, self.name):
            wheels = self._supply(self._wanted, self.supplied, stage)
            self.supplied += wheels
            # An interpreter that is still starting would read half an environment.
            site.sandbox.wait_until_ready()
            site.venv.install(wheels, self._emit)
        return wheels

    def _prepare_metadata(self, site: Site, hooks: Hooks) -> str | None:
        self._emit(events.DirectoryCreated(METADATA))
        with self._hook(Phase.METADATA):
            dist_info = hooks.prepare_metadata()
        if dist_info:
            with open_untrusted(
                site.folder / "build",
                f"metadata/{dist_info}/METADATA",
                limit=MAX_METADATA_SIZE,
                cause=Cause.BUILD_ERROR,
            ) as file:
                headers = parse_headers(file.read(MAX_METADATA_SIZE))
            self._identify(headers)
            self._emit(events.SourceIdentified(SOURCE, str(self.version), self.release.shown))
        return dist_info

    def _finish(self, folder: Path, filename: str) -> Built:
        settings, canonical = self._settings, folder / "canonical.whl"
        with (
            open_untrusted(
                folder / "build",
                f"dist/{filename}",
                limit=settings.max_wheel_size,
                cause=Cause.BAD_WHEEL,
            ) as file,
            open_wheel(file, filename, settings) as wheel,
        ):
            self._identify(wheel.metadata)
            check_tags(wheel, self.setup.prepared.root.platform)
            epoch = self.environment.get(EPOCH, "")
            timestamp = int(epoch) if epoch.isdecimal() else sdist.EARLIEST
            members = rewrite(wheel, canonical, timestamp=timestamp)
        path = self._roots.cache.add_file(canonical, move=True)
        size = path.stat().st_size
        return Built(Wheel(filename=filename, size=size, sha256=path.name, members=members), path)

    def _identify(self, metadata: Message) -> None:
        platform = self.setup.prepared.root.platform
        self.name, self.version = identify(metadata, self.release, platform)

    @contextmanager
    def _hook(self, phase: Phase) -> Iterator[None]:
        self._first_lines.clear()
        self._last_lines.clear()
        with events.phase(self._emit, phase, self.name):
            try:
                yield
            except HookError as error:
                self._emit(events.HookFailed(phase, self.name, error.status))
                raise

    def _take_output(self, lines: tuple[str, ...]) -> None:
        self._emit(events.Output(lines))
        lines = tuple(unfolded(lines))
        room = _KEPT_LINES - len(self._first_lines)
        self._first_lines += (line[:_KEPT_WIDTH] for line in lines[:room])
        self._last_lines += (line[:_KEPT_WIDTH] for line in lines[room:][-_KEPT_LINES:])
