"""A model's folder: compressing it, restoring it and loading it, beside its plain safetensors files."""

import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

import tensorzip as tz

from .samples import weights


class Folder:
    """Four shards of 4 MiB and 100 small files. With safetensors, packing and restoring are a copy of the folder."""

    params = ["tensorzip", "safetensors"]
    param_names = ["format"]
    timeout = 300  # the first case may have to compile

    def setup(self, format: str) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "model"
        self.folder.mkdir()
        for number, matrix in enumerate(np.split(weights(ml_dtypes.bfloat16, 16 << 20), 4)):
            safetensors.numpy.save_file({f"weight{number}": matrix}, self.folder / f"{number}.safetensors")
        for number in range(100):
            (self.folder / f"{number}.json").write_text(str(list(range(number))))
        self.archive = tz.compress_file(self.folder)
        self.time_load(format)  # loads the kernels

    def teardown(self, _: str) -> None:
        shutil.rmtree(self.root)

    def time_compress(self, format: str) -> None:
        if format == "tensorzip":
            tz.compress_file(self.folder, overwrite=True)
        else:
            shutil.copytree(self.folder, tempfile.mkdtemp(dir=self.root), dirs_exist_ok=True)

    def time_decompress(self, format: str) -> None:
        if format == "tensorzip":
            tz.decompress_file(self.archive, tempfile.mkdtemp(dir=self.root))
        else:
            self.time_compress(format)

    def time_decompress_one_file(self, format: str) -> None:
        if format == "tensorzip":
            tz.decompress_file(self.archive, tempfile.mkdtemp(dir=self.root), only=["50.json"])
        else:
            shutil.copy2(self.folder / "50.json", tempfile.mkdtemp(dir=self.root))

    def time_load(self, format: str) -> None:
        if format == "tensorzip":
            tz.load(self.archive)
        else:
            for shard in self.folder.glob("*.safetensors"):
                safetensors.numpy.load_file(shard)


class FromPretrained:
    """A Llama of 50 MB in bfloat16, loaded and run on one token, since a mapped file is read only then."""

    params = ["tensorzip", "unpacked", "safetensors"]
    param_names = ["format"]
    timeout = 300

    def setup_cache(self) -> None:
        import transformers

        sizes = {"vocab_size": 16_000, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4}
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).bfloat16().save_pretrained("llama")
        tz.compress_file("llama", overwrite=True)

    def setup(self, _: str) -> None:
        import torch
        from transformers import LlamaForCausalLM

        from tensorzip.integrations.transformers import from_pretrained

        def by_way_of_the_disk() -> object:
            with tz.unpacked("llama.tzip") as folder:
                return LlamaForCausalLM.from_pretrained(folder)

        self.token = torch.tensor([[1]])
        self.loaders = {
            "tensorzip": lambda: from_pretrained("llama.tzip", LlamaForCausalLM),
            "unpacked": by_way_of_the_disk,
            "safetensors": lambda: LlamaForCausalLM.from_pretrained("llama"),
        }

    def time_load_and_run(self, format: str) -> None:
        self.loaders[format]()(self.token)

    def peakmem_load_and_run(self, format: str) -> None:
        self.loaders[format]()(self.token)
