"""The flags that stand for settings."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from builder.cli.report import say
from builder.errors import BuilderError, UsageError
from builder.settings import Settings, is_repeatable, misspelt_variables, project_table

# Field of Settings: short flag, name of the value, help.
_Flags = dict[str, tuple[str, str, str]]

CACHE: _Flags = {"cache_dir": ("", "DIR", "Keep downloads, roots and results here.")}
TARGET: _Flags = {
    "target": ("", "NAME", "What to build for; repeatable. See `builder targets`."),
    "python": ("", "VERSION|ARCHIVE", "Build for this Python (default: the target's own)."),
}
OUTPUT: _Flags = {
    "wheel_dir": ("-w", "DIR", "Write wheels, logs and records here (default: wheelhouse)."),
    "log": ("", "FILE", "Also append the log to this file."),
}
WHEELHOUSE: _Flags = {
    "deps": ("", "", "Make a wheelhouse of the whole run-time tree (default: --no-deps)."),
    "extra": ("", "NAME", "Include this extra of a project or lock file; repeatable."),
    "group": ("", "NAME", "Include this dependency group; repeatable."),
    "test_command": ("", "CMD", "Run this in the target, with the wheels installed."),
    "test_requires": ("", "SPEC", "Install this too, for --test-command only; repeatable."),
    "with_debs": ("", "", "Put the board's Debian packages in debs/, for use with no network."),
    "prefer_binary": ("", "", "Under --deps, take an older wheel rather than build a newer sdist."),
    "require_hashes": ("", "", "Refuse any requirement that has no --hash."),
}
INDEXES: _Flags = {
    "index_url": ("-i", "URL", "Use this index instead of PyPI and piwheels."),
    "extra_index_url": ("", "URL", "Use this index too."),
    "no_extra_index": ("", "", "Leave piwheels out."),
    "no_index": ("", "", "Use only --find-links."),
    "find_links": ("-f", "DIR|URL", "Also look for files in this folder or page."),
    "package_index": ("", "NAME=URL", "Take this package from this index and no other."),
    "no_binary": ("", "NAMES", "Build these from source (:all: for all), under --deps."),
    "only_binary": ("", "NAMES", "Never build these from source (:all: for all)."),
    "pre": ("", "", "Include pre-releases."),
    "all_releases": ("", "NAMES", "Include pre-releases of these (:all: for all)."),
    "only_final": ("", "NAMES", "Never take a pre-release of these (:all: for all)."),
    "as_of": ("", "DATE", "Ignore files uploaded later."),
    "constraint": ("-c", "FILE", "Constrain the versions of requested packages."),
    "build_constraint": ("", "FILE", "Constrain the versions of build requirements."),
}
NETWORK: _Flags = {
    "isolated": ("", "", "Ignore pip's configuration files and PIP_* variables."),
    "offline": ("", "", "Use only the cache."),
    "proxy": ("", "URL", "Reach indexes through this proxy."),
    "cert": ("", "FILE", "Trust this CA bundle."),
    "client_cert": ("", "FILE", "Present this certificate and key."),
    "trusted_host": ("", "HOST", "Accept this host without valid HTTPS."),
    "retries": ("", "N", "Repeat a failed request this often (default: 4)."),
    "index_timeout": ("", "SECONDS", "Give up on a silent server (default: 15)."),
    "debian_mirror": ("", "URL", "Take Debian's packages from this mirror."),
    "snapshot_mirror": ("", "URL", "Look here for Debian packages that the mirror has dropped."),
    "python_mirror": ("", "URL", "Take python-build-standalone's archives from this mirror."),
    "crate_index": ("", "URL", "Take Rust crates from this sparse registry."),
}
RECIPES: _Flags = {
    "config_settings": ("-C", "KEY=VALUE", "Pass this to the build backend."),
    "env": ("", "NAME=VALUE", "Set this variable in the build; repeatable."),
    "manylinux": ("", "", "Put each wheel's libraries inside it, with auditwheel."),
    "apt": ("", "NAME", "Add this Debian package to the build's root."),
    "recipe_dir": ("", "DIR", "Also read recipes from this folder."),
    "no_shipped_recipes": ("", "", "Ignore the recipes that come with builder."),
    "no_repair": ("", "", "Make no automatic second attempt."),
    "strict": ("", "", "Fail on any warning about the wheel."),
    "accept": ("", "KIND", "Keep a wheel despite a finding of this kind; repeatable."),
    "rebuild": ("", "", "Build the named packages again, even if the cache has them."),
    "allow_network": ("", "", "Let the package's own code reach the network."),
}
PROOF: _Flags = {
    "verify": ("", "", "Build a second time, as if on another host, and compare."),
    "sign_key": ("", "FILE", "Sign each wheel's provenance with this PEM private key."),
}
SANDBOX: _Flags = {
    "emulate_all": ("", "", "Run every tool of the build under QEMU."),
    "compile_cache": ("", "", "Keep a ccache for each named project, for builds after an edit."),
    "engine": ("", "NAME", "bwrap, podman, docker or none (default: the first that works)."),
    "jobs": ("-j", "N", "Use this many cores (default: all)."),
}
LIMITS: _Flags = {
    "timeout": ("", "SECONDS", "Stop a build after this long (default: 6 hours)."),
    "memory": ("", "SIZE", "Stop a build that holds more (default: 80% of the machine's)."),
    "max_processes": ("", "N", "Processes and threads of a build (default: 2048)."),
    "max_disk": ("", "SIZE", "Disk space of a build (default: 30G)."),
    "max_output": ("", "SIZE", "What a build may print (default: 200M)."),
    "max_page_size": ("", "SIZE", "An index page (default: 100M)."),
    "max_download_size": ("", "SIZE", "A download (default: 4G)."),
    "max_unpacked_size": ("", "SIZE", "An sdist or a wheel, unpacked (default: 8G)."),
    "max_wheel_size": ("", "SIZE", "A built wheel (default: 2G)."),
    "max_members": ("", "N", "Members of an archive (default: 200000)."),
    "max_rounds": ("", "N", "Rounds of the resolver (default: 10000)."),
    "max_depth": ("", "N", "Depth of builds that other builds need (default: 8)."),
}
EVERYTHING = TARGET | OUTPUT | INDEXES | RECIPES | SANDBOX | NETWORK | CACHE | LIMITS

_SECTIONS = {
    "Wheelhouse": WHEELHOUSE,
    "Choosing files": INDEXES,
    "Changing a build": RECIPES,
    "Proof": PROOF,
    "Sandbox and cache": SANDBOX | CACHE,
    "Network": NETWORK,
    "Limits": LIMITS,
}
_COMMON = ("deps", "extra", "group", "test_command")
"""Shown first, with every flag that is in no section."""

PATH = click.Path(path_type=Path, readable=False)
"""Checks nothing, but has the shell complete file names."""

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class SectionedCommand(click.Command):
    """Lists its flags under titles in --help, the common ones first."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {name: title for title, flags in _SECTIONS.items() for name in flags}
        rows: dict[str, list[tuple[str, str]]] = {t: [] for t in ("Common options", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                title = None if parameter.name in _COMMON else titles.get(parameter.name or "")
                rows[title or "Common options"].append(row)
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])


