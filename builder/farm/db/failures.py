"""Group the jobs that failed alike, so that one repair and one retry can mend them all."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from builder.farm.db.database import Row, Select
from builder.farm.db.schema import Kind, State, jobs

GROUP_ID = re.compile(r"[0-9a-f]{12}")


class Group(NamedTuple):
    """Describe the failed jobs that have one cause and one message."""

    id: str
    cause: str
    message: str
    is_example: bool
    """Whether the messages differ, in the releases that they name."""
    targets: dict[str, int]
    """The number of jobs on each target."""

    def size(self, target: str = "") -> int:
        return self.targets.get(target, 0) if target else sum(self.targets.values())

    def retry_command(self, target: str = "") -> str:
        only = ["--target", target] if target else []
        return shlex.join(["builder", "farm", "retry", "--failure-group", self.id, *only])


def group_of(job: Row, reason: str) -> str:
    """Compute the id of a failure's group. Where it names the job's own release does not count."""
    name = job.project.replace("-", "[-_.]")
    release = rf"(?i)\b{name}(?:==|[- ]){re.escape(job.version)}(?!\.?\d)"
    # Compiling a pattern for every job would take most of a migration's time.
    general = re.sub(release, "", reason) if job.version in reason else reason
    return hashlib.sha256(general.encode()).hexdigest()[:12]


def failure_columns(job: Row, cause: str, message: str) -> dict[str, object]:
    reason = f"{cause}: {message}"
    return {"reason": reason, "cause": cause, "failure_group": group_of(job, reason)}


def groups(connection: sa.Connection) -> list[Group]:
    """Group every failed build job, the largest group first."""
    keys = jobs.c["failure_group", "cause", "target"]
    reasons = sa.func.min(jobs.c.reason), sa.func.max(jobs.c.reason)
    query: Select = sa.select(*keys, sa.func.count(), *reasons).group_by(*keys)
    query = query.where(jobs.c.state == State.FAILED, jobs.c.kind == Kind.BUILD)
    found: dict[str, Group] = {}
    for key, cause, target, count, first, last in connection.execute(query).all():
        message = first.removeprefix(f"{cause}: ")
        group = found.setdefault(key, Group(key, cause, message, False, {}))
        group.targets[target] = count
        if first != last or message != group.message:
            found[key] = group._replace(is_example=True)
    return largest_first(found.values())


def largest_first(found: Iterable[Group], target: str = "") -> list[Group]:
    present = (group for group in found if group.size(target))
    return sorted(present, key=lambda group: (-group.size(target), group.message))
