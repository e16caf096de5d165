"""The exceptions of tensorzip. Wrong arguments get Python's own ValueError and TypeError."""

import sys
import warnings


class TensorzipError(Exception):
    """Base class of the errors below."""


class CorruptDataError(TensorzipError):
    """The data is damaged, cut short, or not in a format that this version reads."""


class LimitError(TensorzipError):
    """The data asks for more than a stated limit allows."""


class CompressionError(TensorzipError):
    """A codec cannot represent this tensor."""


class BackendError(TensorzipError):
    """The backend that was asked for cannot run here."""


def about(subject: str, error: TensorzipError) -> TensorzipError:
    """The same error, saying first what it concerns."""
    return type(error)(f"{subject}: {error}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the package, however deep in it the cause lies."""
    frame, level, outermost = sys._getframe(), 1, 1
    while frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "tensorzip":
            outermost = level
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=outermost + 1)
