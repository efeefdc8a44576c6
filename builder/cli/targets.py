import json
from typing import BinaryIO

import click

from builder.cache.store import Cache
from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say
from builder.errors import UsageError
from builder.settings import Settings
from builder.targets import detect, upkeep
from builder.targets.debian.locks import TargetLock, stored_lock
from builder.targets.definition import Target, all_targets, load_target
from builder.util.text import decode, format_size, printable

_FLAGS = options.FETCHING | {"target", "python", "python_mirror", "engine", "emulate_all", "jobs"}
_names = click.argument(
    "names", metavar="[NAME]...", nargs=-1, shell_complete=options.complete_target
)
_cross_compiler = click.option(
    "--cross-compiler/--no-cross-compiler",
    default=True,
    help="Build a cross compiler where the suite's lacks a fix. This takes a while, once.",
)


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@options.with_settings(options.CACHE)
def command(as_json: bool, settings: Settings) -> None:
    """List the targets, find a board's, or prepare, update or remove some.

    \b
    Example:
      builder targets prepare trixie-aarch64
    """
    if not (subcommand := click.get_current_context().invoked_subcommand):
        _list(settings, as_json)
    elif subcommand == "detect":
        options.refuse_flags(["as_json", "cache_dir", "config"], "before `detect`")
    else:
        options.refuse_flags(["as_json"], f"before `{subcommand}`")


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@options.with_settings(options.CACHE)
def list_command(as_json: bool, settings: Settings) -> None:
    """List the targets. This is also what `builder targets` alone does.

    \b
    Example:
      builder targets list --json
    """
    _list(settings, as_json)


@command.command("detect")
@click.argument("answer", metavar="[FILE]", type=click.File("rb"), required=False)
def detect_command(answer: BinaryIO | None) -> None:
    """Print a script to run on a board. Given its output, or `-`, print the flags for that board.

    \b
    Example:
      builder targets detect
    """
    if answer is None:
        click.echo(detect.SCRIPT, nl=False)
        return
    if len(data := answer.read(detect.LONGEST_ANSWER + 1)) > detect.LONGEST_ANSWER:
        raise UsageError("That is far longer than what the script prints.")
    choice = detect.choose("\n".join(map(printable, decode(data).splitlines())))
    for note in choice.notes:
        say(note, label="note:", colour="cyan")
    click.echo(" ".join(choice.flags))


@command.command(cls=options.SectionedCommand)
@_names
@_cross_compiler
@options.with_settings(_FLAGS, chooses_targets=True)
def prepare(names: tuple[str, ...], cross_compiler: bool, settings: Settings) -> None:
    """Make targets ready now, rather than in their first build.

    \b
    Example:
      builder targets prepare bookworm-armv7l trixie-aarch64
    """
    for target in _named(names, settings):
        _prepare(target, settings, update=False, cross_compiler=cross_compiler)


@command.command(cls=options.SectionedCommand)
@_names
@_cross_compiler
@options.with_settings(_FLAGS, chooses_targets=True)
def update(names: tuple[str, ...], cross_compiler: bool, settings: Settings) -> None:
    """Move targets to their sources' current packages. Without names: all that are prepared.

    \b
    Example:
      builder targets update bookworm-armv7l
    """
    if names or options.is_given("target") or options.is_given("python"):
        targets = _named(names, settings)
    else:
        targets = [target for target in all_targets() if _lock(target, settings)]
    for target in targets:
        _prepare(target, settings, update=True, cross_compiler=cross_compiler)


@command.command()
@click.argument(
    "names", metavar="NAME...", nargs=-1, required=True, shell_complete=options.complete_target
)
@options.with_settings(options.CACHE)
def remove(names: tuple[str, ...], settings: Settings) -> None:
    """Forget targets' locks, and delete their roots unless a build is using them.

    \b
    Example:
      builder targets remove bullseye-armv7l
    """
    for target in map(load_target, names):
        # Two runs, because reading the lock would keep it from being removed in the same one.
        with Cache(settings.cache_dir) as cache:
            packages = upkeep.packages_of_its_own(cache, target)
        with Cache(settings.cache_dir) as cache:
            _, size = upkeep.remove(cache, target, packages)
        state = "still in use by a build" if _lock(target, settings) else "removed"
        say(f"{target.name}: {state}; freed {format_size(size)}.", err=False)


def _named(names: tuple[str, ...], settings: Settings) -> list[Target]:
    """Load the targets that the arguments and --target name, or else those of the settings."""
    if names:
        flagged = settings.target if options.is_given("target") else ()
        settings = settings.replace(target=tuple(dict.fromkeys((*names, *flagged))))
    return [load_target(name) for name in options.with_python(settings).target]


def _lock(target: Target, settings: Settings) -> TargetLock | None:
    with Cache(settings.cache_dir) as cache:
        return stored_lock(cache, target)


def _list(settings: Settings, as_json: bool) -> None:
    rows = [
        {
            "name": target.name,
            "description": target.description,
            "machine": target.platform.machine,
            "python": target.platform.python,
            "locked": lock.created.isoformat() if (lock := _lock(target, settings)) else None,
        }
        for target in all_targets(lambda error: say(error.message, label="skipped:"))
    ]
    if as_json:
        click.echo(json.dumps(rows))
        return
    for row in rows:
        mark = "*" if row["name"] in settings.target else " "
        state = f"locked {row['locked']:.10}" if row["locked"] else "not prepared"
        say(f"{mark} {row['name']:18} {state:18} {row['description']}", err=False)


def _prepare(target: Target, settings: Settings, *, update: bool, cross_compiler: bool) -> None:
    from builder.pipeline.context import open_context

    with (
        Display() as display,
        display.watch(target.name) as emit,
        open_context(settings, target) as ctx,
    ):
        old = stored_lock(ctx.cache, target)
        system = ctx.preparer.prepare(emit, update=update, build_compiler=cross_compiler)
        new = ctx.preparer.locks.current(emit)
    tools = system.speed.tools + (("python",) if system.twin else ())
    for line in upkeep.changes(old, new):
        say(f"  {line}", err=False)
    speed = f"at host speed: {', '.join(tools)}" if tools else "no host-speed tools"
    say(f"{target.name}: ready, with {len(new.packages)} packages; {speed}.", err=False)
