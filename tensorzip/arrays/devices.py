"""A `device=` argument, as the kind of array that it asks for."""

from typing import Any

from tensorzip.arrays.kinds import Kind
from tensorzip.backend.gpu import Place, driver
from tensorzip.errors import BackendError


def kind_on(device: Any) -> Kind:
    """torch's tensors on a device that is here. A number is a GPU's."""
    problem = driver.problem() if str(device).startswith("cuda") or type(device) is int else None
    try:
        import torch
    except ImportError as error:
        if problem:
            raise BackendError(
                f"device={device!r} cannot be used: {problem.reason}, and torch is not installed"
            ) from error
        raise ImportError("device= gives torch tensors, and so needs PyTorch: pip install torch") from error
    if not isinstance(device, str | torch.device) and type(device) is not int:
        raise TypeError(
            f"device must be a name such as 'cuda:0', a number or a torch.device, not {type(device).__name__}"
        )
    try:
        found = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} names no device: {error}") from error

    if found.type != "cuda":
        try:
            torch.empty(0, device=found)
        except Exception as error:  # Its class differs from one kind of device to the next.
            raise BackendError(f"device={device!r} cannot be used: {str(error).partition('. ')[0]}") from error
        return Kind("torch", str(found))
    if not torch.cuda.is_available():
        reasons = [problem.reason] if problem else []
        reasons += [] if torch.backends.cuda.is_built() else ["this build of torch has no CUDA"]
        raise BackendError(f"device={device!r} cannot be used: {', and '.join(reasons) or 'torch finds no GPU'}")
    number = torch.cuda.current_device() if found.index is None else found.index
    if number >= (count := torch.cuda.device_count()):
        raise BackendError(f"device={device!r} cannot be used: the last GPU here is number {count - 1}")
    return Kind("torch", f"cuda:{number}", place=None if torch.version.hip else Place("torch", number))
