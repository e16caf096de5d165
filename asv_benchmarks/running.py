"""Linear layers that run from compressed weights, beside torch's own."""

import io


class Running:
    params = (["compressed", "plain"], [1, 128])
    param_names = ("weights", "tokens")

    def setup(self, weights: str, tokens: int) -> None:
        import torch

        from tensorzip.integrations.torch import compress_weights

        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, dtype=torch.bfloat16) for _ in range(4)))
        for parameter in self.model.requires_grad_(False).parameters():
            parameter.normal_(0, 0.03)
        if weights == "compressed":
            compress_weights(self.model)
        self.inputs = torch.randn(tokens, 1024, dtype=torch.bfloat16)

    def time_forward(self, weights: str, tokens: int) -> None:
        self.model(self.inputs)

    def track_bytes(self, weights: str, tokens: int) -> int:
        import torch

        torch.save(self.model, file := io.BytesIO())
        return file.tell()

    track_bytes.unit = "bytes"  # type: ignore[attr-defined]
