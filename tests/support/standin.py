"""`builder`, with the farm's build step replaced by one that takes no time and needs no sandbox.

    python -m tests.support.standin farm worker

What it does for a project is in the file of that name in the folder $STANDIN_PLAN: `hang`, `die`,
`differ`, `requires A B` or a cause of failure. It notes each build in the file `calls` there.
"""

import os
import signal
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import msgspec

from builder.errors import BuildFailure, Cancelled, Cause
from builder.records.digest import inputs_digest
from builder.records.model import Failure, Host, Record, Source, Wheel
from builder.records.storage import encode_record, read_record
from builder.targets.definition import load_target
from builder.util.files import sha256_of
from tests.support.dists import make_sdist, make_wheel

_target = cache(load_target)


def result(
    folder,
    project,
    version,
    target,
    *,
    cause=None,
    content="",
    files=None,
    requires=(),
    log="",
    full_disk=False,
    aliases=(),
    **fields,
):
    """What the pipeline would leave in `folder`. `fields` are those of the record."""
    folder.mkdir(parents=True, exist_ok=True)
    if full_disk:
        (folder / "log").symlink_to("/dev/full")
    wheel = None
    if cause:
        fields.setdefault("failure", Failure(cause=cause, message="It did not go well."))
    else:
        module = {f"{project.replace('-', '_')}.py": f"VERSION = {version!r}\n{content}"}
        wheel = make_wheel(
            folder, project, version, module | (files or {}), requires, requires_python=">=3.9"
        )
        size = wheel.stat().st_size
        fields["wheel"] = Wheel(
            filename=wheel.name, size=size, sha256=sha256_of(wheel), aliases=aliases
        )
    sdist = make_sdist(folder, project, version)
    fields.setdefault("source", Source(filename=sdist.name, url=None, sha256=sha256_of(sdist)))
    record = Record(
        package=project,
        version=version,
        target=target,
        status="failed" if cause else "built",
        started=datetime.now(UTC),
        platform=_target(target).platform,
        host=Host(builder="0", machine="none", kernel="none"),
        **fields,
    )
    record = msgspec.structs.replace(record, inputs_digest=inputs_digest(record))
    (folder / "record").write_bytes(encode_record(record))
    (folder / "log").write_text(log or f"Building {project} {version}\n")
    return SimpleNamespace(
        record=record, wheel=wheel, log=folder / "log", record_file=folder / "record"
    )


def _planned(name):
    path = Path(os.environ["STANDIN_PLAN"], name)
    return path.read_text() if path.exists() else ""


def build(spec, settings, *, cancel, shared):
    project, version = spec.split("==")
    with Path(os.environ["STANDIN_PLAN"], "calls").open("a") as calls:
        calls.write(f"{spec}\n")
    while (plan := _planned(project)) == "hang":
        if cancel.wait(0.05):
            raise Cancelled
    if plan == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    cause = Cause(plan) if plan in list(Cause) else None
    target = settings.target[0]
    outcome = {"cause": cause, "content": _planned("inputs")}
    outcome["requires"] = plan.split()[1:] if plan.startswith("requires ") else ()
    return result(settings.wheel_dir, project, version, target, **outcome)


def verify(record, settings, *, cancel):
    if (plan := _planned(read_record(record).package)) in list(Cause):
        raise BuildFailure(Cause(plan), "The rebuild did not go well.")
    same = plan != "differ"
    difference = SimpleNamespace(member="stamp.py", summary="its content differs")
    return SimpleNamespace(reproduced=same, differences=[] if same else [difference])


def inputs_key(spec, settings):
    return _planned("inputs")


if __name__ == "__main__":
    from builder.cli import main
    from builder.farm.worker import slot

    slot.Pipeline = partial(slot.Pipeline, build, verify, inputs_key)
    main()
