"""The format `deb`: the environment in /opt/NAME, with its commands linked from /usr/bin."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import format_datetime, getaddresses
from pathlib import Path

from packaging.version import Version
from zlib_ng import zlib_ng

from builder.cache.unpack import EARLIEST
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Progress, Warned
from builder.pack import environment, maintainer_scripts, policy
from builder.pack.application import Application, Choices, is_local
from builder.pack.units import add_unit
from builder.pipeline.context import BuildContext
from builder.targets.debian import tools
from builder.util.files import walk
from builder.util.text import printable, printable_lines
from builder.util.trees import put_file, vacate

CHOICES = frozenset({"revision", "maintainer", "units"})

_GZIP = 16 + zlib_ng.MAX_WBITS
_NOBODY = "Unknown maintainer <unknown@maintainer.invalid>"
_ADDRESS = re.compile(r"[^<>,\n]+ <[^<>@\s]+@[^<>@\s]+>")


def filename(app: Application, choices: Choices) -> str:
    version = _version(app, choices).rpartition(":")[2]
    return f"{app.name}_{version}_{app.platform.architecture}.deb"


def write(app: Application, choices: Choices, path: Path, ctx: BuildContext, emit: Emit) -> None:
    version, date = _version(app, choices), _date(app, choices)
    maintainer, prefix = _maintainer(app, choices), f"/opt/{app.name}"
    with ctx.cache.scratch("pack") as top:
        folder = top / prefix.lstrip("/")
        environment.install(app, app.house.members, folder, prefix, ctx, emit)
        environment.add_bill(app, folder)
        commands = environment.commands_of(app, ctx)
        if choices.command:
            commands.append(environment.add_command(app.name, choices.command, folder, prefix))
        for name in (each for each in commands if (folder / "bin" / each).is_file()):
            vacate(top, f"usr/bin/{name}").symlink_to(f"{prefix}/bin/{name}")
        units = [add_unit(unit, top, prefix, emit) for unit in choices.units]
        _add_documents(app, version, maintainer, date, top)
        _warn_of_namesake(app, ctx, emit)

        control = dict(_control(app, version, maintainer, top))
        put_file(top, "DEBIAN/md5sums", b"".join(_md5sums(top)))
        put_file(top, "DEBIAN/control", "".join(f"{k}: {v}\n" for k, v in control.items()))
        for name, script in maintainer_scripts.scripts(prefix, units).items():
            put_file(top, f"DEBIAN/{name}", script, 0o755)
        emit(Progress("Compressing the package"))
        _build(top, path, int(date.timestamp()))


def is_ours(path: Path) -> bool:
    command = [tools.find("dpkg-deb"), "--field", os.path.abspath(path), policy.MARK]
    return subprocess.run(command, capture_output=True, check=False).stdout == b"builder\n"


def next_steps(app: Application, choices: Choices, path: Path) -> list[str]:
    return [shlex.join(["sudo", "apt", "install", f"./{path.name}"])]


def debian_version(version: Version) -> str:
    """Spell a version so that dpkg orders it as pip does."""
    text = ".".join(map(str, version.release))
    text += f"~{version.pre[0]}{version.pre[1]}" if version.pre else ""
    text += f"+post{version.post}" if version.is_postrelease else ""
    text += f"~~dev{version.dev}" if version.is_devrelease else ""
    text += f"+local.{version.local}" if version.local else ""
    return f"{version.epoch}:{text}" if version.epoch else text


def _version(app: Application, choices: Choices) -> str:
    revision = choices.revision or f"{_date(app, choices):%Y%m%d%H%M%S}"
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z+.~]*", revision):
        message = f"--revision: {revision!r:.100} is not a revision of a Debian package."
        raise UsageError(message, hint="Use letters, digits and + . ~ only, as in 2 or 2+fix1.")
    return f"{debian_version(app.version)}-{revision}"


def _date(app: Application, choices: Choices) -> datetime:
    """Return when the lock last changed. Under --revision, no time affects the bytes."""
    lock = app.house.lock
    seconds = lock.stat().st_mtime if lock and not choices.revision else 0
    return datetime.fromtimestamp(max(int(seconds), EARLIEST), UTC)


def _maintainer(app: Application, choices: Choices) -> str:
    if choices.maintainer:
        if not (choices.maintainer.isprintable() and _ADDRESS.fullmatch(choices.maintainer)):
            raise UsageError("--maintainer takes 'NAME <ADDRESS>'.")
        return choices.maintainer
    # The authors of a published project have not made this package.
    if app.project and is_local(app.project):
        for role in ("Maintainer", "Author"):
            for name, address in getaddresses([_field(app, f"{role}-email")]):
                if _ADDRESS.fullmatch(text := f"{name or _field(app, role)} <{address}>"):
                    return text
    return _NOBODY


def _field(app: Application, key: str) -> str:
    """Return a field of the project's metadata, on one line."""
    return printable(" ".join(str(app.metadata.get(key, "")).split()))


