from pathlib import Path

import click

from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say, show_problem
from builder.errors import UsageError
from builder.pipeline.context import open_context
from builder.pipeline.history import LastFailure
from builder.pipeline.shell import open_shell
from builder.records.folder import WheelFolder
from builder.resolve.spec import parse_spec
from builder.settings import DECLARED, Group, Settings, names_in
from builder.wheelhouse.shell import is_wheel_folder, open_wheelhouse_shell

_FLAGS = (
    DECLARED.keys()
    - (names_in(Group.WHEELHOUSE, Group.PROOF) - {"system_package", "test_on"})
    - {"log", "no_binary", "strict", "rebuild", "compile_cache"}
)
_FOR_A_FOLDER = (
    options.FETCHING
    | names_in(Group.TARGET, Group.LIMITS) - {"max_rounds", "max_depth"}
    | {"python_mirror", "wheel_dir", "apt", "allow_network", "engine", "jobs"}
    | {"system_package", "test_on"}
)


@click.command(cls=options.SectionedCommand)
@click.argument("spec", metavar="SPEC|FOLDER", shell_complete=options.PATH.shell_complete)
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@options.with_settings(_FLAGS)
def command(spec: str, words: tuple[str, ...], settings: Settings) -> int:
    """Open a shell, or run one command, in the target. Nothing that you do there is kept.

    For a SPEC, that is in its build's sandbox, with the source and build requirements in place.
    For a FOLDER of wheels, it is in a system like the board's, with those wheels installed.
    After a failed test, it is in that test's environment.

    \b
    Examples:
      builder shell pillow==11.0.0 --apt libwebp-dev
      builder shell wheelhouse -- python -c 'import PIL'
      builder shell wheelhouse --test-on pi5
    """
    options.refuse_second_target()
    for path in settings.constraint:
        if not path.exists():
            raise UsageError(
                f"-c names a constraints file, and there is no file {str(path)!r:.200}.",
                hint="To run a command, write it last: builder shell SPEC -- COMMAND",
            )
    with Display(quiet=bool(words)) as display, display.watch(spec) as emit:

        def greet(build: str, failure: LastFailure | None) -> None:
            display.close()
            if words:
                return
            if failure:
                where = f" in {failure.hook}" if failure.hook else ""
                show_problem(f"The last build failed{where}:", failure.message, failure.lines, "")
            say(build, label="The command that failed:" if failure else "To build the wheel:")

        def greet_in_folder(test: str | None) -> None:
            display.close()
            if test and not words:
                say(test, label="The command that failed:")

        if is_wheel_folder(Path(spec), settings):
            options.refuse_flags(_FLAGS - _FOR_A_FOLDER, "on a folder of wheels, which are built")
            # What the user's file adds to builds is not on the board.
            settings = settings if options.is_given("apt") else settings.replace(apt=())
            if WheelFolder(Path(spec)).lock_file and not options.is_given("system_package"):
                settings = settings.replace(system_package=())
            return open_wheelhouse_shell(Path(spec), words, settings, emit, greet_in_folder)
        options.refuse_flags(
            ["system_package", "test_on"], "in a build's sandbox. It is for a folder of wheels"
        )
        with open_context(settings) as ctx:
            return open_shell(ctx, parse_spec(spec), words, emit, greet)
