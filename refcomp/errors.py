"""The exceptions that refcomp raises. Each says what was wrong, where, and what would work."""


class RefcompError(Exception):
    """The base of every error that refcomp raises on purpose."""


class ExprError(RefcompError, TypeError, ValueError):
    """A tensor expression has no meaning: a type error, a wrong rank, a read out of range."""


class ScheduleError(RefcompError, ValueError):
    """A schedule is malformed, or could change a result."""


class ArgumentError(RefcompError, TypeError, ValueError):
    """The arguments of a call do not fit the function or model that they were given to."""


class FormatError(RefcompError, ValueError):
    """A file is cut, corrupt or of the wrong kind."""


class UnsupportedError(RefcompError, NotImplementedError):
    """The input is valid, but refcomp does not implement it."""


class MismatchError(RefcompError, AssertionError):
    """A result differs from the oracle's by more than its error bound."""
