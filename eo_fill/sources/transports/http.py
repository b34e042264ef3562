"""Asking remote hosts politely: one request at a time, spaced out, bounded, retried sparingly."""

import io
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, Self

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.sources import protocol

ATTEMPTS = 4
MAX_DOCUMENT_BYTES = 50_000_000
_INTERVAL = 1.0
_LONGEST_WAIT = 300
_FAILURES_IN_A_ROW = 8
"""After this many, a host is taken to be down for the rest of the run."""
_SLOWEST_BYTES_PER_SECOND = 10_000
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_NEXT_RUN = "The next run will try again."


class RetryableFault(Exception):
    """A failure that the same request may not meet later."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class RefusedError(EoFillError):
    """The server gave an answer that asking again would not change."""

    def __init__(self, cause: str, status: int) -> None:
        super().__init__(f"{cause}. Check `source`, or list a month that is gone under `skip`.")
        self.status = status


Authoriser = Callable[[httpx.URL], str | None]
"""Gives the Authorization header for an address that may have it."""


@dataclass
class _Host:
    lock: threading.Lock = field(default_factory=threading.Lock)
    free_at: float = 0
    failures: int = 0
    throttled_wait: float = 0
    """After a 429 that names no wait."""


@dataclass(frozen=True)
class Reply:
    url: httpx.URL
    """After any redirects."""
    content: bytes
    headers: httpx.Headers


class HttpClient:
    def __init__(self) -> None:
        headers = {"User-Agent": f"eo-fill/{version('eo-fill')}"}
        self._client = httpx.Client(
            headers=headers,
            follow_redirects=True,
            max_redirects=8,
            event_hooks={"request": [_authorise]},
        )
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        self._documents: dict[httpx.URL, Reply] = {}
        self._stamps: dict[httpx.URL, str | None] = {}

    def __enter__(self) -> Self:
        logging.getLogger("httpx").addFilter(_hide_credentials)
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        logging.getLogger("httpx").removeFilter(_hide_credentials)

    def ask[T](self, name: str, interval: float, request: Callable[[], T]) -> T:
        """Call `request` in the host's turn, and again after a growing wait if it meets a fault."""
        host = self._hosts[name]
        with host.lock:
            if host.failures >= _FAILURES_IN_A_ROW:
                raise EoFillError(f"it was not asked for, as {name} keeps failing. {_NEXT_RUN}")
            for attempt in range(1, ATTEMPTS + 1):
                time.sleep(max(0, host.free_at - time.monotonic()))
                failures, host.failures, wait = host.failures, 0, interval
                try:
                    return request()
                except RetryableFault as fault:
                    cause, host.failures = str(fault), failures
                    if attempt < ATTEMPTS:
                        wait = interval * 2**attempt
                    if fault.wait > _LONGEST_WAIT:
                        host.failures = _FAILURES_IN_A_ROW
                        break
                    wait = max(wait, fault.wait)
                finally:
                    host.free_at = time.monotonic() + wait
            host.failures += 1
            error = TransientError if host.failures < _FAILURES_IN_A_ROW else EoFillError
            raise error(f"{cause}. {_NEXT_RUN}")

    def wait_when_throttled(self, url: httpx.URL, seconds: float) -> None:
        self._hosts[url.netloc.decode()].throttled_wait = seconds

    def download(
        self,
        url: httpx.URL,
        config: SourceConfig,
        folder: Path,
        authoriser: Authoriser | None = None,
        check: Callable[[Path], None] = lambda path: None,
    ) -> Path:
        """`check` may raise a RetryableFault."""
        folder.mkdir(mode=0o700, exist_ok=True)
        path = folder / "download"

        def save(response: httpx.Response) -> Path:
            with path.open("wb") as file:
                _copy(response, file, protocol.MAX_DOWNLOAD_BYTES, config.timeout)
            check(path)
            self._stamps[url] = _stamp(response)
            return path

        return self._get(url, config, save, extensions={"authoriser": authoriser})

    def document(self, url: httpx.URL, config: SourceConfig, least_interval: float = 0) -> Reply:
        """A listing or a service's description, fetched once a run."""
        if url not in self._documents:
            self._documents[url] = self.reply(url, config, lambda reply: reply, least_interval)
        return self._documents[url]

    def reply[T](
        self,
        url: httpx.URL,
        config: SourceConfig,
        use: Callable[[Reply], T],
        least_interval: float = 0,
        **options: Any,
    ) -> T:
        """`use` may raise a RetryableFault. The options are those of httpx's requests."""

        def keep(response: httpx.Response) -> T:
            content = io.BytesIO()
            _copy(response, content, MAX_DOCUMENT_BYTES, config.timeout)
            return use(Reply(response.url, content.getvalue(), response.headers))

        return self._get(url, config, keep, least_interval, **options)

    def stamp(self, url: httpx.URL, config: SourceConfig) -> str | None:
        """What the server says of a file's version. The body is left unread."""
        if url not in self._stamps:
            self._stamps[url] = self._get(url, config, _stamp)
        return self._stamps[url]

    def _get[T](
        self,
        url: httpx.URL,
        config: SourceConfig,
        use: Callable[[httpx.Response], T],
        least_interval: float = 0,
        method: str = "GET",
        **options: Any,
    ) -> T:
        name = url.netloc.decode()

        def request() -> T:
            with (
                _faults_explained(config.timeout),
                self._client.stream(method, url, timeout=config.timeout, **options) as response,
            ):
                _check_status(response, self._hosts[name].throttled_wait)
                return use(response)

        interval = _INTERVAL if config.request_interval is None else config.request_interval
        return self.ask(name, max(interval, least_interval), request)


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host:
        raise EoFillError("it is not a valid address. Correct `source`.")
    return url


