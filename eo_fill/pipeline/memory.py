"""Giving a task's memory back before a worker starts its next."""

import gc
from collections.abc import Callable
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


@cache
def _exempt_libraries() -> None:
    """Searching their objects would take a tenth of a second every time."""
    gc.collect()
    gc.freeze()


def then_release(task: Callable[..., Result], *arguments: object) -> Result:
    """Caches of maps refer to their owners, and Python leaves such cycles lying for a long time."""
    _exempt_libraries()
    try:
        return task(*arguments)
    finally:
        gc.collect()
