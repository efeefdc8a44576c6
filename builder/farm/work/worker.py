"""Make a worker's tasks, for `processes.supervise` to run."""

import logging
from functools import partial

from builder.farm.config import FarmConfig
from builder.farm.jobstore import JobStore
from builder.farm.processes import Stop, Task
from builder.farm.work.attempt import Pipeline
from builder.farm.work.capacity import plan_worker
from builder.farm.work.slot import Slot
from builder.provenance.files import signer_for
from builder.settings import Settings

log = logging.getLogger(__name__)


def worker_tasks(config: FarmConfig, settings: Settings, *, drain: bool) -> list[Task]:
    signer_for(settings)  # A key that cannot sign would fail every job.
    plan = plan_worker(config, settings)
    JobStore.open(config).database.close()  # migrates once, before the slots start
    log.info("Worker %s takes %d at a time of: %s", plan.name, plan.slots, " ".join(plan.targets))

    def run_slot(number: int, stop: Stop) -> None:
        Slot(config, plan, Pipeline(), stop).run(drain=drain, reviews=number == 0)

    return [partial(run_slot, number) for number in range(plan.slots)]
