"""The command that has Prefect report failed runs."""

import re
from typing import Annotated

import typer

from eo_fill.core.errors import EoFillError


def alert(
    webhook: Annotated[
        str,
        typer.Argument(envvar="EO_FILL_WEBHOOK", help="Where to post JSON.", show_default=False),
    ],
) -> None:
    """Have the Prefect server at PREFECT_API_URL call a webhook whenever a run fails."""
    if not re.fullmatch(r"https?://\S+", webhook):
        raise EoFillError("The webhook is no web address. Start it with https:// or http://.")
    from eo_fill.sources.protocol import public
    from eo_fill_flows.alerts import NAME, set_alert
    from eo_fill_flows.server import require_configured_server

    require_configured_server("sends no alerts")
    set_alert(webhook)
    # A webhook's path is often its password.
    print(f"The automation {NAME} now posts failed runs to {public(webhook).split('/')[2]}.")
