"""Messages for people, on standard error. All text in them is treated as untrusted."""

import sys
from collections.abc import Sequence

import click

from builder.errors import BuilderError, BuildFailure
from builder.util.text import printable
from builder.util.url_secrets import without_secrets


def say(text: str, *, label: str = "", colour: str | None = None, err: bool = True) -> None:
    body = "\n".join(printable(line) for line in without_secrets(text).split("\n"))
    prefix = click.style(f"{printable(label)} ", fg=colour, bold=True) if label else ""
    # The streams are looked up now, because a live display replaces them.
    click.echo(prefix + body, file=sys.stderr if err else sys.stdout)


def show_problem(label: str, message: str, lines: Sequence[str], hint: str) -> None:
    say(message, label=label, colour="red")
    for line in lines:
        say(f"  | {line}")
    if hint:
        say(hint, label="next:", colour="cyan")


def show_error(error: BuilderError | OSError) -> int:
    """Explain an error, and return the exit status that goes with it."""
    if isinstance(error, OSError):
        error = BuildFailure.from_os_error(error)
    label = f"error ({error.cause}):" if isinstance(error, BuildFailure) else "error:"
    show_problem(label, error.message, error.lines, error.hint)
    return error.exit_status
