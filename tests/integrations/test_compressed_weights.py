import copy
import io
import multiprocessing
import pickle
import warnings
import weakref
from pathlib import Path

import pytest

import tensorzip as tz

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch import nn  # noqa: E402
from transformers.pytorch_utils import Conv1D  # noqa: E402

from tensorzip.codecs.matrices import fixed_code  # noqa: E402
from tensorzip.integrations.torch import compress_weights, linear  # noqa: E402
from tensorzip.integrations.torch.values import Values  # noqa: E402
from tensorzip.integrations.torch.weight import CompressedWeight  # noqa: E402
from tensorzip.integrations.transformers import from_pretrained, streaming  # noqa: E402

TOKENS = torch.arange(3, 15)[None]
SIZES = {
    "vocab_size": 301,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
ARCHITECTURES = {
    "llama": {"num_key_value_heads": 2, "tie_word_embeddings": True},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "mixtral": {"num_key_value_heads": 2, "num_local_experts": 2},
    "mamba": {},
}


def randn(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def is_compressed(weight):
    """And holds no plain copy."""
    return type(weight) is CompressedWeight and weight.compressed_values._plain is None


def both(plain):
    return plain, compress_weights(copy.deepcopy(plain))


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return both(nn.Linear(70, 50, dtype=torch.bfloat16))


@pytest.fixture
def never_decoded(monkeypatch):
    monkeypatch.delattr(Values, "lend")


def language_model(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **ARCHITECTURES[kind])
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def assert_same_state(found, wanted):
    torch.testing.assert_close(found.state_dict(), wanted.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(70,), (1, 70), (2, 3, 70), (5, 9, 70)])
def test_outputs_and_gradients_need_no_plain_weight(layers, shape, never_decoded, monkeypatch):
    monkeypatch.setattr(linear, "_PANEL_WEIGHTS", 1)
    monkeypatch.setattr(linear, "_FEWEST_PANEL_ROWS", 16)
    inputs, results = randn(*shape, 2)[..., 0].requires_grad_(), []
    for layer in layers[1], layers[0].float():
        outputs = layer(inputs.to(layer.weight.dtype)).relu_()
        results.append((outputs, torch.autograd.grad(outputs.square().sum(), [inputs, *layer.parameters()])))
    torch.testing.assert_close(*results, atol=0.03, rtol=0.02, check_dtype=False)


@pytest.mark.parametrize(("tokens", "columns"), [(8, 4095), (8, 4097), (1, 32768), (1, 32769)])
def test_rows_as_long_as_the_kernel_takes_and_longer(tokens, columns):
    plain, small = both(nn.Linear(columns, 5, dtype=torch.bfloat16))
    inputs = randn(tokens, columns)
    torch.testing.assert_close(small(inputs), plain.float()(inputs.float()).bfloat16())


def test_unusual_inputs_are_as_in_torch(layers):
    plain, small = layers
    assert small(randn(0, 70)).shape == (0, 50)
    for wrong in randn(2, 69), torch.ones(2, 70):
        with pytest.raises(RuntimeError, match=r"shapes|dtype"):
            small(wrong)
    inputs = randn(3, 70)
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast("cpu", dtype):
            torch.testing.assert_close(small(inputs.float()), plain(inputs.float()))
    torch.testing.assert_close(torch.vmap(small)(inputs), torch.vmap(plain)(inputs))


@torch.no_grad()
def test_embeddings(never_decoded):
    plain, small = both(nn.Embedding(300, 33, padding_idx=0, dtype=torch.bfloat16))
    for indices in torch.tensor(299), torch.arange(300).reshape(20, 15).T, TOKENS.int():
        assert torch.equal(small(indices), plain(indices))
    for index in -1, 300:
        with pytest.raises(IndexError):
            small(torch.tensor([index]))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "read",
    [
        *(lambda w: w[3:9, ::2], lambda w: w.T, lambda w: w.data, lambda w: w.float(), lambda w: torch.cat([w, w])),
        *(lambda w: w.tolist(), lambda w: w.detach().view(torch.int16).numpy(), torch.clone, torch.zeros_like),
    ],
)
def test_a_weight_can_be_read(layers, read, mode):
    plain, small = (layer.requires_grad_(False) for layer in layers)
    with mode():
        torch.testing.assert_close(read(small.weight), read(plain.weight), rtol=0, atol=0)
    assert is_compressed(small.weight)


def add_to_data(layer):
    layer.weight.data += 0.5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        add_to_data,
        lambda layer: layer.weight.mul_(2).add_(1),
        lambda layer: layer.weight.data[3].zero_(),
        lambda layer: layer.weight.T[1:].__setitem__(2, 7),
        lambda layer: layer.weight.__setitem__(2, 7),
        lambda layer: torch.neg(layer.weight, out=layer.weight),
        lambda layer: torch._foreach_mul_([layer.weight], 3),
        lambda layer: layer.state_dict()["weight"].mul_(2),
        lambda layer: layer.weight.detach().view(torch.int16).numpy().fill(0),
        lambda layer: nn.init.constant_(layer.weight, 0.5),
        lambda layer: layer.load_state_dict({"weight": torch.ones(50, 70)}, strict=False),
    ],
)
def test_a_write_is_kept(layers, write, mode):
    with mode():
        for layer in layers:
            write(layer)
    assert is_compressed(layers[1].weight)
    assert_same_state(*layers)


