"""Keep back the files of builds whose records were written before secrets were left out.

They cannot be cleaned: a record is pinned by its digest, and may be signed.
"""

from functools import lru_cache

from builder.errors import UsageError
from builder.farm.db.database import Row
from builder.farm.intake.options import PLACES
from builder.farm.store.files import FileKind, NotStored, Store
from builder.records.secrets import hider
from builder.records.storage import parse_record
from builder.util.url_secrets import remember_secrets

WITHHELD = (
    "This build's record and log are from an earlier release of builder, and may hold a secret. "
    "`builder farm retry --built` makes new ones."
)


def is_withheld(store: Store, build: Row) -> bool:
    given = (build.options.get(name) or () for name in PLACES)
    places = tuple(url for value in given for url in ([value] if isinstance(value, str) else value))
    try:
        return bool(build.record_sha256) and _may_hold_a_secret(store, build.record_sha256, places)
    except (NotStored, UsageError):
        return False


@lru_cache(maxsize=1024)
def _may_hold_a_secret(store: Store, record_sha256: str, places: tuple[str, ...]) -> bool:
    record = parse_record(content := store.read(FileKind.RECORDS, record_sha256), "the record")
    if record.revision:
        return False
    for place in places:
        remember_secrets(place)
    return hider(record.recipe)(text := content.decode()) != text
