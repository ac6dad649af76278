"""Errors, classed by what the caller should do next. Each message gives cause, place and remedy."""


class BatchnerError(Exception):
    """The work failed, and the same call may succeed later."""

    exit_code = 1

    def __init__(self, message: str, sealed: str | None = None) -> None:
        super().__init__(message)
        #: The message without anything that it quotes from an input, for a job that redacts.
        self.sealed = message if sealed is None else sealed


class UsageError(BatchnerError):
    """The call or its input is wrong; repeating it cannot help."""

    exit_code = 2


class TooManyRejectsError(BatchnerError):
    """The job finished, with more bad rows than allowed."""

    exit_code = 3
