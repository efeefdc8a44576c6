"""Where a build takes place: a folder, an empty environment, and a sandbox around them."""

import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from builder.pipeline.environment import PYTHON, Environment
from builder.pipeline.sdist import EARLIEST
from builder.pipeline.staging import Setup, stage, variables_for
from builder.sandbox.protocol import Sandbox, SandboxSpec
from builder.sandbox.session import open_sandbox
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.roots import Roots
from builder.util.trees import make_folder

# What nearly every backend imports, most widely used first.
_PRELOAD = (
    *("typing", "pathlib", "shutil", "tempfile", "glob", "traceback", "subprocess", "zipfile"),
    *("sysconfig", "platform", "logging", "dataclasses", "hashlib", "csv", "tomllib"),
    *("email.parser", "email.policy", "importlib.metadata", "configparser", "tarfile"),
)


@dataclass(frozen=True)
class Site:
    """Until its sandbox is given a command, only our own code has run there."""

    folder: Path
    spec: SandboxSpec
    sandbox: Sandbox
    venv: Environment
    stop: Callable[[], None]
    """Ends the sandbox, and leaves the folder."""
    clearers: Executor

    def finish(self) -> None:
        """Stop, and begin to remove the source and the environment, which is mostly waiting."""
        self.stop()
        for name in ("build/src", "venv"):
            self.clearers.submit(shutil.rmtree, self.folder / name, ignore_errors=True)


@contextmanager
def open_site(
    setup: Setup, roots: Roots, settings: Settings, cancel: threading.Event | None
) -> Iterator[Site]:
    """It needs no source, so the sandbox can start while that is found and unpacked."""
    recipe = setup.recipe
    with (
        roots.cache.scratch("build") as folder,
        ThreadPoolExecutor(2) as clearers,
        ExitStack() as running,
    ):
        for name in ("metadata", "dist"):
            make_folder(folder / "build" / name)
        venv = Environment(folder / "venv", setup.prepared.root, roots, settings)
        limits = limits_for(settings, seconds=recipe.timeout, memory=recipe.memory)
        spec = stage(setup, folder, variables_for(setup, EARLIEST), settings.job_count, limits)
        sandbox = running.enter_context(
            open_sandbox(
                roots.engine,
                spec,
                limits,
                cancel=cancel,
                python=PYTHON,
                preload=_PRELOAD,
                one_core=recipe.jobs == 1,
            )
        )
        yield Site(folder, spec, sandbox, venv, running.close, clearers)
