"""The error for an argument that does not fit."""


class ArgumentError(ValueError, RuntimeError):
    """The originals raise `RuntimeError`, which their callers and tests catch."""
