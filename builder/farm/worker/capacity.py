"""Work out what this machine can take on."""

import logging
import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, UsageError
from builder.farm.config import FarmConfig
from builder.farm.store.files import locate
from builder.index.fetcher import Fetcher
from builder.sandbox.engines import choose_engine
from builder.settings import Settings
from builder.targets import host_programs
from builder.targets.definition import all_targets, load_target
from builder.util.memory import MEMORY_PER_JOB, available_memory, machine_memory
from builder.util.text import format_size
from builder.util.userfiles import Size

log = logging.getLogger(__name__)

_CORES_A_SLOT = 2
_MEMORY_A_SLOT = _CORES_A_SLOT * MEMORY_PER_JOB


@dataclass(frozen=True)
class WorkerPlan:
    """Describe a worker: its name, its targets, and how many builds it runs at once."""

    name: str
    targets: tuple[str, ...]
    slots: int
    settings: Settings
    """With one slot's share of the cores and the memory."""


def plan_worker(config: FarmConfig, settings: Settings) -> WorkerPlan:
    if settings.engine == "none":
        raise UsageError(
            "A worker cannot use `--engine none`: a build could read the farm's credentials.",
            hint="Run `builder doctor` to see what a sandbox needs here.",
        )
    cores, memory = settings.job_count, machine_memory() * 4 // 5
    fitting = min(cores // _CORES_A_SLOT, memory // (settings.memory or _MEMORY_A_SLOT))
    slots = config.slots or max(1, fitting)
    return WorkerPlan(
        name=config.name or f"{socket.gethostname()}-{os.getpid()}",
        targets=_runnable_targets(settings),
        slots=slots,
        settings=settings.replace(
            jobs=max(1, cores // slots), memory=settings.memory or Size(memory // slots)
        ),
    )


def shortage(config: FarmConfig, settings: Settings) -> str:
    """Say why no build should start now. Return an empty string if one may."""
    for disk, place in (("its disk", settings.cache_dir), ("the store's disk", locate(config))):
        if isinstance(place, Path) and _free_space(place.absolute()) < config.min_free_disk:
            return f"{disk} has less than {format_size(config.min_free_disk)} free"
    if available_memory() < config.min_free_memory:
        return f"it has less than {format_size(config.min_free_memory)} of memory free"
    return ""


def _runnable_targets(settings: Settings) -> tuple[str, ...]:
    # The very object that is the default: nobody has named a target, not even that one.
    chosen = settings.target is not Settings().target
    targets = list(map(load_target, settings.target) if chosen else all_targets())
    with Cache(settings.cache_dir) as cache, Fetcher(settings, cache) as fetcher:
        host_programs.provide(cache, fetcher, settings, [each.platform for each in targets])
    runnable, refusals = [], []
    for target in targets:
        try:
            choose_engine(settings, target.platform)
            runnable.append(target.name)
        except BuildFailure as refusal:
            refusals.append(refusal)
            log.warning("This machine cannot run %s: %s", target.name, refusal.message)
    if not runnable:
        raise refusals[0]
    return tuple(dict.fromkeys(runnable))


def _free_space(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
