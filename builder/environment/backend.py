"""PEP 517 hooks: build's ProjectBuilder on the host, with a runner that reaches into a sandbox."""

import json
import os
import subprocess
import tomllib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.message import Message
from pathlib import Path
from typing import TypeVar

import pyproject_hooks
from build import BuildBackendException, BuildException, ProjectBuilder, TypoWarning
from packaging.requirements import Requirement

from builder import events
from builder.environment.fallback import ABANDONED
from builder.environment.output import HookOutput
from builder.environment.venv import PYTHON
from builder.errors import BuilderError, BuildFailure, Cause
from builder.events import Emit, Phase
from builder.index.filenames import parse_requirement
from builder.records.recipe import Recipe
from builder.sandbox.protocol import GUEST_CODE, Command, Sandbox
from builder.targets.configure import BUILD, HOOKS
from builder.util.files import open_untrusted
from builder.util.metadata import MAX_METADATA_SIZE, parse_headers
from builder.util.text import printable_lines

T = TypeVar("T")

SOURCE = f"{BUILD}/src"
METADATA = f"{BUILD}/metadata"
DIST = f"{BUILD}/dist"
SCRIPT_FOLDER = Path(pyproject_hooks.__file__).parent / "_in_process"

_SCRIPT = f"{HOOKS}/_in_process.py"
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_LARGEST_REPLY = 10**6


class HookError(Exception):
    """The package's own code failed. Its output says why."""

    def __init__(self, status: int, hook: str) -> None:
        self.status = status
        self.hook = hook


