"""Cut a digest's groups into a page of bounded size, with a cursor to the next. Blocks."""

import itertools
import re

from msgspec.structs import replace

from serial_hub.errors import Invalid
from serial_hub.logs.digest import Digest, Group
from serial_hub.logs.search import Query, search
from serial_hub.logs.view import LogView
from serial_hub.tools.core.log_page import PageLimits
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.tool import Result

_CURSOR = re.compile(r"groups-(\d{1,9})-(\d{1,18})-(\d{1,18})")
_RARE_FOR_EACH_COMMON = 3
_CLIPPED_CHARS = 60


def digest_page(
    views: list[LogView], query: Query, cursor: str | None, limits: PageLimits
) -> Result:
    """Each page makes the digest anew, so the cursor holds the time that the first one covered."""
    passed = 0
    if cursor:
        if not (found := _CURSOR.fullmatch(cursor)):
            raise Invalid("cursor is not from a query with group; pass its next_cursor as it came")
        passed, time_from, time_to = map(int, found.groups())
        query = replace(query, time_from=time_from, time_to=time_to)
    query = replace(query, descending=False)
    digest = Digest(hit.entry for hit in search(views, query, {}))
    waiting = _rare_and_common(digest.groups)[passed:]
    groups: list[Result] = []
    room = limits.json_bytes - json_size(digest.warnings)
    for group in waiting[: limits.hits]:
        fields = group.as_json(with_source=len(views) > 1)
        if (room := room - json_size(fields) - 1) < 0:
            if groups:
                break
            fields |= {name: fields[name][:_CLIPPED_CHARS] for name in ("template", "example")}
        groups.append(fields)
    groups.sort(key=lambda each: (-each["count"], each["first"], each["seq"]))
    result: Result = {"count": digest.count, "groups": groups}
    if omitted := len(waiting) - len(groups):
        newest = max(group.last_ts for group in digest.groups)
        following = f"groups-{passed + len(groups)}-{max(query.time_from or 0, 0)}-{newest}"
        result |= {"truncated": True, "omitted": omitted, "next_cursor": following}
    return result | {"warnings": digest.warnings} if digest.warnings else result


def _rare_and_common(groups: list[Group]) -> list[Group]:
    """Interleave the rarest groups with the commonest, so that the first page shows both."""
    rarest, commonest = reversed(groups), iter(groups)
    turns = itertools.cycle([rarest, commonest, *[rarest] * (_RARE_FOR_EACH_COMMON - 1)])
    return [next(end) for end in itertools.islice(turns, len(groups))]
