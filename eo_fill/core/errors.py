"""The error that users are meant to read."""

from pathlib import Path


class EoFillError(Exception):
    """A failure whose message names the file or key, the cause and the next step."""


class TransientError(EoFillError):
    """A failure that the same work may not meet a little later."""


def damaged_model(path: Path) -> EoFillError:
    return EoFillError(
        f"{path} is missing or damaged. Restore it, or train a new model with `eo-fill reprocess`."
    )
