"""Makes flags of the declared settings, and hands a command what they come to."""

import functools
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from builder.cli.report import say
from builder.errors import BuilderError, UsageError
from builder.settings import DECLARED, Group, Settings, names_in
from builder.settings.declaration import Setting
from builder.settings.project import project_of

CACHE = frozenset({"cache_dir"})
TARGET = names_in(Group.TARGET)
FETCHING = names_in(Group.NETWORK) - {"crate_index", "python_mirror"} | CACHE
"""What every download obeys. The other two say only where a choice is made."""

PATH = click.Path(path_type=Path, readable=False)
"""Checks nothing, but has the shell complete file names."""

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_EVERYDAY = "Everyday options"


class SettingOption(click.Option):
    """The flag of a setting. Its value stays text, to be checked as one from a file is."""

    def __init__(self, _: object, setting: Setting) -> None:
        about = setting.about
        self.setting = setting
        flag = "/".join(filter(None, (f"--{setting.key}", about.opposite)))
        super().__init__(
            [*filter(None, [about.short]), flag],
            metavar=about.metavar or None,
            is_flag=None if about.metavar else True,  # False would make the value optional.
            multiple=setting.is_repeatable or about.once,
            callback=_only_value if about.once else None,
            help=setting.description,
            shell_complete=_completion(setting),
        )


class SectionedCommand(click.Command):
    """Shows its everyday flags for -h, and all of them, under titles, for --help."""

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        return ["--help"]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), _SHORT_HELP]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in (_EVERYDAY, *Group)}
        for parameter in self.params:
            if row := isinstance(parameter, click.Option) and parameter.get_help_record(ctx):
                sections[_title(parameter)].append(row)
        if ctx.meta.get("short_help"):
            sections = {_EVERYDAY: sections[_EVERYDAY]}
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])
        formatter.write_paragraph()
        formatter.write_text("-h shows the everyday options, and --help shows all.")


def _title(parameter: click.Parameter) -> str:
    if isinstance(parameter, SettingOption) and not parameter.setting.about.everyday:
        return parameter.setting.about.group
    return Group.SANDBOX if parameter.name == "config" else _EVERYDAY


def _show_short_help(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        context.meta["short_help"] = True
        click.echo(context.get_help())
        context.exit()


_SHORT_HELP = click.Option(
    ["-h"], is_flag=True, is_eager=True, expose_value=False, callback=_show_short_help
)


def with_settings(
    names: Collection[str], *, of_projects: bool = False, chooses_targets: bool = False
) -> Decorator:
    """Give a command the flags of these settings and `--config`, and hand it `settings`.

    With `of_projects`, the `[tool.builder]` that goes with the command's `files` counts too. A
    command that `chooses_targets` calls `with_python` itself, once it has chosen.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(config: Path | None, **arguments: Any) -> object:
            values = {name: arguments.pop(name) for name in names}
            given = {name: value for name, value in values.items() if is_given(name)}
            # Flags before a subcommand count too, as in `builder cache --cache-dir DIR prune`.
            meta = click.get_current_context().meta
            if "settings" not in meta:
                _warn_of_misspelt_variables()
            given = meta["settings"] = meta.get("settings", {}) | given
            config = meta["config"] = config or meta.get("config")
            project = project_of(arguments["files"]) if of_projects else None
            settings = Settings.load(given, config, project)
            if "python" in names and not chooses_targets:
                settings = with_python(settings)
            return function(settings=settings, **arguments)

        click.option(
            "--config", type=PATH, metavar="FILE", help="Read settings from this TOML file."
        )(command)
        for name in sorted(names, key=list(DECLARED).index, reverse=True):
            click.option(cls=SettingOption, setting=DECLARED[name])(command)
        return command

    return decorate


def with_python(settings: Settings) -> Settings:
    """Turn `--python` into targets that have that Python."""
    if not settings.python:
        return settings
    from builder.targets.pythons import choice  # Slow to import, and seldom needed.

    return choice.with_python(settings)


def is_given(name: str) -> bool:
    """Say whether the command line has the flag for this parameter."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def refuse_flags(names: Iterable[str], occasion: str) -> None:
    """Raise UsageError if any of these is on the command line, where it would be ignored."""
    unused = set(filter(is_given, names))
    if flags := [
        p.opts[-1] for p in click.get_current_context().command.params if p.name in unused
    ]:
        it = "it" if len(flags) == 1 else "them"
        message = f"{', '.join(flags)} would have no effect {occasion}."
        raise UsageError(message, hint=f"Leave {it} out.")


def refuse_second_target() -> None:
    """Raise UsageError if the command line names several targets to a command that takes one."""
    context = click.get_current_context()
    for name in filter(is_given, ("target", "python", "test_on")):
        if len(set(context.params[name])) > 1:
            message = f"`{context.command_path}` takes one --{name.replace('_', '-')}."
            raise UsageError(message, hint="Run it once for each.")


def complete_target(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from builder.targets.definition import all_targets

    with suppress(BuilderError):
        return [target.name for target in all_targets() if target.name.startswith(typed)]
    return []


def _completion(setting: Setting) -> Callable[..., Any] | None:
    if setting.name == "target":
        return complete_target
    return PATH.shell_complete if setting.about.metavar.startswith(("FILE", "DIR")) else None


def _only_value(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    if len(set(values)) > 1:
        message = f"{option.opts[-1]} is given {len(values)} times, and takes one value."
        raise UsageError(message, hint="Leave out all but one, or give each a run of its own.")
    return values[0] if values else None


def _warn_of_misspelt_variables() -> None:
    """Warn only of near misses: other `BUILDER_*` variables may be another program's."""
    known = {name.upper() for name in DECLARED} | {"CONFIG", "CONFIG_DIR"}
    given = {name.removeprefix("BUILDER_") for name in os.environ if name.startswith("BUILDER_")}
    for name in sorted(given - known):
        for match in get_close_matches(name, known, n=1, cutoff=0.87):
            text = f"BUILDER_{name} is not a setting. Did you mean BUILDER_{match}?"
            say(text, label="warning:", colour="yellow")
