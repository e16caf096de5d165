import gc
import json
import os
import pickle
import tempfile
from pathlib import Path

import pytest
from servers import web_server

import tensorzip as tz
from tensorzip.archive.reading.folder_files import FolderFiles

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tensorzip.integrations.transformers import from_pretrained  # noqa: E402

AUTO = transformers.AutoModelForCausalLM
SIZES = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))


@pytest.fixture
def restored(monkeypatch):
    """The names of the files that are written to disk."""
    names, restore = [], FolderFiles.restore
    monkeypatch.setattr(FolderFiles, "restore", lambda self, *args: (names.extend(args[0]), restore(self, *args)))
    return names


def leftovers():
    return list(Path("temporary").glob("tensorzip-*"))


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
    assert found.config.to_dict() | {"_name_or_path": ""} == wanted.config.to_dict() | {"_name_or_path": ""}
    assert found.lm_head.weight is found.get_input_embeddings().weight
    assert found.generation_config.to_dict() == wanted.generation_config.to_dict()


@pytest.mark.parametrize("compress", [tz.compress_file, one_by_one, lambda path: one_by_one(path, "*.safetensors")])
@pytest.mark.parametrize(("shard", "options"), [("1GB", {}), ("20KB", {"dtype": torch.float32})])
@pytest.mark.parametrize("model_class", [AUTO, transformers.LlamaForCausalLM])
def test_the_same_model(compress, shard, options, model_class, restored):
    save(max_shard_size=shard)
    torch.save({"model.norm.weight": torch.zeros(32)}, "model/optimizer.pt")
    wanted = model_class.from_pretrained("model", **options)
    assert_same(from_pretrained(compress("model"), model_class, **options), wanted)
    assert not restored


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


def test_a_model_with_its_own_code():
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


def edit(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | fields))


def add_adapter(model, path):
    peft = pytest.importorskip("peft")
    model.add_adapter(peft.LoraConfig(r=2, lora_alpha=64, target_modules=["v_proj"], init_lora_weights=False))
    model.save_pretrained(path)


def with_an_adapter():
    add_adapter(save(), "model")


def a_lone_adapter():
    save("base")
    add_adapter(AUTO.from_pretrained("base"), "model")


def mixed_dtypes():
    model = save()
    model.model.norm.float()
    model.save_pretrained("model")
    edit("model/config.json", dtype=None)


def a_dtype_in_the_index():
    save(max_shard_size="20KB")
    edit("model/config.json", dtype=None)
    edit("model/model.safetensors.index.json", metadata={"dtype": "float32"})


def named_weights():
    save()
    Path("model/model.safetensors").rename("model/other.safetensors")
    edit("model/config.json", transformers_weights="other.safetensors")


def old_generation_settings():
    save()
    Path("model/generation_config.json").unlink()
    edit("model/config.json", max_length=9, num_beams=2)


def a_linked_subfolder():
    save("model/v2", variant="small", max_shard_size="20KB")
    Path("model/latest").symlink_to("v2")


@pytest.mark.parametrize(
    ("make", "options", "is_streamed"),
    [
        (save, {"device_map": "auto", "trust_remote_code": True, "attn_implementation": "eager"}, True),
        (save, {"eos_token_id": 7, "use_cache": False}, False),
        (save, {"generation_config": transformers.GenerationConfig(max_length=5)}, False),
        (with_an_adapter, {}, False),
        (a_lone_adapter, {}, False),
        (mixed_dtypes, {}, False),
        (mixed_dtypes, {"dtype": "float32"}, True),
        (a_dtype_in_the_index, {}, False),
        (named_weights, {}, False),
        (old_generation_settings, {}, True),
        (a_linked_subfolder, {"subfolder": "latest", "variant": "small"}, True),
        (a_linked_subfolder, {"subfolder": "latest", "variant": "small", "use_cache": False}, False),
    ],
)
def test_each_kind_of_folder_gives_what_the_library_gives(make, options, is_streamed, restored):
    make()
    wanted = AUTO.from_pretrained("model", **options)
    for path in tz.compress_file("model"), one_by_one("model", "**/*.safetensors"):
        restored.clear()
        assert_same(model := from_pretrained(path, AUTO, **options), wanted)
        assert bool(restored) != is_streamed
        assert not leftovers()
        assert "temporary" not in f"{model.name_or_path} {model.config.to_dict()} {getattr(model, 'peft_config', '')}"


def test_a_custom_generate():
    save()
    Path("model/custom_generate").mkdir()
    Path("model/custom_generate/generate.py").write_text("def generate(model, **options):\n    return 'own'\n")
    assert from_pretrained(tz.compress_file("model"), AUTO, trust_remote_code=True).generate() == "own"


