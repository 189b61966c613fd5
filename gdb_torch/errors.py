"""The errors that users see. Each message is complete: the cause, then the way out."""


class Error(Exception):
    """A failure that is reported as one message, with no traceback."""


class Unavailable(Error):
    """A value exists, or may exist, but cannot be read or verified."""
