"""Importing this keeps a broken TLS connection from taking a sound one with it.

From version 3.4, OpenSSL queues a socket's error for the whole thread. Python leaves it there, and
raises it again on whichever connection next has nothing to read. So a Dask scheduler that writes
to a lost worker would drop another worker, or the run itself.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def _leaving_no_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, ssl.SSLError):
            # Python has no call that empties the queue, but does so when it refuses this.
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
        raise


class _Socket(ssl.SSLSocket):
    def read(self, *arguments: Any, **options: Any) -> bytes:
        with _leaving_no_error():
            return super().read(*arguments, **options)

    def send(self, *arguments: Any, **options: Any) -> int:
        with _leaving_no_error():
            return super().send(*arguments, **options)

    def do_handshake(self, *arguments: Any, **options: Any) -> None:
        with _leaving_no_error():
            super().do_handshake(*arguments, **options)


ssl.SSLContext.sslsocket_class = _Socket
