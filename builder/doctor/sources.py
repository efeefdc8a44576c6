"""Trials of the places that files come from."""

from collections.abc import Iterator
from functools import partial

from builder.cache.store import Cache
from builder.doctor.findings import Finding, attempt
from builder.errors import BuildFailure, Cause
from builder.events import ignore
from builder.index.fetcher import Fetcher
from builder.index.listings import Listings
from builder.index.locations import Location, Locations
from builder.index.urls import shown
from builder.settings import Settings
from builder.targets.debian.locks import Locks
from builder.targets.definition import Target

# Any name will do: an index that says it has no such project has answered too.
_PROJECT = "pip"


def indexes(settings: Settings, cache: Cache) -> Iterator[Finding]:
    with Fetcher(settings, cache) as fetcher:
        listings = Listings(fetcher, settings)
        for location in Locations(settings, fetcher).of(_PROJECT):
            trial = partial(_answers, listings, location)
            needed = location.index and not location.optional
            yield attempt("index", trial, miss="failed" if needed else "warning")


def debian_mirror(settings: Settings, target: Target, cache: Cache) -> str:
    # In a cache of their own, so that the lists are really fetched, and then dropped.
    with cache.scratch("doctor") as folder, Cache(folder) as empty:
        packages = Locks(empty, settings, target).as_of_now()
    return f"{shown(packages[0].url.partition('/pool/')[0])} has the packages, and signed lists"


def _answers(listings: Listings, location: Location) -> str:
    name = shown(location.index or location.url)
    problem = listings.finish(location, listings.start(location), ignore).problem
    if problem and location.optional:
        hint = "Builds go on without it. To stop asking it, run `export BUILDER_NO_EXTRA_INDEX=1`."
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE, f"{name} is unavailable.", hint=hint, lines=[problem]
        )
    return f"{name} answers"
