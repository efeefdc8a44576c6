"""Serve the page of one attempt to build."""

from functools import lru_cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from builder.errors import BuilderError
from builder.farm.db import catalogue
from builder.farm.store.files import FileKind, Store
from builder.farm.web import install, logs, provenance
from builder.farm.web.old_secrets import WITHHELD, is_withheld
from builder.farm.web.render import Paging, number_in, render
from builder.farm.web.responses import moved
from builder.farm.web.site import Site
from builder.records.model import Failure
from builder.records.storage import parse_record


def routes(site: Site) -> list[Route]:
    return [
        Route("/build/{build}", lambda request: moved(request, f"{site.build(request).id}/")),
        Route("/build/{build}/", partial(_build, site)),
    ]


def _build(site: Site, request: Request) -> Response:
    build, store = site.build(request), site.store
    if build.original_id:
        return moved(request, f"../{build.original_id}/")
    record, lines, more, failing, unreadable = None, list[logs.Line](), False, None, False
    withheld = False
    try:
        withheld = is_withheld(store, build)
        if build.record_sha256 and not withheld:
            record = parse_record(store.read(FileKind.RECORDS, build.record_sha256), "the record")
        if build.log_sha256 and not withheld:
            log = store.open_log(build.log_sha256)
            lines, more = logs.read_window(log, number_in(request, "from"))
            if record and record.failure:
                failing = _failing_line(store, build.log_sha256, record.failure)
    except (BuilderError, OSError, EOFError):
        unreadable = True
    # A build that made bytes which were listed already has no file of its own.
    sha256 = record.wheel.sha256 if record and record.wheel and not build.cause else None
    with site.database.read() as connection:
        every = catalogue.files_of_job(connection, build)
        listed = [file for file in every if file.withdrawn is None and not file.removed]
        files = [file for file in every if file.build_id == build.id or file.sha256 == sha256]
        # The commands give the newest wheel, so they belong on its page alone.
        is_preferred = bool(listed) and listed[-1] in files
        offer = install.Offer(
            build.project, build.release_id, build.version, build.yanked, build.target
        )
        address = site.address(request)
        values = {
            "job": catalogue.find_job(connection, build.job_id),
            "install": install.of_release(connection, address, offer) if is_preferred else None,
            "attempts": Paging.of(request).read(connection, catalogue.attempts_query(build.job_id)),
            "rebuilds": Paging.of(request, "rebuilds").read(
                connection, catalogue.rebuilds_query(files)
            ),
            "documents": provenance.links(connection, build),
            "verification": catalogue.verification_of(connection, build),
        }
    return render(
        site,
        request,
        "build",
        build=build,
        record=record,
        files=files,
        withdrawn=(files or every)[-1].withdrawn if files or (every and not listed) else None,
        is_listed=bool(listed),
        preferred=listed[-1] if listed and not is_preferred else None,
        lines=lines,
        more=more,
        failing=failing,
        window=logs.WINDOW,
        unreadable=unreadable,
        withheld=WITHHELD if withheld else "",
        **values,
    )


@lru_cache(maxsize=256)
def _failing_line(store: Store, log_sha256: str, failure: Failure) -> int | None:
    return logs.failing_line(store.open_log(log_sha256), failure)
