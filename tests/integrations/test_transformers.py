import json
import tempfile
from pathlib import Path

import pytest

import tensorzip as tz

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tensorzip.integrations.transformers import from_pretrained  # noqa: E402

AUTO = transformers.AutoModelForCausalLM
SIZES = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path="model", kind="llama", **options):
    config = transformers.AutoConfig.for_model(
        kind, **SIZES, num_attention_heads=2, num_key_value_heads=2, tie_word_embeddings=True
    )
    model = AUTO.from_config(config, dtype=torch.bfloat16)
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(path, **options)
    return model


def one_by_one(folder, pattern="*"):
    for path in list(Path(folder).glob(pattern)):
        tz.compress_file(path)
        path.unlink()
    return folder


def assert_same(found, wanted):
    tokens = torch.arange(12)[None]
    assert (type(found), found.dtype, found.training) == (type(wanted), wanted.dtype, False)
    assert torch.equal(found(tokens).logits, wanted(tokens).logits)
    assert found.lm_head.weight is found.get_input_embeddings().weight
    assert found.generation_config.to_dict() == wanted.generation_config.to_dict()


@pytest.mark.parametrize("compress", [tz.compress_file, one_by_one, lambda path: one_by_one(path, "*.safetensors")])
@pytest.mark.parametrize(("shard", "options"), [("1GB", {}), ("20KB", {"dtype": torch.float32})])
@pytest.mark.parametrize("model_class", [AUTO, transformers.LlamaForCausalLM])
def test_the_same_model(compress, shard, options, model_class):
    save(max_shard_size=shard)
    torch.save({"model.norm.weight": torch.zeros(32)}, "model/optimizer.pt")
    wanted = model_class.from_pretrained("model", **options)
    assert_same(from_pretrained(compress("model"), model_class, **options), wanted)


def test_weights_that_are_converted_on_loading():
    save(kind="mixtral")
    assert_same(from_pretrained(tz.compress_file("model"), AUTO), AUTO.from_pretrained("model"))


@pytest.mark.parametrize("compress", [tz.compress_file, one_by_one])
def test_torch_weights_and_no_dtype_in_the_config(compress, monkeypatch):
    torch.save(save().state_dict(), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    Path("model/generation_config.json").unlink()
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": None}))
    wanted = AUTO.from_pretrained("model")
    monkeypatch.setattr(tempfile, "TemporaryFile", None)  # Where a packed file would be restored.
    assert_same(from_pretrained(compress("model"), AUTO), wanted)


@pytest.mark.parametrize("model_class", [AUTO, transformers.LlamaForCausalLM])
def test_options(model_class):
    save("repo/text")
    save("repo/text", variant="other", max_shard_size="20KB")
    options = {"subfolder": "text", "variant": "other", "rms_norm_eps": 0.5, "attn_implementation": "eager"}
    options |= {"local_files_only": True, "trust_remote_code": False, "dtype": "auto"}
    model, report = from_pretrained(tz.compress_file("repo"), model_class, **options, output_loading_info=True)
    assert_same(model, model_class.from_pretrained("repo", **options))
    assert not report["missing_keys"]
    assert (model.config._attn_implementation, model.name_or_path) == ("eager", "repo.tzip")


def test_a_model_with_its_own_code(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    save()
    Path("model/own.py").write_text("from transformers import LlamaForCausalLM\nclass Own(LlamaForCausalLM): pass\n")
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"auto_map": {AUTO.__name__: "own.Own"}}))
    archive = tz.compress_file("model")
    assert type(from_pretrained(archive, AUTO)).__name__ == "LlamaForCausalLM"
    assert type(from_pretrained(archive, AUTO, trust_remote_code=True)).__name__ == "Own"


def test_a_delta():
    model = save("old")
    model.model.norm.weight.data += 1
    model.save_pretrained("new")
    archive = tz.compress_file("new", base=tz.compress_file("old"))
    assert archive.stat().st_size < Path("old.tzip").stat().st_size / 4
    assert_same(from_pretrained(archive, AUTO, base="old"), AUTO.from_pretrained("new"))


def test_what_is_missing_or_damaged_is_named():
    save(max_shard_size="20KB")
    data = bytearray(tz.compress_file("model").read_bytes())
    data[len(data) // 2] ^= 1
    Path("model.tzip").write_bytes(data)
    with pytest.raises(tz.CorruptDataError, match="safetensors"):
        from_pretrained("model.tzip", AUTO)
    shard = min(Path("model").glob("*.safetensors"))
    with pytest.raises(tz.TensorzipError, match="not the archive of a folder"):
        from_pretrained(tz.compress_file(shard, "shard.tzip"), AUTO)
    for path, message in (
        (shard, "is missing"),
        ("model/model.safetensors.index.json", "no weights"),
        ("model/config.json", "no config"),
    ):
        Path(path).unlink()
        with pytest.raises(tz.TensorzipError, match=message):
            from_pretrained("model", AUTO)


def test_a_device(monkeypatch):
    save()
    path = tz.compress_file("model")
    assert_same(from_pretrained(path, AUTO, device="cpu"), AUTO.from_pretrained("model"))
    with pytest.raises(ValueError, match="not both"):
        from_pretrained(path, AUTO, device="cpu", device_map="auto")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(tz.BackendError, match="device='cuda' cannot be used"):
        from_pretrained(path, AUTO, device="cuda")