class Backend:
    """Calls the hooks of the project in `build_folder / "src"`, each in a fresh interpreter.

    A hook raises HookError if the package's code fails. `package` names the project in events.
    """

    def __init__(
        self, build_folder: Path, sandbox: Sandbox, recipe: Recipe, output: HookOutput, emit: Emit
    ) -> None:
        self._build_folder = build_folder
        # ProjectBuilder makes its output folders itself. It gets ones that the guest cannot touch.
        self._stand_in = build_folder.with_name("stand-in")
        self._config_settings = dict(recipe.config_settings) or None
        self._extra_requires = recipe.build_requires
        self._output = output
        self._emit = emit
        self._sandbox = sandbox
        self._calls = 0
        self._last_hook = ""
        self.folder = os.path.normpath(f"{SOURCE}/{recipe.subdirectory or ''}")
        project = project_folder(build_folder / "src", recipe)
        try:
            _check_pyproject(project)
            with warnings.catch_warnings(action="ignore", category=TypoWarning):
                self._builder = ProjectBuilder(project, "python", self._run)
            pyproject = project / "pyproject.toml"
            table = tomllib.loads(pyproject.read_text("utf-8")) if pyproject.exists() else {}
            self._backend = table.get("build-system", {}).get("build-backend", _LEGACY_BACKEND)
            self._backend_path = table.get("build-system", {}).get("backend-path", [])
        except (BuildException, ValueError, RecursionError) as error:
            problem = str(error).replace(f"{project}/", "").replace(f"Source {project}", "It")
            if isinstance(error, ValueError) and "paths must" in problem:
                problem = f"backend-path: {problem}"
            raise BuildFailure(
                Cause.BAD_SDIST,
                f"The source cannot be built. {problem.rstrip('.')}.",
                hint="Try another release, or tell the package's authors.",
            ) from None

    def static_requires(self) -> list[Requirement]:
        """Return what pyproject.toml and the recipe require."""
        declared = parse_requirements(self._builder.build_system_requires, Cause.BAD_SDIST)
        return [*declared, *map(Requirement, self._extra_requires)]

    def get_requires_for_build_wheel(self, package: str) -> list[Requirement]:
        with self._phase(Phase.GET_REQUIRES, package):
            wanted = self._call(self._builder.get_requires_for_build, "wheel")
            return parse_requirements(wanted, Cause.BUILD_ERROR)

    def prepare_metadata_for_build_wheel(self, package: str) -> str | None:
        """Return the name of the .dist-info folder in METADATA, if the backend has this hook."""
        self._emit(events.DirectoryCreated(METADATA))
        folder = self._stand_in / "metadata"
        with self._phase(Phase.METADATA, package):
            path = self._call(self._builder.prepare, "wheel", folder)
        return path and self._for_guest(path).removeprefix(f"{METADATA}/")

    def read_metadata(self, dist_info: str) -> Message:
        path = f"metadata/{dist_info}/METADATA"
        with open_untrusted(
            self._build_folder, path, limit=MAX_METADATA_SIZE, cause=Cause.BUILD_ERROR
        ) as file:
            return parse_headers(file.read(MAX_METADATA_SIZE))

    def build_wheel(self, package: str, dist_info: str | None) -> str:
        """Return the name of the wheel in DIST."""
        self._emit(events.BuildingWheels(package))
        self._emit(events.DirectoryCreated(DIST))
        self._emit(events.DestinationChosen(DIST))
        folder, metadata = self._stand_in / "dist", dist_info and f"{METADATA}/{dist_info}"
        with self._phase(Phase.BUILD, package):
            path = self._call(self._builder.build, "wheel", folder, metadata_directory=metadata)
        return os.path.basename(path)  # pip accepts a full path, though PEP 517 wants a name.

    def build_call(self) -> str:
        """Return Python code that builds the wheel by hand, from `folder`."""
        module = self._backend.partition(":")[0]
        path = f"import sys; sys.path[:0] = {json.dumps(self._backend_path)}; "
        arguments = ", ".join(map(json.dumps, filter(None, (DIST, self._config_settings))))
        call = f"import {module}; {self._backend.replace(':', '.')}.build_wheel({arguments})"
        return path + call if self._backend_path else call

    @contextmanager
    def _phase(self, phase: Phase, package: str) -> Iterator[None]:
        self._output.clear()
        with events.phase(self._emit, phase, package):
            try:
                yield
            except HookError as error:
                if error.status != ABANDONED:
                    self._emit(events.HookFailed(phase, package, error.status))
                raise

    def _call(self, hook: Callable[..., T], *arguments: object, **keywords: object) -> T:
        try:
            return hook(*arguments, config_settings=self._config_settings, **keywords)
        except BuildBackendException as wrapper:
            error: Exception = wrapper.exception
        except TypeError as malformed:
            error = malformed
        if isinstance(error, BuilderError | OSError):
            raise error
        if isinstance(error, subprocess.CalledProcessError):
            raise HookError(error.returncode, self._last_hook)
        if isinstance(error, pyproject_hooks.BackendUnavailable):
            self._say(f"{error.traceback}{error}")
            raise HookError(1, self._last_hook)
        raise BuildFailure(
            Cause.BUILD_ERROR,
            f"The build backend broke PEP 517: {type(error).__name__}: {error!s:.200}.",
            hint="Try another release, or tell the package's authors.",
        )

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        hook, host_control = cmd[-2], Path(cmd[-1])
        environment = {name: self._for_guest(text) for name, text in (extra_environ or {}).items()}
        request = self._for_guest((host_control / "input.json").read_text())
        self._last_hook = hook
        self._calls += 1
        control = f"hook-{self._calls}"
        files = {f"{BUILD}/{control}/input.json": request}
        # Temporary names, and so the bytes of released records, follow from the script's argv.
        argv = [PYTHON, f"{GUEST_CODE}/launch.py", _SCRIPT, hook, f"{BUILD}/{control}"]
        command = Command(argv, self.folder, environment, files)
        if status := self._sandbox.run(command, self._output.add):
            raise subprocess.CalledProcessError(status, hook)
        reply = f"{control}/output.json"
        with open_untrusted(
            self._build_folder, reply, limit=_LARGEST_REPLY, cause=Cause.BUILD_ERROR
        ) as file:
            answer = json.loads(file.read(_LARGEST_REPLY))
        # pyproject_hooks would print these on the host's terminal. They belong in the log.
        for warning in answer.pop("warnings", ()):
            self._say(f"Warning: {warning['message']}")
        (host_control / "output.json").write_text(json.dumps(answer))

    def _say(self, text: str) -> None:
        self._output.add(printable_lines(text.encode(errors="replace")))

    def _for_guest(self, text: str) -> str:
        for folder in (self._build_folder, self._stand_in):
            for spelling in (str(folder), json.dumps(str(folder))[1:-1]):
                text = text.replace(spelling, BUILD)
        return text


def project_folder(source: Path, recipe: Recipe) -> Path:
    """Return the folder of an unpacked source that has the project."""
    project = source / (recipe.subdirectory or "")
    inside = Path(os.path.realpath(project)).is_relative_to(os.path.realpath(source))
    if not (inside and os.path.isdir(project)):
        message = f"The source has no folder {recipe.subdirectory!r:.200}."
        raise BuildFailure(Cause.BAD_SDIST, message, hint="Check the subdirectory.")
    return project


def parse_requirements(texts: set[str], cause: Cause) -> list[Requirement]:
    requirements = []
    for text in sorted(texts, key=lambda text: str(text).lower()):
        if not (requirement := isinstance(text, str) and parse_requirement(text)):
            raise BuildFailure(
                cause,
                f"The package has an invalid build requirement: {text!r:.300}.",
                hint="Try another release, or tell the package's authors.",
            )
        requirements.append(requirement)
    return requirements


def _check_pyproject(project: Path) -> None:
    # A recipe's patch may have changed it since it was unpacked.
    path = Path(os.path.realpath(project / "pyproject.toml"))
    if not path.is_relative_to(os.path.realpath(project)):
        raise ValueError("Its pyproject.toml is a link that leads out of it")
    if path.exists() and not (path.is_file() and path.stat().st_size < 5 * _LARGEST_REPLY):
        raise ValueError("Its pyproject.toml is not a regular file under 5 MB")
