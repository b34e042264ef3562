"""The [product] table."""

from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from eo_fill.config.base import Table


class Provider(Table):
    """Someone to credit, as STAC describes them."""

    name: str = Field(min_length=1)
    roles: tuple[Literal["producer", "licensor", "processor", "host"], ...] = ("producer",)
    url: str | None = Field(default=None, pattern=r"^https?://[^\s@]+$")


class ProductConfig(Table):
    location: str = Field(default="product", min_length=1)
    """A folder, relative to the project file, or an s3:// URL."""
    title: str = Field(default="Gap-filled monthly layers", min_length=1)
    license: str = Field(default="other", pattern=r"^[\w\-.+]+$")
    """An SPDX identifier. "other" grants nothing: the sources' own terms apply."""
    providers: tuple[Provider, ...] = ()
    citation: str | None = None
    doi: str | None = Field(default=None, pattern=r"^10\.[0-9a-zA-Z]{4,}/\S+$")

    @field_validator("location")
    @classmethod
    def _writable(cls, location: str) -> str:
        if "://" in location and not location.startswith("s3://"):
            raise ValueError("must be a folder or an s3:// URL")
        if "://" in location and "@" in urlsplit(location).netloc:
            raise ValueError("must hold no credentials; set the AWS_* environment variables")
        return location

    def resolve(self, base: Path) -> str:
        """Where the product is, for a project file in the folder `base`."""
        if "://" in self.location:
            return self.location
        return str(base / Path(self.location).expanduser())
