"""Sets the scene for a build: its variables, its mounts, and what its recipe adds."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.errors import BuildFailure, Cause, UsageError
from builder.index.fetcher import Fetcher
from builder.pipeline.hooks import SCRIPT_FOLDER, SOURCE
from builder.pipeline.recipes import download_place
from builder.pipeline.rust import toolchain
from builder.records.recipe import Recipe
from builder.sandbox.guest_view import ENVIRONMENT, guest_view
from builder.sandbox.protocol import Command, Limits, Mount, OnOutput, Sandbox, SandboxSpec
from builder.targets.configure import BUILD, HOOKS, VENV, gcc_specs, specs_path
from builder.targets.locks import RUST_COMPILERS
from builder.targets.prepared import Prepared
from builder.util.memory import MEMORY_PER_JOB
from builder.util.trees import make_folder, put_file, vacate

# How build systems that are safe to run in parallel are told to. Plain make often is not.
JOB_VARIABLES = (
    *("CARGO_BUILD_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"),
    *("MAX_CONCURRENCY", "MAX_JOBS", "NPY_NUM_BUILD_JOBS"),
)
EPOCH = "SOURCE_DATE_EPOCH"


@dataclass(frozen=True)
class Setup:
    """The inputs of a build that shape its sandbox."""

    recipe: Recipe
    prepared: Prepared
    allow_network: bool
    environment: Mapping[str, str] | None = None
    """A record's variables, in place of today's."""

    @property
    def host_speed_rust(self) -> bool:
        tools = self.prepared.tool_lock
        return bool(self.recipe.rust) and any(tool.name in RUST_COMPILERS for tool in tools)


def variables_for(setup: Setup, newest_source_time: int) -> dict[str, str]:
    """The variables that are inputs."""
    if setup.environment is not None:
        return dict(setup.environment)
    own = {
        "PATH": f"{VENV}/bin:{ENVIRONMENT['PATH']}",
        EPOCH: str(newest_source_time),
    }
    if setup.recipe.rust:
        root, offline = setup.prepared.root, not setup.allow_network
        own |= toolchain.variables(root, host_speed=setup.host_speed_rust, offline=offline)
    return ENVIRONMENT | own | setup.recipe.environment


def stage(
    setup: Setup, folder: Path, variables: Mapping[str, str], cores: int, limits: Limits
) -> SandboxSpec:
    root, recipe = setup.prepared.root, setup.recipe
    specs = put_file(folder, "specs", gcc_specs(root.platform, recipe.c_flags, recipe.link_flags))
    mounts = [
        Mount(folder / "build", BUILD, writable=True),
        Mount(folder / "venv", VENV),
        Mount(SCRIPT_FOLDER, HOOKS),
        Mount(specs, specs_path(root.platform)),
        *setup.prepared.speed.mounts,
    ]
    if recipe.rust:
        mounts += toolchain.mounts(root, folder, host_speed=setup.host_speed_rust)
    jobs = max(1, min(cores, recipe.jobs or cores, limits.memory // MEMORY_PER_JOB))
    cpuinfo = root.platform.cpuinfo + (recipe.cpuinfo or "")
    return guest_view(
        root.path,
        msgspec.structs.replace(root.platform, cpuinfo=cpuinfo),
        folder,
        mounts=mounts,
        environment=dict.fromkeys(JOB_VARIABLES, str(jobs)) | dict(variables),
        cores=recipe.jobs and min(recipe.jobs, root.platform.cores),
        network=setup.allow_network,
    )


def place_downloads(recipe: Recipe, fetcher: Fetcher, folder: Path) -> None:
    """Before any of the package's code runs, while the folders are still the host's alone."""
    for download in recipe.downloads:
        try:
            at_home, relative = download_place(download.path)
        except ValueError as error:
            raise UsageError(f"The download {download.path!r}: {error}.") from None
        file = fetcher.download(download.url, sha256=download.sha256)
        base = make_folder(folder / ("home" if at_home else "build/src"))
        shutil.copyfile(file, place := vacate(base, relative))
        place.chmod(0o644)


def apply_patches(recipe: Recipe, sandbox: Sandbox, on_output: OnOutput) -> None:
    for patch in recipe.patches:
        lines: list[str] = []
        file = f"{BUILD}/recipe.patch"
        argv = ["patch", "-p1", "--batch", "--forward", "--no-backup-if-mismatch", "-i", file]
        status = sandbox.run(Command(argv, SOURCE, files={file: patch.text}), lines.extend)
        on_output(tuple(lines))
        if status:
            raise BuildFailure(
                Cause.BUILD_ERROR,
                f"The recipe's patch {patch.name} does not apply.",
                hint="Mend the patch, or narrow the recipe's `versions`.",
                lines=lines[-8:],
            )
