"""NASA Earthdata: a collection's granules, found through CMR and downloaded with a login."""

import hashlib
import re
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.config.project import STATE_FOLDER
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.sources.dating import LONGEST
from eo_fill.sources.file_series import modis_tile
from eo_fill.sources.formats.attributes import whole_days, written_moment
from eo_fill.sources.name_dates import Named, of_period, without_dates
from eo_fill.sources.protocol import ListedFile, Session, Source, public, refuse_html
from eo_fill.sources.providers.cmr import Granule, Search
from eo_fill.sources.providers.earthdata_login import HOW_TO_LOG_IN, Login
from eo_fill.sources.transports.http import RefusedError, RetryableFault, parse_url

_NO_LOGIN = (401, 403)


class EarthdataSource(Source):
    is_catalogue = True

    def __init__(self, config: SourceConfig, session: Session) -> None:
        self._config, self._session, self._hosts = config, session, session.hosts

    def files(self) -> list[ListedFile]:
        search, pattern = self._search(), self._config.granules or "*"
        latest: dict[object, ListedFile] = {}
        for granule in sorted(search.granules(), key=lambda own: (own.produced, own.url)):
            file = _listed(granule)
            assert isinstance(file.dated, Named)
            if fnmatchcase(file.name, pattern) and file.dated.period.length <= LONGEST:
                # A granule that was made again replaces the earlier one.
                series = modis_tile(file.name) or _series(file.name)
                latest[file.dated, series] = file
        if not latest:
            versions = ", ".join(search.versions())
            raise EoFillError(
                f"CMR has no granule of a month or less in version {self._config.version or 'any'} "
                f"that is named {pattern}. "
                + (f"Its versions are {versions}. " if versions else "")
                + "Correct `earthdata`, `version` or `granules`."
            )
        return list(latest.values())

    def _search(self) -> Search:
        config, query = self._config, {"short_name": self._config.earthdata or ""}
        query |= {"version": config.version} if config.version else {}
        if config.granules:
            name = "readable_granule_name"
            query |= {f"{name}[]": config.granules, f"options[{name}][pattern]": "true"}
        west, south, east, north = self._session.bounds or (-180, -90, 180, 90)
        if 0 < (east - west) % 360 < 359:
            box = (west + 180) % 360 - 180, south, 180 - (180 - east) % 360, north
            query["bounding_box"] = ",".join(f"{end:.4f}" for end in box)
        name = f"{digest_of(public(config.source), query)}.json"
        cache = self._session.base / STATE_FOLDER / "granules" / name
        return Search(parse_url(config.source), query, config, self._hosts, cache)

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        service, url = parse_url(self._config.source), httpx.URL(file.address)
        login = self._session.logins.setdefault(
            public(self._config.source), Login(service, self._config, self._hosts)
        )
        if url.scheme != "https" and service.scheme == "https":
            raise EoFillError("its address is not HTTPS, so it was not fetched.")
        token, check = login.token(), partial(_check, file)
        for may_renew in (True, False):
            try:
                return self._hosts.download(
                    url, self._config, scratch, login.authoriser(token), check
                )
            except RefusedError as error:
                if error.status not in _NO_LOGIN:
                    self._search().cache.unlink(missing_ok=True)  # the granule may be withdrawn
                    raise
            if not may_renew or token == (token := login.token(refused=token)):
                break
        if not token:
            raise EoFillError(f"it needs an Earthdata login. {HOW_TO_LOG_IN}")
        raise EoFillError(
            "the server refused the login. A token lasts about two months, and some archives "
            f"must first be approved under Applications in your Earthdata profile. {HOW_TO_LOG_IN}"
        )


def _listed(granule: Granule) -> ListedFile:
    location = public(granule.url)
    name = unquote(location.rpartition("/")[2])
    # Not the date of its revision, which also moves when only the record is edited.
    stamp = digest_of(name, granule.size, granule.produced, granule.checksum)
    return ListedFile(
        name,
        location,
        stamp,
        granule.url,
        _period(granule.start, granule.end),
        size=granule.size,
        is_exact=granule.is_exact,
        checksum=(granule.algorithm, granule.checksum),
    )


@cache
def _period(start: str, end: str) -> Named:
    first, last = written_moment(start), written_moment(end)
    if not (first and last):
        raise EoFillError(f"CMR gave a granule the time {start[:40]!r}, which is no date.")
    return of_period(whole_days(first, last)) if last > first else Named(first, "day")


def _series(name: str) -> str:
    """Versions, and the streams of a reanalysis, differ in their digits alone."""
    return re.sub(r"\d+(?!\d*(km|deg))", "", without_dates(name))


def _check(file: ListedFile, path: Path) -> None:
    with path.open("rb") as content:
        try:
            refuse_html(content.read(1024))
        except EoFillError:
            raise RefusedError("the server answered with its login page", _NO_LOGIN[0]) from None
        algorithm, wanted = (own.lower() for own in file.checksum)
        is_whole = not file.is_exact or path.stat().st_size == file.size
        if is_whole and (algorithm := algorithm.replace("-", "")) in hashlib.algorithms_guaranteed:
            content.seek(0)
            is_whole = hashlib.file_digest(content, algorithm).hexdigest() == wanted
    if not is_whole:
        raise RetryableFault("the download does not have the size and checksum that CMR gives")
