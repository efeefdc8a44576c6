import click

from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say, show_problem
from builder.pipeline.context import open_context
from builder.pipeline.history import LastFailure
from builder.pipeline.shell import open_shell
from builder.resolve.spec import parse_spec
from builder.settings import Settings


@click.command(cls=options.SectionedCommand)
@click.argument("spec", shell_complete=options.PATH.shell_complete)
@options.with_settings(options.EVERYTHING)
def command(spec: str, settings: Settings) -> int:
    """Open a shell in a build's sandbox, with the source and build requirements in place.

    Nothing that you do there is kept.

    \b
    Example:
      builder shell pillow==11.0.0 --apt libwebp-dev
    """
    with Display() as display, open_context(settings) as ctx, display.watch(spec) as emit:

        def greet(build: str, failure: LastFailure | None) -> None:
            display.close()
            if failure:
                where = f" in {failure.hook}" if failure.hook else ""
                show_problem(f"The last build failed{where}:", failure.message, failure.lines, "")
            say(build, label="The command that failed:" if failure else "To build the wheel:")

        return open_shell(ctx, parse_spec(spec), emit, greet)
