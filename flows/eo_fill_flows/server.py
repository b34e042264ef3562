"""The Prefect server that a command's flow reports to."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

from eo_fill.compute.child_process import child_process
from eo_fill.core.errors import EoFillError


def quieten_libraries() -> None:
    """Failures reach the user as one message. The Prefect server still gets the whole log."""
    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")


def check_configured_server() -> bool:
    """Whether a server is configured. Raises if that server cannot be used."""
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    url = get_current_settings().api.url
    if not url:
        return False
    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except (httpx.HTTPError, RuntimeError) as error:
        cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else error
        raise EoFillError(
            f"PREFECT_API_URL: the Prefect server at {httpx.URL(url).copy_with(userinfo=b'')} "
            f"cannot be used ({cause}). Start it and check PREFECT_API_AUTH_STRING, or unset "
            "the address to use a temporary server."
        ) from error
    return True


def require_configured_server(lack: str) -> None:
    if not check_configured_server():
        raise EoFillError(
            f"PREFECT_API_URL is not set, and a temporary server {lack}. Run "
            "`prefect server start`, then export PREFECT_API_URL=http://127.0.0.1:4200/api."
        )


@contextmanager
def prefect_server() -> Iterator[None]:
    """Flows called in this block report to the configured server, or else to a temporary one."""
    quieten_libraries()
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    if check_configured_server():
        yield
        return
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = bypassed if bypassed == "*" else f"{bypassed},127.0.0.1"
    with child_process("temporary Prefect server", "eo_fill_flows.temporary_server") as started:
        importlib.import_module("eo_fill_flows.flows")  # while the server starts
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        url, password = started()
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
            try:
                yield
            finally:
                # They would otherwise deliver at exit, to a server that is gone by then.
                APILogWorker.drain_all()
                EventsWorker.drain_all()
