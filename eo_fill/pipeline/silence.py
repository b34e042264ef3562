"""Noticing that the sources have stopped delivering, which no single run can tell."""

from datetime import UTC, datetime

from pydantic import BaseModel

from eo_fill.archive import Archive
from eo_fill.errors import EoFillError
from eo_fill.files import digest_of, replacing
from eo_fill.pipeline.basis import Basis


class Receipt(BaseModel):
    """Since when the archive has held what it holds."""

    content: str
    since: datetime


def note_receipt(basis: Basis) -> datetime:
    """Return when the archive was first seen as it is now."""
    archive, path = Archive(basis.archive_path), basis.settings.state_folder / "received.json"
    layers = sorted(basis.settings.layers)
    content = digest_of(
        [[archive.digest(layer, month) for month in archive.months(layer)] for layer in layers]
    )
    receipt = Receipt.model_validate_json(path.read_bytes()) if path.exists() else None
    if receipt is None or receipt.content != content:
        receipt = Receipt(content=content, since=datetime.now(UTC))
        with replacing(path) as partial:
            partial.write_text(receipt.model_dump_json())
    return receipt.since


def check_silence(basis: Basis, since: datetime) -> None:
    days = (datetime.now(UTC) - since).days
    if days >= basis.settings.schedule.max_silent_days:
        raise EoFillError(
            f"{basis.settings.file}: no source has delivered anything for {days} days, since "
            f"{since:%Y-%m-%d}. The product is intact, but is not growing. See where each layer "
            "ends with `eo-fill status`; then mend or chain its source, or raise "
            "schedule.max_silent_days."
        )
