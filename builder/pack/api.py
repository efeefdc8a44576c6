"""From a wheel folder to one file: check the folder, write a format, and sign it."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from builder.errors import BuilderError, UsageError
from builder.events import Emit, Noted, ignore
from builder.pack import deb, docker, venv
from builder.pack.application import Application, Choices, describe
from builder.pipeline.context import BuildContext, open_context
from builder.provenance import statement
from builder.provenance.envelope import Signer
from builder.provenance.files import remove_outdated
from builder.records.archive import Location
from builder.records.folder import ENVELOPE_SUFFIX, WheelFolder, is_our_envelope
from builder.records.wheelhouse import Wheelhouse
from builder.reproduce.verify import Checks
from builder.reproduce.verify_folder import verify_folder
from builder.sbom.gather import bill_for
from builder.settings import Settings
from builder.targets.definition import Target, load_target
from builder.util.files import atomic_copy, atomic_write, sha256_of
from builder.wheelhouse.folder import in_turn


class Format(Protocol):
    """A module that writes one format."""

    CHOICES: frozenset[str]
    """The fields of `Choices` that it reads, beyond the name, the version and the command."""

    def filename(self, app: Application, choices: Choices) -> str:
        """Return the file's name, for when the user gives none."""

    def write(
        self, app: Application, choices: Choices, path: Path, ctx: BuildContext, emit: Emit
    ) -> None:
        """Make the file at `path`, which is in a temporary folder."""

    def is_ours(self, path: Path) -> bool:
        """Say whether `write` made this file."""

    def next_steps(self, app: Application, choices: Choices, path: Path) -> list[str]:
        """Return the commands that install the file."""


FORMATS: dict[str, Format] = {"deb": deb, "venv": venv, "docker": docker}


@dataclass(frozen=True)
class Packed:
    path: Path
    envelope: Path | None
    next_steps: list[str]


def pack(
    folder: Path, form: str, output: Path, choices: Choices, checks: Checks, emit: Emit
) -> Packed:
    """Pack a wheelhouse into `output`, or into a file of the usual name if that is a folder."""
    settings, writer = checks.settings, FORMATS[form]
    signer = Signer(settings.sign_key) if settings.sign_key else None
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.", hint="Name the --wheel-dir of a run.")
    with in_turn(folder, lambda text: emit(Noted(text)), shared=True):
        house = _sound_wheelhouse(folder, checks)
        target = _target_of(house, settings)
        app = describe(house, target, bill_for(folder, settings), choices, settings)
        path = output / writer.filename(app, choices) if output.is_dir() else output
        envelope = path.with_name(path.name + ENVELOPE_SUFFIX)
        _require_free(path, writer.is_ours)
        if signer:
            _require_free(envelope, is_our_envelope)
        with open_context(settings, target) as ctx, ctx.cache.scratch("pack") as scratch:
            writer.write(app, choices, scratch / path.name, ctx, emit)
            atomic_copy(scratch / path.name, path)
        if signer:
            with atomic_write(envelope) as file:
                file.write(signer.sign(_provenance(app, form, path)))
        else:
            remove_outdated(envelope)
    return Packed(path, envelope if signer else None, writer.next_steps(app, choices, path))


def _sound_wheelhouse(folder: Path, checks: Checks) -> Wheelhouse:
    wheel_folder = WheelFolder(folder)
    if not wheel_folder.lock_file:
        inner = [str(each.path) for each in wheel_folder.subfolders() if each.lock_file]
        raise UsageError(
            f"{folder} has no lock, so it may lack what the application needs.",
            hint=f"Name one of: {', '.join(inner)}."
            if inner
            else "Fill it with `builder run --deps`.",
        )
    results = verify_folder(Location(folder, folder, folder), checks, lambda _: nullcontext(ignore))
    if problems := [each for each in results if each.exit_status]:
        raise BuilderError(
            f"{folder} does not pass `builder verify --no-rebuild`.",
            lines=[p.error.message if p.error else f"{p.path.name}: {p.status}" for p in problems],
            hint="Mend that, and make the wheelhouse again with `builder run`.",
        )
    return wheel_folder.read()


def _target_of(house: Wheelhouse, settings: Settings) -> Target:
    if house.platform and house.platform.python_archive:
        raise UsageError(
            f"{house.folder} is for Python {house.platform.python}, which is not Debian's, "
            "and a packed application runs on the board's own.",
            hint="Make the wheelhouse for a target whose Debian has the Python that you need.",
        )
    # A target that is given as a file is known by its name only while the flag names it.
    named = [each for each in map(load_target, settings.target) if each.name == house.target]
    return named[0] if named else load_target(house.target)


def _require_free(path: Path, is_ours: Callable[[Path], bool]) -> None:
    is_replaceable = path.is_file() and (not path.stat().st_size or is_ours(path))
    if os.path.lexists(path) and not is_replaceable:
        message = f"{path} is there already, and builder did not write it in this format."
        raise UsageError(message, hint="Move it, or name another file with -o.")


def _provenance(app: Application, form: str, path: Path) -> statement.Statement:
    inputs = {member.wheel.filename: member.wheel.sha256 for member in app.house.members}
    if lock := app.house.lock:
        inputs[lock.name] = sha256_of(lock)
    claim = statement.of_wheelhouse({path.name: sha256_of(path)}, inputs, app.target.name)
    definition = claim["predicate"]["buildDefinition"]
    definition["buildType"] = "urn:builder:pack:1"
    definition["externalParameters"] |= {
        "format": form,
        "name": app.name,
        "version": str(app.version),
    }
    return claim
