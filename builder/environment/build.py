"""Where a build takes place: its source, its virtual environment, and a sandbox around them."""

import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec
from packaging.requirements import Requirement

from builder import events
from builder.cache.store import digest
from builder.cache.unpack import unpack
from builder.environment.backend import SCRIPT_FOLDER, SOURCE, Backend, project_folder
from builder.environment.clock import set_clock
from builder.environment.deps import BuildDeps
from builder.environment.fallback import TwinSandbox
from builder.environment.output import HookOutput
from builder.environment.plan import BuildPlan, Needs
from builder.environment.rust import toolchain
from builder.environment.rust.project import locked_crates, uses_rust
from builder.environment.rust.registry import fetch_crates, registry_url
from builder.environment.venv import PYTHON, PinnedWheel, Venv
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Phase
from builder.index.fetcher import Fetcher
from builder.recipes.files import download_place
from builder.records.model import Crate, Stage
from builder.records.recipe import Recipe
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Command, Limits, Mount, Sandbox, SandboxSpec
from builder.sandbox.session import open_sandbox
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.configure import BUILD, HOOKS, VENV, gcc_specs, specs_path
from builder.targets.host_speed.shims import with_compile_cache
from builder.targets.roots import Roots, lock_digest
from builder.util.files import open_untrusted
from builder.util.memory import MEMORY_PER_JOB
from builder.util.trees import make_folder, put_file, vacate

# How build systems that are safe to run in parallel are told to. Plain make often is not.
JOB_VARIABLES = (
    *("CARGO_BUILD_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"),
    *("MAX_CONCURRENCY", "MAX_JOBS", "NPY_NUM_BUILD_JOBS"),
)
_PROBE_LOG = "/dev/shm/.pkg-config.log"
_PHASES = {"build": Phase.BUILD_DEPENDENCIES, "backend": Phase.BACKEND_DEPENDENCIES}


