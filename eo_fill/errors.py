"""The error that users are meant to read."""

from pathlib import Path


class EoFillError(Exception):
    """A failure whose message names the file or key, the cause and the next step."""


def damaged_model(path: Path) -> EoFillError:
    return EoFillError(
        f"{path} is missing or damaged. Restore it, or train a new model with `eo-fill reprocess`."
    )
