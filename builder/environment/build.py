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
from builder.cache.unpack import EARLIEST, unpack
from builder.environment import cython
from builder.environment.backend import SCRIPT_FOLDER, SOURCE, Backend, project_folder
from builder.environment.clock import set_clock
from builder.environment.deps import BuildDeps
from builder.environment.fallback import Fallback, TwinSandbox
from builder.environment.output import HookOutput
from builder.environment.plan import EPOCH, PreparedPlan, Retry
from builder.environment.rust import toolchain
from builder.environment.rust.project import crates_needed, uses_rust
from builder.environment.rust.registry import fetch_crates
from builder.environment.rust.standard_library import with_standard_library
from builder.environment.rust.vendor import vendor
from builder.environment.venv import PYTHON, PinnedWheel, Venv
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Phase
from builder.index.fetcher import Fetcher
from builder.recipes.files import download_place
from builder.records.model import Crate, Stage
from builder.records.recipe import Recipe
from builder.records.secrets import hider
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import GUEST_CODE, Command, Limits, Mount, Sandbox, SandboxSpec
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
# ninja reads none of those, and Meson runs the ninja that this names.
_BOUNDED_NINJA = {"NINJA": f"{GUEST_CODE}/ninja.sh"}
_PROBE_LOG = "/dev/shm/.pkg-config.log"
_LARGEST_SOURCE = 10**8
_PHASES = {"build": Phase.BUILD_DEPENDENCIES, "backend": Phase.BACKEND_DEPENDENCIES}