def under(url: httpx.URL, path: str, /, **query: str | int) -> httpx.URL:
    """`url` with more path and query. Its credentials and its own query are kept."""
    longer = url.copy_with(path=f"{url.path.rstrip('/')}/{path}")
    return longer.copy_merge_params(query) if query else longer


def _authorise(request: httpx.Request) -> None:
    """Runs again at each redirect, so every host on the way is judged by itself."""
    if authoriser := request.extensions.get("authoriser"):
        request.headers.pop("Authorization", None)
        if header := authoriser(request.url):
            request.headers["Authorization"] = header


def _hide_credentials(record: logging.LogRecord) -> bool:
    """httpx logs each URL whole."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            protocol.public(str(part)) if isinstance(part, httpx.URL) else part
            for part in record.args
        )
    return True


@contextmanager
def _faults_explained(timeout: float) -> Iterator[None]:
    try:
        yield
    except httpx.TimeoutException:
        raise RetryableFault(f"the server stalled for {timeout:g} s") from None
    except httpx.ConnectError as error:
        if "CERTIFICATE" in str(error):
            raise EoFillError("the server's certificate is not trusted. Check `source`.") from None
        raise RetryableFault(f"the server cannot be reached ({error})") from None
    except httpx.NetworkError, httpx.RemoteProtocolError:
        raise RetryableFault("the reply was cut off") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise EoFillError(f"the request failed ({type(error).__name__}). Check `source`.") from None


def _stamp(response: httpx.Response) -> str | None:
    headers = response.headers
    marks = [headers[name] for name in ("etag", "last-modified") if name in headers]
    return " ".join([*marks, headers.get("content-length", "")]) if marks else None


def _check_status(response: httpx.Response, throttled_wait: float) -> None:
    status = response.status_code
    cause = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    if status in _PASSING_STATUSES:
        named_wait = _retry_after(response.headers.get("retry-after", "0"))
        raise RetryableFault(cause, named_wait or (throttled_wait if status == 429 else 0))
    if status != 200:
        raise RefusedError(cause, status)


def _retry_after(header: str) -> float:
    try:
        return int(header) if header.isdigit() else _seconds_until(header)
    except ValueError:
        return 0


def _seconds_until(http_date: str) -> float:
    return parsedate_to_datetime(http_date).timestamp() - time.time()


def _copy(response: httpx.Response, file: BinaryIO, limit: int, timeout: float) -> None:
    announced = response.headers.get("content-length", "")
    protocol.check_download(int(announced) if announced.isdigit() else 0, limit)
    started = time.monotonic()
    for part in response.iter_bytes():
        protocol.check_download(file.tell() + len(part), limit)
        file.write(part)
        # A read timeout alone would wait for ever on a server that drips a byte at a time.
        if time.monotonic() - started > timeout + file.tell() / _SLOWEST_BYTES_PER_SECOND:
            raise RetryableFault("the server stalled, sending almost nothing")