@torch.no_grad()
def test_a_view_stays_the_weight(layers):
    small, inputs = layers[1], randn(70)
    row = small.weight[0]
    for _ in range(2):
        row.zero_()
        assert small(inputs)[0] == small.bias[0]
        small.weight.fill_(1)
        assert row.tolist() == [1] * 70


def test_values_that_no_longer_shrink_are_kept(layers):
    noise = (2.0 ** torch.randint(-60, 60, (50, 70))).bfloat16()
    for layer in layers:
        layer.weight.data.copy_(noise)
    for small in layers[1], copy.deepcopy(layers[1]), pickle.loads(pickle.dumps(layers[1])):
        assert torch.equal(small(inputs := randn(70)), layers[0](inputs))


def test_an_update_in_place_by_address_is_kept(layers):
    weight = layers[1].weight
    linear.words_of(weight).cast("B")[:2] = b"\0\0"
    assert weight[0, 0] == 0


def test_reshaping_in_place_is_refused(layers):
    with pytest.raises(tz.TensorzipError, match="reshape"):
        layers[1].weight.requires_grad_(False).t_()


def test_another_tensor_can_take_only_the_data(layers):
    plain, small = layers
    with pytest.raises(RuntimeError, match="incompatible"):
        plain.weight.data = small.weight
    plain.weight.data = small.weight.data
    assert_same_state(plain, small)


@pytest.mark.parametrize("make", [nn.Linear, Conv1D])
def test_a_weight_can_be_trained(make):
    inputs, layers = randn(1, 70), both(make(70, 70).bfloat16())
    for layer in layers:
        layer(inputs).sum().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()
    assert_same_state(*layers)


def test_moving_gives_plain_weights_that_are_still_tied():
    plain, small = both(language_model("llama"))
    assert is_compressed(small.lm_head.to("cpu", torch.bfloat16).weight)
    assert copy.deepcopy(small).to("meta").device.type == "meta"
    small.float()
    assert {type(each) for each in small.parameters()} == {nn.Parameter}
    assert type(small.lm_head) is nn.Linear
    assert small.lm_head.weight is small.model.embed_tokens.weight
    assert torch.equal(small(TOKENS).logits, plain.float()(TOKENS).logits)


@torch.inference_mode()
def test_compressing_and_moving_in_inference_mode():
    plain, small = both(nn.Linear(64, 64, dtype=torch.bfloat16))
    assert_same_state(small.float(), plain.float())


def test_shared_memory_stays_shared():
    model = nn.Sequential(*(nn.Linear(64, 64, dtype=torch.bfloat16) for _ in range(3)))
    model[1].weight.data = model[0].weight.data
    model.register_buffer("row", model[2].weight.data[1])
    compress_weights(model)
    assert [is_compressed(layer.weight) for layer in model] == [True, True, False]
    model[0].weight.data.zero_()
    assert not model[1].weight.any()


def test_subclasses_hooks_and_attention():
    class Doubled(nn.Linear):
        def forward(self, inputs):
            return 2 * inputs @ self.weight.T

    plain = nn.Sequential(Doubled(64, 64), nn.TransformerEncoderLayer(64, 2, 64, batch_first=True)).bfloat16().eval()
    plain[0].register_forward_hook(lambda layer, inputs, outputs: outputs + 1)
    plain, small = both(plain)
    assert is_compressed(small[1].self_attn.out_proj.weight)
    with torch.no_grad():
        torch.testing.assert_close(small(inputs := randn(1, 3, 64)), plain(inputs), atol=0.05, rtol=0.05)


@pytest.mark.parametrize(
    "layer", [nn.Linear(64, 64), nn.Linear(4, 4).bfloat16(), nn.Linear(64, 64).bfloat16().to("meta")]
)
def test_a_model_in_which_nothing_shrinks_gets_a_warning(layer):
    with pytest.warns(UserWarning, match="nothing was compressed"):
        assert type(compress_weights(layer).weight) is nn.Parameter


def test_pickles_hold_the_compressed_form(monkeypatch):
    plain, small = both(nn.Linear(300, 300, dtype=torch.bfloat16))
    torch.save(small, file := io.BytesIO())
    assert file.tell() < 0.75 * plain.weight.nbytes
    for twin in torch.load(io.BytesIO(file.getvalue()), weights_only=False), copy.deepcopy(small):
        assert is_compressed(twin.weight)
        twin.weight.data.neg_()
        assert torch.equal(twin.weight, -plain.weight)
    assert_same_state(small, plain)
    with monkeypatch.context() as later:
        later.setattr(fixed_code, "VERSION", 99)
        pickled = pickle.dumps(small)
    with pytest.raises(tz.TensorzipError, match="upgrade"):
        pickle.loads(pickled)


