"""The error that users are meant to read."""


class EoFillError(Exception):
    """A failure whose message names the file or key, the cause and the next step."""