def with_settings(flags: _Flags, *, of_projects: bool = False) -> Decorator:
    """Give a command these flags and `--config`, and hand it the result as `settings`.

    With `of_projects`, the `[tool.builder]` that goes with the command's `files` counts too.
    """
    fields = {field.name: field for field in msgspec.structs.fields(Settings)}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(config: Path | None, **arguments: Any) -> object:
            source = click.get_current_context().get_parameter_source
            values = {name: arguments.pop(name) for name in flags}
            given = {k: v for k, v in values.items() if source(k) is ParameterSource.COMMANDLINE}
            # Flags before a subcommand count too, as in `builder cache --cache-dir DIR prune`.
            meta = click.get_current_context().meta
            if "settings" not in meta:
                _warn_of_variables()
            given = meta["settings"] = meta.get("settings", {}) | given
            config = meta["config"] = config or meta.get("config")
            project = _project_of(arguments["files"]) if of_projects else None
            settings = Settings.load(given, config, project)
            if settings.python and "target" in flags:
                from builder.targets.pythons.choice import with_python

                settings = with_python(settings)
            return function(settings=settings, **arguments)

        click.option(
            "--config", type=PATH, metavar="FILE", help="Read settings from this TOML file."
        )(command)
        for name, (short, metavar, description) in reversed(flags.items()):
            opposite = "/--no-deps" if name == "deps" else ""
            click.option(
                *filter(None, (short, f"--{fields[name].encode_name}{opposite}")),
                metavar=metavar or None,
                is_flag=None if metavar else True,  # False would make the value optional.
                multiple=is_repeatable(fields[name].type),
                help=description,
                shell_complete=_completion(name, metavar),
            )(command)
        return command

    return decorate


def complete_target(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from builder.targets.definition import all_targets

    with suppress(BuilderError):
        return [target.name for target in all_targets() if target.name.startswith(typed)]
    return []


def _completion(name: str, metavar: str) -> Callable[..., Any] | None:
    if name == "target":
        return complete_target
    return PATH.shell_complete if metavar.startswith(("FILE", "DIR")) else None


def _project_of(files: Iterable[Path]) -> Path | None:
    """Find the pyproject.toml with a [tool.builder] that was named, or is beside a named lock."""
    toml = (path for path in files if path.suffix.lower() in (".toml", ".lock"))
    beside = {
        os.path.realpath(path): path for path in (p.with_name("pyproject.toml") for p in toml)
    }
    found = [path for path in beside.values() if os.path.isfile(path) and project_table(path)]
    if len(found) > 1:
        message = f"Both {found[0]} and {found[1]} have a [tool.builder] table."
        raise UsageError(message, hint="Give each project a run of its own.")
    return found[0] if found else None


def _warn_of_variables() -> None:
    for name, likely in misspelt_variables().items():
        say(f"{name} is not a setting. Did you mean {likely}?", label="warning:", colour="yellow")


def only(*names: str) -> _Flags:
    return {name: EVERYTHING[name] for name in names}