def test_a_pickle_of_the_first_version_opens():
    wanted, weight = pickle.loads((Path(__file__).parent / "compressed-weight-1.pickle").read_bytes())
    assert is_compressed(weight)
    assert torch.equal(weight, wanted)


def test_threads_and_a_fork_change_nothing(monkeypatch):
    layer, inputs = compress_weights(nn.Linear(1500, 1500, dtype=torch.bfloat16)), randn(1500)
    results = []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append((layer(inputs).tolist(), layer.weight[::99].tolist()))
    assert results[0] == results[1]
    child = multiprocessing.get_context("fork").Process(target=lambda: exit(layer(inputs).tolist() != results[0][0]))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_language_model_stays_ordinary(kind, tmp_path):
    plain, small = both(language_model(kind))
    compressed = [name for name, weight in small.named_parameters() if is_compressed(weight)]
    assert (small.dtype, small.device) == (plain.dtype, plain.device)
    with torch.inference_mode():
        torch.testing.assert_close(small(TOKENS).logits, plain(TOKENS).logits, atol=0.02, rtol=0.02)
    assert small.generate(TOKENS, min_new_tokens=2, max_new_tokens=2).shape == (1, 14)
    small.tie_weights()
    small.load_state_dict(plain.state_dict())
    small.save_pretrained(tmp_path / "model")
    assert_same_state(type(plain).from_pretrained(tmp_path / "model"), plain)

    for path in tmp_path / "model", tz.compress_file(tmp_path / "model"):
        for options in {}, {"use_cache": True}:  # The second is not streamed.
            loaded = from_pretrained(path, transformers.AutoModelForCausalLM, keep_compressed=True, **options)
            assert_same_state(loaded, plain)
            assert torch.equal(loaded(TOKENS).logits, small(TOKENS).logits)
            for model in small, loaded:
                assert [name for name, weight in model.named_parameters() if is_compressed(weight)] == compressed


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_generating_needs_no_plain_weight(kind, never_decoded):
    assert compress_weights(language_model(kind)).generate(TOKENS, min_new_tokens=2, max_new_tokens=2).shape == (1, 14)


@pytest.mark.parametrize("route", ["streamed", "override", "adapter"])
def test_weights_are_cast_and_compressed_as_they_are_loaded(route, tmp_path, monkeypatch):
    language_model("llama").float().save_pretrained(tmp_path)
    if route == "adapter":
        peft = pytest.importorskip("peft")
        lora = peft.LoraConfig(r=1, target_modules=["q_proj"], init_lora_weights=False)
        peft.get_peft_model(language_model("llama"), lora).save_pretrained(tmp_path)
    options = {"dtype": torch.bfloat16} | ({"use_cache": False} if route == "override" else {})
    loader = transformers.PreTrainedModel._load_pretrained_model
    compress, plain, most = Values.compress, [], []

    def watched(weight, is_transposed):
        most.append(sum(each() is not None for each in plain))
        plain.append(weakref.ref(weight))
        return compress(weight, is_transposed)

    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
    monkeypatch.setattr(streaming.Values, "compress", watched)
    model = from_pretrained(tmp_path, transformers.AutoModelForCausalLM, keep_compressed=True, **options)
    assert most[:8] == [0] * 8 and len(most) == (10 if route == "adapter" else 8)
    assert transformers.PreTrainedModel._load_pretrained_model is loader
    assert_same_state(model, transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options))


@pytest.mark.parametrize("keep_vars", [False, True])
def test_compressed_weights_are_saved_and_updated_like_any_others(layers, keep_vars, tmp_path):
    plain, small = layers
    tz.save(tmp_path / "model.tzip", small.state_dict(keep_vars=keep_vars))
    with tz.Checkpoints(tmp_path / "run") as kept:
        kept.save(0, small.state_dict(keep_vars=keep_vars))
    for found in tz.load(tmp_path / "model.tzip", framework="torch"), kept.load():
        assert torch.equal(found["weight"], plain.weight)
    assert isinstance(found["weight"], nn.Parameter) == keep_vars

    plain.weight.data[3, 5] = 2
    tz.save(patch := io.BytesIO(), plain.state_dict(), base=small.state_dict(keep_vars=keep_vars))
    tz.load(patch, base=small.state_dict(keep_vars=keep_vars), out=small.state_dict(keep_vars=keep_vars))
    assert is_compressed(small.weight) and torch.equal(small.weight, plain.weight)


def test_an_adapter_is_trained_on_top_and_merged():
    peft = pytest.importorskip("peft")
    gradients = []
    for model in both(language_model("llama")):
        torch.manual_seed(0)
        model = peft.get_peft_model(
            model, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        )
        model(TOKENS, labels=TOKENS).loss.backward()
        gradients.append([each.grad for each in model.parameters() if each.requires_grad])
        merged = model.merge_and_unload().model.layers[0].self_attn.q_proj.weight
        gradients[-1].append(merged.clone())
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=0.05)
    assert is_compressed(merged)
