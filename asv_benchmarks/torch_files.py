"""Reading a torch checkpoint of many tensors."""

import io

import tensorzip as tz


class TorchFiles:
    def setup(self) -> None:
        import torch

        torch.save({f"layer{n}.weight": torch.zeros(64, 64) for n in range(1000)}, file := io.BytesIO())
        self.data = file.getvalue()

    def time_load(self) -> None:
        tz.load(io.BytesIO(self.data))
