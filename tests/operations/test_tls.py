import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from eo_fill.compute import tls  # noqa: F401 (it acts on import)


def test_a_broken_connection_leaves_the_next_one_sound():
    security = Security.temporary()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:

        def connected():
            near, far = socket.socketpair()
            joining = pool.submit(client.wrap_socket, far)
            ends = server.wrap_socket(near, server_side=True), joining.result()
            return map(stack.enter_context, ends)

        (sound, _), (broken, lost) = connected(), connected()
        sound.setblocking(False)
        lost.close()
        with pytest.raises(OSError):
            broken.send(b"x")
        with pytest.raises(ssl.SSLWantReadError):
            sound.recv(1)
