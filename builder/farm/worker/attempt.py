"""Make one attempt at a job, and put its wheel, log and record into the store."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from builder import api
from builder.cache.store import Cache, digest
from builder.errors import BuilderError, BuildFailure, Cancelled, Cause
from builder.farm.db.database import Row, now
from builder.farm.db.schema import Outcome
from builder.farm.intake import options
from builder.farm.store.files import FileKind, Store
from builder.farm.store.wheels import plain
from builder.farm.worker.provenance import sign_build, sign_rebuild, store_bill
from builder.farm.worker.publish import StoredWheel, store_wheel
from builder.provenance.files import signer_for
from builder.records.model import Record, Verdict
from builder.reproduce.verify import Verification
from builder.settings import Settings

log = logging.getLogger(__name__)

_MAX_DIFFERENCES = 100
_OVER_A_LIMIT = (Cause.LIMIT, Cause.OUT_OF_MEMORY, Cause.TIMEOUT)
_LIMITS = ("timeout", "memory", *(n for n in Settings.__struct_fields__ if n.startswith("max_")))


class InputsKeys(NamedTuple):
    """Identify a job's inputs. A worker's limits count only for a build that met one."""

    plain: str
    with_limits: str


@dataclass(frozen=True)
class Pipeline:
    """Hold the functions that build and verify. Tests and the benchmark replace them."""

    build: Callable[..., api.Result] = api.build
    verify: Callable[..., Verification] = api.verify
    inputs_key: Callable[[str, Settings], str] = api.inputs_key


@dataclass
class AttemptReport:
    """Describe what came of an attempt."""

    outcome: Outcome = Outcome.FAILED
    cause: Cause | None = None
    message: str = ""
    seconds: float = 0
    inputs_key: str | None = None
    log_sha256: str | None = None
    record_sha256: str | None = None
    provenance_sha256: str | None = None
    bill_sha256: str | None = None
    original_id: int | None = None
    differences: list[dict[str, str]] = field(default_factory=list)
    wheel: StoredWheel | None = None
    broken: set[str] = field(default_factory=set)
    """The kinds of warning for which the wheel was refused."""

    def fail(self, cause: Cause, message: str) -> None:
        self.outcome, self.cause, self.message = Outcome.FAILED, cause, plain(message)


@dataclass(frozen=True)
class Runner:
    """Call the pipeline for a job, and store what it leaves."""

    settings: Settings
    store: Store
    shared: api.SharedWheels
    pipeline: Pipeline

    def inputs_keys(self, job: Row) -> InputsKeys:
        settings = self._settings_for(job)
        key = digest(self.pipeline.inputs_key(_spec(job), settings), job.sdist)
        return InputsKeys(key, digest(key, [getattr(settings, name) for name in _LIMITS]))

    def build(self, job: Row, cancel: threading.Event) -> AttemptReport:
        def work(report: AttemptReport, folder: Path) -> None:
            settings = self._settings_for(job).replace(wheel_dir=folder)
            result = self.pipeline.build(_spec(job), settings, cancel=cancel, shared=self.shared)
            report.log_sha256 = self.store.put_log(result.log)
            report.record_sha256 = self.store.put(FileKind.RECORDS, result.record_file)
            if refusal := _refusal(result.record):
                report.fail(*refusal)
                report.broken = _broken_kinds(result.record)
            elif result.wheel:
                report.outcome = Outcome.BUILT
                try:
                    report.wheel = store_wheel(self.store, result.record, result.wheel)
                except BuildFailure as failure:
                    report.fail(failure.cause, failure.message)
            if report.wheel and result.wheel:
                store, record = self.store, result.record
                report.bill_sha256 = store_bill(store, record, result.wheel, settings)
                if signer := signer_for(settings):
                    report.provenance_sha256 = sign_build(
                        store, signer, record, report.record_sha256
                    )
            if report.cause and not report.cause.transient:
                keys = self.inputs_keys(job)
                report.inputs_key = (
                    keys.with_limits if report.cause in _OVER_A_LIMIT else keys.plain
                )

        return self._attempt(work)

    def verify(self, job: Row, original: Row, cancel: threading.Event) -> AttemptReport:
        def work(report: AttemptReport, folder: Path) -> None:
            report.original_id = original.id
            record = self.store.download(
                FileKind.RECORDS, original.record_sha256, folder / "original.record.json"
            )
            settings = self._settings_for(job).replace(wheel_dir=folder / "rebuilt")
            signer, started = signer_for(settings), now()
            verification = self.pipeline.verify(record, settings, cancel=cancel)
            report.outcome = Outcome.REPRODUCED if verification.reproduced else Outcome.DIFFERS
            report.differences = [
                {"member": plain(difference.member), "summary": plain(difference.summary)}
                for difference in verification.differences[:_MAX_DIFFERENCES]
            ]
            if signer and verification.reproduced:
                store, same = self.store, verification.record
                report.provenance_sha256 = sign_rebuild(
                    store, signer, same, original.record_sha256, started
                )
                if not original.bill_sha256:
                    wheel = store.download(
                        FileKind.WHEELS, str(verification.sha256), folder / "wheel"
                    )
                    report.bill_sha256 = store_bill(store, same, wheel, settings)

        return self._attempt(work)

    def _attempt(self, work: Callable[[AttemptReport, Path], None]) -> AttemptReport:
        report, started = AttemptReport(), time.monotonic()
        try:
            with Cache(self.settings.cache_dir) as cache, cache.scratch("farm") as folder:
                work(report, folder)
        except Cancelled:
            raise
        except BuildFailure as failure:
            report.fail(failure.cause, failure.message)
        except BuilderError as error:
            # The store, or this worker's own files: another worker, or a later try, may do better.
            report.fail(Cause.HOST, error.message)
        except OSError as error:
            report.fail(Cause.HOST, BuildFailure.from_os_error(error).message)
        except Exception as error:
            log.exception("A fault in builder itself.")
            report.fail(Cause.HOST, f"A fault in builder itself: {type(error).__name__}.")
        report.seconds = time.monotonic() - started
        return report

    def _settings_for(self, job: Row) -> Settings:
        settings = options.for_job(self.settings, job.options, job.target)
        return settings.replace(sign_key=self.settings.sign_key)  # No job chooses the key.


def _spec(job: Row) -> str:
    return f"{job.project}=={job.version}"


def _refusal(record: Record) -> tuple[Cause, str] | None:
    """Say why a build's wheel is not to be published, if it is not."""
    if failure := record.failure:
        return failure.cause, failure.message
    fatal = (each for each in record.warnings if each.is_fatal)
    return next(((each.cause or Cause.BAD_WHEEL, each.message) for each in fatal), None)


def _broken_kinds(record: Record) -> set[str]:
    return {w.kind for w in record.warnings if w.is_fatal and w.verdict is Verdict.BROKEN}
