"""What every table of the project file shares."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """An unknown key is an error, so that a typo never falls back to a default."""

    model_config = ConfigDict(extra="forbid", frozen=True)
