import click
import msgspec

from builder.cli import options
from builder.cli.report import say
from builder.doctor.examination import examine
from builder.doctor.findings import Finding
from builder.errors import Cause
from builder.settings import Settings

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "failed": "red"}
_FLAGS = options.FETCHING | {
    *("target", "python", "python_mirror", "engine"),
    *("index_url", "extra_index_url", "no_extra_index", "no_index", "find_links"),
}


@click.command(cls=options.SectionedCommand)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one JSON object.")
@options.with_settings(_FLAGS)
def command(as_json: bool, settings: Settings) -> int:
    """Try what builds need of this machine, and say how to mend each miss.

    Exits with 3 if builds cannot work.

    \b
    Example:
      builder doctor --target trixie-aarch64 --engine podman
    """
    findings = []
    for finding in examine(settings):
        findings.append(finding)
        if not as_json:
            _show(finding)
    can_build = all(finding.status != "failed" for finding in findings)
    if as_json:
        click.echo(msgspec.json.encode({"can_build": can_build, "checks": findings}))
    else:
        say("Builds can work." if can_build else "Builds cannot work yet.", err=False)
    return 0 if can_build else Cause.HOST.exit_status


def _show(finding: Finding) -> None:
    label, colour = f"{finding.status:7}", _COLOURS[finding.status]
    say(f"{finding.check}: {finding.message}", label=label, colour=colour, err=False)
    for line in finding.lines:
        say(f"        | {line}", err=False)
    if finding.hint:
        say(finding.hint, label="        next:", colour="cyan", err=False)