class BuildEnvironment:
    """Holds one attempt's files and sandbox. Call `unpack_source`, `start`, `install`, `stop`."""

    def __init__(
        self,
        prepared: PreparedPlan,
        roots: Roots,
        fetcher: Fetcher,
        settings: Settings,
        emit: Emit,
        cancel: threading.Event | None = None,
    ) -> None:
        self.prepared = prepared
        self.plan = prepared.plan
        self.root = prepared.system.root
        self.name, self.version = self.plan.sdist.name, self.plan.sdist.version
        self.variables: Mapping[str, str] = {}
        self.crates: Sequence[Crate] = ()
        self.jobs = 1
        self.installed: list[PinnedWheel] = []
        self.output = HookOutput(emit, hider(prepared.plan.recipe))
        self._roots = roots
        self._fetcher = fetcher
        self._settings = settings
        self._emit = emit
        self._cancel = cancel
        self._wanted: list[Requirement] = []
        self._rust_library: list[Mount] = []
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

    @property
    def source_date(self) -> int:
        epoch = self.variables.get(EPOCH, "")
        return int(epoch) if epoch.isdecimal() else EARLIEST

    @property
    def fallback(self) -> Fallback | None:
        """The program for which the last command was abandoned, if it was."""
        return self._sandbox.fallback if isinstance(self._sandbox, TwinSandbox) else None

    def unpack_source(self) -> Retry | None:
        """Lay out the source, and all that the host fetches for it. No package code runs yet."""
        recipe, sdist, source = self.plan.recipe, self.plan.sdist, self.folder / "build/src"
        with events.phase(self._emit, Phase.FETCH, sdist.name):
            for name in ("metadata", "dist"):
                make_folder(self.folder / "build" / name)
            newest = unpack(sdist.archive, sdist.source.filename, source, self._settings)
            project = project_folder(source, recipe)
            is_open = recipe.rust is None and not self.plan.pins
            if is_open and uses_rust(project, recipe.build_requires):
                return Retry.adding(self.plan, Recipe(rust=True))
            self.variables = self.prepared.variables_at(newest)
            self._place_downloads()
            if recipe.rust:
                self._place_crates(source, project)
        if recipe.rust and self.root.platform.own_rust_triple:
            with events.phase(self._emit, Phase.PREPARE_TARGET, sdist.name):
                tools = self._roots, self._settings, self._emit, self._cancel
                self._rust_library = [with_standard_library(self.prepared, *tools)]
        return None

    def start(self) -> Backend:
        """Start the sandbox, apply the recipe's patches, and return the project's backend."""
        recipe, root = self.plan.recipe, self.root
        self._emit(events.SandboxChosen(root.platform.machine, root.platform.python_series))
        self._venv = Venv(self.folder / "venv", root, self._roots, self._settings)
        set_clock(self._venv.folder, root.python.name, self.plan, self.source_date)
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
        if self.prepared.twin:
            self._sandbox = TwinSandbox(self._sandbox, self.folder / "shm")
        self._apply_patches(self._sandbox)
        return Backend(self.folder / "build", self._sandbox, recipe, self.output, self._emit)

    def install(
        self, deps: BuildDeps, requirements: Sequence[Requirement], stage: Stage
    ) -> Retry | None:
        """Install build requirements, on top of those that are there."""
        if stage == "backend" and not requirements:
            return None
        self._wanted += requirements
        with events.phase(self._emit, _PHASES[stage], self.plan.sdist.name):
            wheels = deps(self._wanted, self.installed, stage)
            if isinstance(wheels, Retry):
                return wheels
            self.installed += wheels
            self._venv.install(wheels, self._emit)
            if stage == "build" and self._sandbox:
                self._cythonize(self._sandbox)
        return None

    def failed_probes(self) -> list[str]:
        """List what pkg-config last looked for in vain. Call `stop` first."""
        text = self._read(os.path.basename(_PROBE_LOG), "shm")
        return re.findall(r"^([\w.+-]+) (?:.* )?NOT-FOUND$", text, re.MULTILINE)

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

    def _place_crates(self, source: Path, project: Path) -> None:
        pins, fetcher, settings = self.plan.pins, self._fetcher, self._settings
        if pins and not pins.crates:
            return
        try:
            needed = crates_needed(source, project)
        except BuildFailure as failure:
            if failure.cause is Cause.NETWORK and self.plan.allow_network:
                return  # cargo will fetch them all itself.
            raise
        self.crates = (
            pins.crates if pins else fetch_crates(needed, self.root, fetcher, settings, self._emit)
        )
        vendor(self.crates, needed.from_git, self.folder, fetcher, settings)

    def _describe_sandbox(self, limits: Limits) -> SandboxSpec:
        prepared, folder, root, recipe = self.prepared, self.folder, self.root, self.plan.recipe
        specs = gcc_specs(root.platform, recipe.c_flags, recipe.cxx_flags, recipe.link_flags)
        mounts = [
            Mount(folder / "build", BUILD, writable=True),
            Mount(folder / "venv", VENV),
            Mount(SCRIPT_FOLDER, HOOKS),
            Mount(put_file(folder, "specs", specs), specs_path(root.platform)),
            *prepared.tools.mounts,
        ]
        if prepared.twin:
            mounts += prepared.twin.mounts_emulating(self.plan.emulated, folder)
        if prepared.compile_cache:
            inputs = digest(lock_digest(root.lock), specs, prepared.tools.tools)
            mounts = with_compile_cache(mounts, root, folder, prepared.compile_cache, inputs)
        if recipe.rust:
            mounts += toolchain.mounts(root, folder, host_speed=prepared.host_speed_rust)
            mounts += self._rust_library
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
                **(_BOUNDED_NINJA if (root.path / "usr/bin/ninja").exists() else {}),
                "PKG_CONFIG_LOG": _PROBE_LOG,
                **self.variables,
            },
            cores=recipe.jobs and min(recipe.jobs, root.platform.cores),
            network=self.plan.allow_network,
        )

    def _cythonize(self, sandbox: Sandbox) -> None:
        for name in self.plan.recipe.cythonize:
            stem, _, suffix = name.rpartition(".")
            old = self._read(name)
            flags = [f"-{cython.language_level(old, self._read(f'{stem}.pyx'))}"]
            flags += ["--cplus"] if suffix == "cpp" else []
            argv = [PYTHON, "-m", "cython", *flags, "-I.", "-o", name, f"{stem}.pyx"]
            if sandbox.run(Command(argv, SOURCE), self.output.add):
                message = f"Cython cannot generate {name} again."
                lines = self.output.lines[-8:]
                raise BuildFailure(
                    Cause.BUILD_ERROR, message, hint="Try a newer release.", lines=lines
                )
            if old:
                cython.require_same_meaning(name, old, self._read(name))

    def _read(self, name: str, folder: str = "build/src") -> str:
        """Return a file that the guest could write, or nothing if it is not a regular one."""
        limit, name = _LARGEST_SOURCE, os.path.normpath(name)
        with (
            suppress(BuildFailure),
            open_untrusted(self.folder / folder, name, limit=limit, cause=Cause.LIMIT) as file,
        ):
            return file.read(limit).decode(errors="replace")
        return ""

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