def _control(
    app: Application, version: str, maintainer: str, top: Path
) -> Iterator[tuple[str, object]]:
    sizes = (e.stat().st_size if e.is_file(follow_symlinks=False) else 1 for e in walk(top))
    libc = f"libc6 (>= {app.platform.glibc})"
    yield "Package", app.name
    yield "Version", version
    yield "Architecture", app.platform.architecture
    yield "Maintainer", maintainer
    yield "Installed-Size", sum(-(-size // 1024) for size in sizes)
    yield "Depends", ", ".join([libc, *app.debian_packages])
    yield "Section", "misc"
    yield "Priority", "optional"
    yield policy.MARK, "builder"
    yield "Description", policy.description(app, _field(app, "Summary"))


def _md5sums(top: Path) -> Iterator[bytes]:
    for entry in walk(top):
        if entry.is_file(follow_symlinks=False):
            with open(entry.path, "rb") as file:
                md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            yield os.fsencode(f"{md5.hexdigest()}  {os.path.relpath(entry.path, top)}\n")


def _add_documents(
    app: Application, version: str, maintainer: str, date: datetime, top: Path
) -> None:
    """Add what Debian's policy asks of every package, and say where this one departs from it."""
    folder = f"usr/share/doc/{app.name}"
    changelog = (
        f"{app.name} ({version}) {app.target.sources[0].suite}; urgency=medium\n\n"
        f"  * Packed from a wheelhouse.\n\n -- {maintainer}  {format_datetime(date)}\n"
    )
    put_file(top, f"{folder}/changelog.Debian.gz", zlib_ng.compress(changelog.encode(), 9, _GZIP))
    notices = policy.copyright_file(app, top / "opt" / app.name)
    put_file(top, f"{folder}/copyright", notices)
    put_file(top, f"usr/share/lintian/overrides/{app.name}", policy.lintian_overrides(app, notices))


def _warn_of_namesake(app: Application, ctx: BuildContext, emit: Emit) -> None:
    with suppress(BuildFailure):  # The package lists may be out of reach.
        if other := ctx.preparer.locks.newest([app.name]):
            message = (
                f"Debian has a package named {app.name} too, at {other.version}. "
                "apt takes whichever has the higher version, so give yours another --name."
            )
            emit(Warned("name", message))


def _build(top: Path, path: Path, seconds: int) -> None:
    for each in (top, *map(Path, walk(top))):
        if each.is_dir() and not each.is_symlink():
            each.chmod(0o755)
        os.utime(each, (seconds, seconds), follow_symlinks=False)
    # With xz, the bytes would depend on the number of threads, and packing would take minutes.
    command = [tools.find("dpkg-deb"), "--root-owner-group", "-Zgzip", "-z6", "--build"]
    variables = os.environ | {"SOURCE_DATE_EPOCH": str(seconds), "TMPDIR": str(path.parent)}
    result = subprocess.run([*command, top, path], env=variables, capture_output=True, check=False)
    if result.returncode:
        lines = printable_lines(result.stderr)[-10:]
        raise BuildFailure(Cause.HOST, "dpkg-deb could not make the package.", lines=lines)
