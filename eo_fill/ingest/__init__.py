"""From the sources into the archive, and `eo-fill init`."""
