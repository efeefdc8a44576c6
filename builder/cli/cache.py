import json
import re

import click

from builder.cache import upkeep
from builder.cache.store import Cache
from builder.cli import options
from builder.errors import UsageError
from builder.settings import Settings
from builder.util.text import format_size, parse_size

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_KINDS = {
    "files": "downloads and built wheels",
    "notes": "results, locks and index pages",
    "debs": "unpacked Debian packages",
    "roots": "roots (beyond the packages)",
    "pythons": "Pythons from archives",
    "host-programs": "programs that this machine lacks",
    "kernels": "kernels and QEMU for --test-on",
    "compilers": "cross compilers",
    "host-tools": "host-speed tools",
    "installed": "installed build requirements",
    "host-speed": "trials of host-speed tools",
    "bytecode": "the standard library's bytecode",
    "ccache": "compile caches",
    "rustlib": "Rust's standard library for ARMv6",
    "crates": "unpacked Rust crates",
    "apt-lists": "Debian's package lists",
    "contents": "Debian's file lists",
}


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print the sizes as JSON.")
@options.with_settings(options.CACHE)
def command(as_json: bool, settings: Settings) -> None:
    """Show the cache's folder and sizes, or prune it.

    \b
    Example:
      builder cache prune --older-than 30d --max-size 10G
    """
    if subcommand := click.get_current_context().invoked_subcommand:
        options.refuse_flags(["as_json"], f"before `{subcommand}`")
        return
    cache = Cache(settings.cache_dir)
    sizes = upkeep.sizes(upkeep.entries(cache))
    total = sum(size for _, size in sizes.values())
    if as_json:
        kinds = {kind: {"entries": count, "size": size} for kind, (count, size) in sizes.items()}
        click.echo(json.dumps({"folder": str(cache.folder), "size": total, "kinds": kinds}))
        return
    click.echo(cache.folder)
    for kind, (count, size) in sorted(sizes.items(), key=lambda item: -item[1][1]):
        click.echo(f"{format_size(size):>10}  {count:6}  {_KINDS.get(kind, kind)}")
    click.echo(f"{format_size(total):>10}  {'':6}  in all")


def _age(text: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:(s|m(?!o)|h|d|w)[a-z]*)?", text.strip().lower()):
        return float(match[1]) * _SECONDS[match[2] or "d"]
    raise ValueError(f"{text!r} is not an age such as 12h, 30d or 8w")


@command.command()
@click.option("--older-than", type=_age, metavar="AGE", help="Remove what is unused for so long.")
@click.option(
    "--max-size", type=parse_size, metavar="SIZE", help="Remove the oldest until it fits."
)
@click.option("--all", "everything", is_flag=True, help="Remove all that is not in use.")
@options.with_settings(options.CACHE)
def prune(
    older_than: float | None, max_size: int | None, everything: bool, settings: Settings
) -> None:
    """Remove entries, but never one that a running build uses.

    The inputs of old records go too: `builder export` keeps them.

    \b
    Example:
      builder cache prune --max-size 5G
    """
    if older_than is None and max_size is None and not everything:
        raise UsageError("Say what to remove.", hint="Pass --older-than, --max-size or --all.")
    count, size = upkeep.prune(
        Cache(settings.cache_dir), older_than=older_than, max_size=0 if everything else max_size
    )
    click.echo(f"Removed {count} entries, {format_size(size)}.")
