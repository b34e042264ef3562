"""The Prefect automation that tells operators of a failed run.

The server sends the message, so it also goes out for a run that crashed and could not say so.
"""

from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from pydantic import SecretStr

NAME = "eo-fill-failures"

_FAILURES = {f"prefect.flow-run.{state}" for state in ("Failed", "Crashed", "TimedOut")}
_PAYLOAD = """\
{% set name = event.resource["prefect.resource.name"] %}
{% set state = event.resource["prefect.state-name"] %}
{% set message = flow_run.state.message or "" %}
{
  "text": {{ (state ~ ": " ~ name ~ "\\n" ~ message) | tojson }},
  "run": {{ name | tojson }},
  "state": {{ state | tojson }},
  "id": {{ flow_run.id | string | tojson }}
}"""


def set_alert(url: str) -> None:
    """Have the server post to `url` when any eo-fill flow fails, in place of any earlier URL."""
    webhook = Webhook(url=SecretStr(url), headers={"Content-Type": "application/json"})
    automation = AutomationCore(
        name=NAME,
        description="Posts to a webhook when an eo-fill run fails or crashes.",
        trigger=EventTrigger(
            expect=_FAILURES,
            match_related={"prefect.resource.role": "flow", "prefect.resource.name": "eo-fill*"},
        ),
        actions=[
            CallWebhook(block_document_id=webhook.save(NAME, overwrite=True), payload=_PAYLOAD)
        ],
    )
    with get_client(sync_client=True) as client:
        earlier = client.read_automations_by_name(NAME)
        client.create_automation(automation)
        for old in earlier:
            client.delete_automation(old.id)
