"""A server in a process of its own that cannot outlive the run which started it.

It sits outside the terminal's process group, so Ctrl-C reaches the run alone. It ends when its
standard input closes, which happens even if the run is killed.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from eo_fill.core.errors import EoFillError

SHUTDOWN_SECONDS = 30


@contextmanager
def child_process(title: str, module: str, *arguments: str) -> Iterator[Callable[[], Any]]:
    """Start `module`, and yield a function that waits for what it passes to `announce`."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        is_up = False

        def announcement() -> Any:
            nonlocal is_up
            assert process.stdout is not None
            if line := process.stdout.readline():
                is_up = True
                return json.loads(line)
            log.seek(0)
            last_words = "\n".join(log.read().strip().splitlines()[-3:])
            raise EoFillError(f"The {title} did not start. Its last words:\n{last_words}")

        try:
            yield announcement
        finally:
            # This closes its input. One that is still starting is left to finish that and end.
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=SHUTDOWN_SECONDS if is_up else 0)
            if is_up:
                process.kill()


def announcer() -> Callable[[Any], None]:
    """Called first in the child: keeps standard output for the one announcement."""
    channel = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def announce(details: Any) -> None:
        with suppress(BrokenPipeError), os.fdopen(channel, "w") as stream:
            print(json.dumps(details), file=stream)

    return announce


def wait_for_run_to_end() -> None:
    sys.stdin.read()