@pytest.mark.parametrize(
    "options", [{"device_map": {"": "disk"}}, {"device_map": "auto", "max_memory": {"cpu": 45_000}}]
)
def test_offloaded_weights_stay_as_long_as_any_layer(options):
    save()
    tokens = torch.arange(12)[None]
    wanted = AUTO.from_pretrained("model").model(tokens).last_hidden_state
    inner = from_pretrained(tz.compress_file("model"), AUTO, **options).model
    gc.collect()
    assert any(weight.is_meta for weight in inner.parameters())
    assert torch.equal(inner(tokens).last_hidden_state, wanted)
    del inner
    gc.collect()
    assert not leftovers()


def save_a_tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "hi": 1}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="hi").save_pretrained("model")


@pytest.mark.parametrize("compress", [tz.compress_file, one_by_one])
def test_a_tokenizer_needs_no_weights(compress, restored):
    save()
    save_a_tokenizer()
    tokenizer = from_pretrained(path := compress("model"), transformers.AutoTokenizer, padding_side="left")
    assert (tokenizer.padding_side, tokenizer.chat_template, tokenizer.name_or_path) == ("left", "hi", str(path))
    assert pickle.loads(pickle.dumps(tokenizer))("hi").input_ids == [1]
    assert "tokenizer.json" in restored
    assert "model.safetensors" not in restored
    tokenizer.save_pretrained("again")
    assert not any("temporary" in each.read_text() for each in Path("again").iterdir())
    del tokenizer
    gc.collect()
    assert not leftovers()


def test_a_processor():
    Path("vocab.json").write_text('{"<pad>": 0, "<unk>": 1, "a": 2}')
    parts = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000), transformers.Wav2Vec2CTCTokenizer("vocab.json")
    transformers.Wav2Vec2Processor(*parts).save_pretrained("model")
    processor = from_pretrained(tz.compress_file("model"), transformers.AutoProcessor)
    assert (processor.feature_extractor.sampling_rate, processor.tokenizer("a").input_ids) == (8000, [2])


def test_another_librarys_class_gets_every_file_and_a_failure_leaves_none():
    class Other:
        @classmethod
        def from_pretrained(cls, folder, name):
            return cls(), Path(folder, name).read_bytes(), folder

    save()
    Path("model").chmod(0o555)
    loaded, data, folder = from_pretrained(tz.compress_file("model"), Other, "model.safetensors")
    assert data == Path("model/model.safetensors").read_bytes() == Path(folder, "model.safetensors").read_bytes()
    del loaded
    with pytest.raises(FileNotFoundError):
        from_pretrained("model.tzip", Other, "nothing")
    assert not leftovers()
    with pytest.raises(TypeError, match="must have a from_pretrained"):
        from_pretrained("model.tzip", dict)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}])
def test_an_old_archive_beside_newer_shards(options):
    save()
    one_by_one("model", "*.safetensors")
    save(max_shard_size="20KB")
    wanted = AUTO.from_pretrained("model", **options)
    assert_same(from_pretrained("model", AUTO, **options), wanted)
    with pytest.raises(tz.TensorzipError, match="remove the older"):
        from_pretrained(one_by_one("model", "*.safetensors"), AUTO, **options)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}])
def test_a_delta_at_a_url(options):
    model = save("old")
    model.model.norm.weight.data += 1
    model.save_pretrained("model")
    tz.compress_file("model", base=tz.compress_file("old"))
    with web_server() as server:
        server.files |= {name: Path(name).read_bytes() for name in ("old.tzip", "model.tzip")}
        found = from_pretrained(f"{server.url}/model.tzip", AUTO, storage_options={}, **options)
    assert_same(found, AUTO.from_pretrained("model", **options))


def test_a_tokenizer_at_a_url_fetches_no_weights():
    save_a_tokenizer()
    Path("model/model.safetensors").write_bytes(os.urandom(12 << 20))
    with web_server() as server:
        server.files["model.tzip"] = tz.compress_file("model").read_bytes()
        assert from_pretrained(f"{server.url}/model.tzip", transformers.AutoTokenizer)("hi").input_ids == [1]
        assert sum(server.sent) < 3 << 20


def test_a_language_adapter_can_be_loaded_later():
    sizes = SIZES | {"num_attention_heads": 2, "conv_dim": [8] * 7, "do_stable_layer_norm": True}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes, adapter_attn_dim=4))
    model.save_pretrained("model")
    torch.save({name: torch.ones_like(each) for name, each in model._get_adapters().items()}, "model/adapter.fra.bin")
    found = from_pretrained(tz.compress_file("model"), transformers.AutoModelForCTC)
    found.load_adapter("fra", local_files_only=True)
    assert (found.lm_head.weight == 1).all()


def test_a_quantized_model_is_left_to_the_library(monkeypatch):
    save()
    edit("model/config.json", quantization_config={"quant_method": "bitsandbytes"})
    monkeypatch.setattr(AUTO, "from_pretrained", lambda folder: sorted(each.name for each in Path(folder).iterdir()))
    assert "model.safetensors" in from_pretrained(tz.compress_file("model"), AUTO)
