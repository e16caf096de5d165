"""The exceptions of tensorzip. Wrong arguments get Python's own ValueError and TypeError."""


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
