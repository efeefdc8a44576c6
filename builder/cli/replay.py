from pathlib import Path

import click

from builder.cli import options
from builder.cli.outcome import show_result
from builder.cli.progress import Display, quiet_option, verbose_option
from builder.cli.report import say
from builder.piplog.reader import LogSummary, read_log
from builder.records.model import Record
from builder.reproduce.replay import file_differences, nearest_target, replay
from builder.settings import DECLARED, Group, Settings, names_in

# A replay always builds again, from source, and with no repair or shipped recipe.
_SETTLED = {"rebuild", "no_binary", "no_repair", "no_shipped_recipes"}
_FLAGS = DECLARED.keys() - names_in(Group.WHEELHOUSE, Group.PROOF) - _SETTLED
_MOST_SHOWN = 20


@click.command(cls=options.SectionedCommand)
@click.argument("pip_log", metavar="LOG", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the record on one line.")
@verbose_option
@quiet_option
@options.with_settings(_FLAGS, chooses_targets=True)
def command(pip_log: Path, as_json: bool, verbose: int, quiet: int, settings: Settings) -> int:
    """Rebuild what a pip LOG shows, with the build requirements that it names.

    The target is the nearest to the log's, unless --target is given. No repairs are made, so that
    a logged failure happens again.

    \b
    Example:
      builder replay failed-on-the-pi.log
    """
    options.refuse_second_target()
    log = read_log(pip_log)
    if not options.is_given("target"):
        settings = settings.replace(target=(nearest_target(log).name,))
    wanted = settings.python if options.is_given("target") or options.is_given("python") else ()
    settings = options.with_python(settings.replace(python=wanted))
    with Display(verbose=verbose, quiet=quiet) as display, display.watch(log.package) as emit:
        result = replay(log, settings, emit, choose_target=False)
    status = show_result(result, as_json=as_json, quiet=display.quiet)
    say(_comparison(log, result.record), label="against the log:")
    return status


def _comparison(log: LogSummary, record: Record) -> str:
    if not record.wheel:
        return "it failed there too." if log.status == "failed" else "it was built there."
    if log.status == "failed":
        return "it failed there."
    if not log.files:
        return "it was built there too. The log lists no files to compare."
    only_logged, only_built = file_differences(log.files, list(record.wheel.members))
    if not only_logged and not only_built:
        return f"the same {len(record.wheel.members)} files."
    lines = [f"  only in the log: {name}" for name in only_logged[:_MOST_SHOWN]]
    lines += (f"  only here: {name}" for name in only_built[:_MOST_SHOWN])
    return "\n".join([f"{len(only_logged) + len(only_built)} files differ.", *lines])