class BuildEnvironment:
    """Holds one attempt's files and sandbox. Call `unpack_source`, `start`, `install`, `stop`."""

    def __init__(
        self,
        plan: BuildPlan,
        roots: Roots,
        fetcher: Fetcher,
        settings: Settings,
        emit: Emit,
        cancel: threading.Event | None = None,
    ) -> None:
        self.plan = plan
        self.variables: Mapping[str, str] = {}
        self.crates: Sequence[Crate] = ()
        self.jobs = 1
        self.installed: list[PinnedWheel] = []
        self.output = HookOutput(emit)
        self._roots = roots
        self._fetcher = fetcher
        self._settings = settings
        self._emit = emit
        self._cancel = cancel
        self._wanted: list[Requirement] = []
        self._sandbox: Sandbox | None = None
        self._running, self._exits = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        self.folder = self._exits.enter_context(self._roots.cache.scratch("build"))
        self._exits.enter_context(self._running)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    @property
    def peak_memory(self) -> int:
        return self._sandbox.peak_memory if self._sandbox else 0

    def unpack_source(self) -> Needs | None:
        """Lay out the source, and all that the host fetches for it. No package code runs yet."""
        recipe, sdist, source = self.plan.recipe, self.plan.sdist, self.folder / "build/src"
        with events.phase(self._emit, Phase.FETCH, sdist.name):
            for name in ("metadata", "dist"):
                make_folder(self.folder / "build" / name)
            newest = unpack(sdist.archive, sdist.source.filename, source, self._settings)
            project = project_folder(source, recipe)
            if recipe.rust is None and uses_rust(project, recipe.build_requires):
                return Needs(Recipe(rust=True))
            self.variables = self.plan.variables_at(newest)
            self._place_downloads()
            if recipe.rust:
                self.crates = self._fetch_crates(source)
                cache = self._roots.cache
                toolchain.vendor(self.crates, self.folder, cache, self._fetcher, self._settings)
        return None

    def start(self) -> Backend:
        """Start the sandbox, apply the recipe's patches, and return the project's backend."""
        recipe, root = self.plan.recipe, self.plan.system.root
        self._emit(events.SandboxChosen(root.platform.machine, root.platform.python_series))
        self._venv = Venv(self.folder / "venv", root, self._roots, self._settings)
        set_clock(self._venv.folder, self.plan, self.variables)
        self._emit(events.DirectoryCreated(VENV))
        limits = limits_for(self._settings, seconds=recipe.timeout, memory=recipe.memory)
        self.spec = self._describe_sandbox(limits)
        self._sandbox = self._running.enter_context(
            open_sandbox(
                self._roots.engine,
                self.spec,
                limits,
                cancel=self._cancel,
                cores=1 if recipe.jobs == 1 else max(1, limits.memory // MEMORY_PER_JOB),
            )
        )
        if self.plan.twin:
            self._sandbox = TwinSandbox(self._sandbox, self.folder / "shm")
        self._apply_patches(self._sandbox)
        return Backend(self.folder / "build", self._sandbox, recipe, self.output, self._emit)

    def install(
        self, deps: BuildDeps, requirements: Sequence[Requirement], stage: Stage
    ) -> Needs | None:
        """Install build requirements, on top of those that are there."""
        if stage == "backend" and not requirements:
            return None
        self._wanted += requirements
        with events.phase(self._emit, _PHASES[stage], self.plan.sdist.name):
            wheels = deps(self._wanted, self.installed, stage)
            if isinstance(wheels, Needs):
                return wheels
            self.installed += wheels
            self._venv.install(wheels, self._emit)
            if stage == "build":
                self._cythonize()
        return None

    def failed_probes(self) -> list[str]:
        """List what pkg-config last looked for in vain. Call `stop` first."""
        name, limit = os.path.basename(_PROBE_LOG), 10**6
        with (
            suppress(BuildFailure),
            open_untrusted(self.folder / "shm", name, limit=limit, cause=Cause.LIMIT) as file,
        ):
            text = file.read(limit).decode(errors="replace")
            return re.findall(r"^([\w.+-]+) (?:.* )?NOT-FOUND$", text, re.MULTILINE)
        return []

    def stop(self) -> None:
        """End every process of the sandbox, and leave the files."""
        self._running.close()

    def _place_downloads(self) -> None:
        """Download the recipe's extra files into the source or home folder."""
        for download in self.plan.recipe.downloads:
            try:
                at_home, relative = download_place(download.path)
            except ValueError as error:
                raise UsageError(f"The download {download.path!r}: {error}.") from None
            file = self._fetcher.download(download.url, sha256=download.sha256)
            base = make_folder(self.folder / ("home" if at_home else "build/src"))
            shutil.copyfile(file, place := vacate(base, relative))
            place.chmod(0o644)

    def _fetch_crates(self, source: Path) -> Sequence[Crate]:
        if self.plan.crates is not None:
            return self.plan.crates
        try:
            crates = locked_crates(source)
        except BuildFailure as failure:
            if failure.cause is Cause.NETWORK and self.plan.allow_network:
                return ()  # cargo will fetch them all itself.
            raise
        if not crates:
            return ()
        index = registry_url(self._settings, self.plan.system.root)
        return fetch_crates(crates, index, self._fetcher, self._emit)

    def _describe_sandbox(self, limits: Limits) -> SandboxSpec:
        plan, folder = self.plan, self.folder
        root, recipe = plan.system.root, plan.recipe
        specs = gcc_specs(root.platform, recipe.c_flags, recipe.link_flags)
        mounts = [
            Mount(folder / "build", BUILD, writable=True),
            Mount(folder / "venv", VENV),
            Mount(SCRIPT_FOLDER, HOOKS),
            Mount(put_file(folder, "specs", specs), specs_path(root.platform)),
            *plan.tools.mounts,
        ]
        if plan.twin:
            mounts += plan.twin.mounts_emulating(plan.emulated or (), folder)
        if plan.compile_cache:
            inputs = digest(lock_digest(root.lock), specs, plan.tools.tools)
            mounts = with_compile_cache(mounts, root, folder, plan.compile_cache, inputs)
        if recipe.rust:
            mounts += toolchain.mounts(root, folder, host_speed=plan.host_speed_rust)
        cores = self._settings.job_count
        self.jobs = max(1, min(cores, recipe.jobs or cores, limits.memory // MEMORY_PER_JOB))
        cpuinfo = root.platform.cpuinfo + (recipe.cpuinfo or "")
        return guest_view(
            root.path,
            msgspec.structs.replace(root.platform, cpuinfo=cpuinfo),
            folder,
            mounts=mounts,
            environment={
                **dict.fromkeys((*JOB_VARIABLES, *recipe.job_variables), str(self.jobs)),
                "PKG_CONFIG_LOG": _PROBE_LOG,
                **self.variables,
            },
            cores=recipe.jobs and min(recipe.jobs, root.platform.cores),
            network=plan.allow_network,
        )

    def _cythonize(self) -> None:
        assert self._sandbox
        for name in self.plan.recipe.cythonize:
            stem, _, suffix = name.rpartition(".")
            language = ["--cplus"] if suffix == "cpp" else []
            argv = [PYTHON, "-m", "cython", "-2", *language, "-I.", "-o", name, f"{stem}.pyx"]
            if self._sandbox.run(Command(argv, SOURCE), self.output.add):
                message = f"Cython cannot generate {name} again."
                lines = self.output.lines[-8:]
                raise BuildFailure(
                    Cause.BUILD_ERROR, message, hint="Try a newer release.", lines=lines
                )

    def _apply_patches(self, sandbox: Sandbox) -> None:
        for patch in self.plan.recipe.patches:
            lines: list[str] = []
            file = f"{BUILD}/recipe.patch"
            argv = ["patch", "-p1", "--batch", "--forward", "--no-backup-if-mismatch", "-i", file]
            status = sandbox.run(Command(argv, SOURCE, files={file: patch.text}), lines.extend)
            self.output.add(tuple(lines))
            if status:
                raise BuildFailure(
                    Cause.BUILD_ERROR,
                    f"The recipe's patch {patch.name} does not apply.",
                    hint="Mend the patch, or narrow the recipe's `versions`.",
                    lines=lines[-8:],
                )
