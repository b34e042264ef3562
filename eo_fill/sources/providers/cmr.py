"""Searching NASA's Common Metadata Repository for a collection's granules."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.files import replacing
from eo_fill.sources.file_formats import format_of
from eo_fill.sources.transports.http import HttpClient, Reply, RetryableFault, under

PAGE_SIZE = 2000
MAX_GRANULES = 5_000_000
_SLOWEST_REPLY = 200
"""Seconds. CMR itself gives up after 180."""
_SEARCH_AGAIN = timedelta(180)
_SIZES = {"KB": 2**10, "MB": 2**20, "GB": 2**30}


class Granule(NamedTuple):
    url: str
    start: str
    end: str
    produced: str
    size: int
    is_exact: bool
    """Whether the size is in bytes, and not rounded."""
    algorithm: str
    checksum: str


class Search:
    """A collection of many pages is kept in `cache`, and then asked only for its revisions."""

    def __init__(
        self,
        service: httpx.URL,
        query: dict[str, str],
        config: SourceConfig,
        hosts: HttpClient,
        cache: Path,
    ) -> None:
        self._service, self._query, self._hosts, self.cache = service, query, hosts, cache
        patience = {} if "timeout" in config.model_fields_set else {"timeout": _SLOWEST_REPLY}
        self._config = config.model_copy(update=patience)

    def granules(self) -> list[Granule]:
        now, query = datetime.now(UTC), dict(self._query)
        kept: dict[str, Any] = {"whole": now.isoformat(), "granules": {}}
        with suppress(FileNotFoundError, ValueError, KeyError):
            cached = json.loads(self.cache.read_bytes())
            if now - datetime.fromisoformat(cached["whole"]) < _SEARCH_AGAIN:
                # A day's overlap allows for clocks, and for records that are indexed late.
                since = datetime.fromisoformat(cached["searched"]) - timedelta(1)
                kept, query["updated_since"] = cached, f"{since:%Y-%m-%dT%H:%M:%SZ}"
        kept["granules"] |= self._search(query)
        if len(kept["granules"]) > PAGE_SIZE:
            with replacing(self.cache) as partial:
                partial.write_text(json.dumps(kept | {"searched": now.isoformat()}))
        return [Granule(*own) for own in kept["granules"].values() if own]

    def versions(self) -> list[str]:
        """Those that the collection has, to explain a search that found nothing."""
        url = under(
            self._service, "search/collections.umm_json", short_name=self._query["short_name"]
        )
        with suppress(EoFillError, KeyError, TypeError):
            items, _ = self._hosts.reply(url, self._config, _page)
            return sorted({item["umm"]["Version"] for item in items})
        return []

    def _search(self, query: dict[str, str]) -> dict[str, Granule | None]:
        url = under(self._service, "search/granules.umm_json", page_size=PAGE_SIZE, **query)
        found: dict[str, Granule | None] = {}
        headers = {"Client-Id": "eo-fill"}
        while True:
            items, answered = self._hosts.reply(url, self._config, _page, headers=headers)
            hits, before = int(answered.get("CMR-Hits", 0)), len(found)
            if hits > MAX_GRANULES:
                raise EoFillError(
                    f"it has {hits:,} granules, over the limit of {MAX_GRANULES:,}. Choose a "
                    "collection of grids, or narrow `granules`."
                )
            # The catalogue is live, so a granule may come on two pages.
            found |= _granules(items)
            if len(found) == before or 0 < hits <= len(found) or "CMR-Search-After" not in answered:
                break
            headers["CMR-Search-After"] = answered["CMR-Search-After"]
        if len(found) < hits:
            raise TransientError(
                f"CMR listed {len(found)} of its {hits} granules. The next run will try again."
            )
        return found


def _page(reply: Reply) -> tuple[list[Any], httpx.Headers]:
    marks = (reply.headers.get(name, "false") for name in ("CMR-Time-Out", "CMR-Timed-Out"))
    if any(mark.lower() != "false" for mark in marks):
        raise RetryableFault("CMR ran out of time, and gave only part of its answer")
    try:
        return list(json.loads(reply.content)["items"]), reply.headers
    except ValueError, KeyError, TypeError, RecursionError:
        raise EoFillError("it does not answer as NASA's CMR does. Check `source`.") from None


def _granules(items: list[Any]) -> Iterator[tuple[str, Granule | None]]:
    try:
        for item in items:
            yield item["meta"]["concept-id"], _granule(item["umm"])
    except (KeyError, TypeError, ValueError, AttributeError, httpx.InvalidURL) as error:
        raise EoFillError(f"CMR gave a granule that cannot be understood ({error}).") from None


def _granule(record: dict[str, Any]) -> Granule | None:
    """None for one that has no file to download."""
    links = (link["URL"] for link in record.get("RelatedUrls", []) if link["Type"] == "GET DATA")
    urls = [httpx.URL(link) for link in links if link.startswith(("https://", "http://"))]
    if not urls:
        return None
    url = min(urls, key=lambda own: not format_of(own.path))
    extent, about = record["TemporalExtent"], record.get("DataGranule", {})
    start = extent.get("SingleDateTime") or extent["RangeDateTime"]["BeginningDateTime"]
    files = about.get("ArchiveAndDistributionInformation", [])
    own = [file for file in files if file.get("Name") == PurePosixPath(url.path).name]
    file = own[0] if own else files[0] if len(files) == 1 else {}
    rounded = float(file.get("Size", 0)) * _SIZES.get(file.get("SizeUnit", ""), 0)
    checksum = file.get("Checksum", {})
    return Granule(
        str(url),
        start,
        extent.get("RangeDateTime", {}).get("EndingDateTime", start),
        about.get("ProductionDateTime", ""),
        int(file.get("SizeInBytes", rounded)),
        "SizeInBytes" in file,
        checksum.get("Algorithm", ""),
        checksum.get("Value", ""),
    )
