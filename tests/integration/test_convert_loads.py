"""transformers and compressed-tensors load what `quantd convert` writes."""

import re

import numpy as np
import pytest
from checkpoints import convert, decompress, fake_quantize, follow_guide, llama, load, save
from harness import WITH_TORCH, code_blocks, needs_full

if not WITH_TORCH:
    pytest.skip("needs QUANTD_TEST_TORCH=1", allow_module_level=True)

import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download

TOKENS = torch.tensor([[1, 17, 33, 5, 80, 2]])
INT4 = {"storage": "i4", "block_size": 32, "symmetric": True}


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def load_model(folder):
    kind = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, notes = getattr(transformers, kind).from_pretrained(folder, output_loading_info=True)
    assert not notes["missing_keys"]
    assert not [key for key in notes["unexpected_keys"] if "weight_" in key]
    return model.requires_grad_(False)


def distance(found, expected):
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def assert_has_weights(model, expected):
    """After a first pass, which unpacks them."""
    state = model.state_dict()
    assert expected
    for name, weight in expected.items():
        assert torch.equal(state[name], torch.tensor(weight).to(state[name].dtype)), name


@pytest.mark.parametrize(
    ("flags", "activations"),
    [
        ("--storage i4 --block-size 32 --symmetric", False),
        ("--storage i4 --block-size 128 --method mse", False),
        ("--storage u4 --block-size 64 --symmetric --profile torch", False),
        ("--storage i4 --axis 0", False),
        ("--storage i8 --axis 0 --symmetric", False),
        ("--storage u8 --block-size 32", False),
        ("--storage i8 --block-shape 0,0 --symmetric", False),
        ("--storage i8 --axis 0 --symmetric", True),
        ("--storage i8 --block-shape 0,0 --symmetric", True),
        ("--storage f8E4M3FN --axis 0", False),
        ("--storage f8E4M3FN --axis 0", True),
        ("--storage f8E4M3FN --block-shape 0,0", True),
        ("--storage f8E4M3FN --block-shape 64,128", True),
    ],
)
def test_the_loader_ends_up_with_our_weights(tmp_path, flags, activations):
    tensors, config = llama(inner=256 if "--block" in flags else 203)
    source = save(tmp_path / "in", tensors, config, shards=2)
    convert(source, tmp_path / "out", flags + " --activations dynamic" * activations)
    model = load_model(tmp_path / "out")
    assert 0 < distance(model(TOKENS).logits, load_model(source)(TOKENS).logits) < 0.4
    layers = {name: tensor for name, tensor in tensors.items() if "_proj" in name}
    assert_has_weights(model, fake_quantize(tmp_path, layers, f"{flags} --scale-dtype bf16"))
    layer, stored = model.model.layers[1].mlp.up_proj, load(tmp_path / "out")
    assert np.array_equal(
        layer.weight_scale.float(), stored["model.layers.1.mlp.up_proj.weight_scale"].astype("f4")
    )
    assert (layer.quantization_scheme.input_activations is not None) == activations


def test_mixed_forms_with_a_head(tmp_path):
    tensors, config = llama()
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"][::-1].copy()
    rules = [
        {"name_regex": r"layers\.0\.mlp", "skip": True},
        {"name_regex": "mlp", "scheme": INT4},
        {"name_regex": "attn", "scheme": {"storage": "f8E4M3FN"}},
        {"name": "lm_head.weight", "scheme": {"storage": "u8", "axis": 0}},
    ]
    source = save(tmp_path / "in", tensors, config | {"tie_word_embeddings": False})
    convert(source, tmp_path / "out", rules=rules)
    model = load_model(tmp_path / "out")
    model(TOKENS)
    assert_has_weights(model, decompress(tmp_path / "out"))
    headless = transformers.AutoModel.from_pretrained(tmp_path / "out")
    assert torch.equal(headless(TOKENS)[0], model.model(TOKENS)[0])


@needs_full
@pytest.mark.parametrize("family", ["Mixtral", "Qwen3Moe", "GPTNeoX", "OPT"])
@pytest.mark.parametrize(
    "flags",
    ["", "--storage i4 --symmetric", "--storage f8E4M3FN", "--storage f8E4M3FN --activations dynamic"],
)
def test_other_decoders(tmp_path, family, flags):
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 2, "num_experts": 2, "num_local_experts": 2, "num_experts_per_tok": 2}
    sizes |= dict.fromkeys(["intermediate_size", "moe_intermediate_size", "ffn_dim"], 128)
    torch.manual_seed(0)
    original = getattr(transformers, f"{family}ForCausalLM")(
        getattr(transformers, f"{family}Config")(**sizes)
    )
    original.eval().requires_grad_(False).save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", tmp_path / "out", flags)
    assert 0 < distance(load_model(tmp_path / "out")(TOKENS).logits, original(TOKENS).logits) < 0.2


@needs_full
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", {"input_ids": TOKENS + 2000}),
        ("distilbert/distilbert-base-uncased", {"input_ids": TOKENS + 2000}),
        ("google-t5/t5-small", {"input_ids": TOKENS, "decoder_input_ids": TOKENS}),
        ("openai/whisper-tiny", {"input_features": torch.zeros(1, 80, 3000), "decoder_input_ids": TOKENS}),
        (
            "google/vit-base-patch16-224",
            {"pixel_values": torch.arange(3 * 224.0**2).sin().view(1, 3, 224, 224)},
        ),
    ],
)
def test_the_defaults_on_real_models(tmp_path, name, inputs):
    source = download(name)
    convert(source, tmp_path / "out")
    model = load_model(tmp_path / "out")
    if model.config.is_encoder_decoder:
        first = dict([next(iter(inputs.items()))])
        assert model.generate(**first, max_new_tokens=2).numel()
    assert 0 < distance(model(**inputs)[0], load_model(source)(**inputs)[0]) < 0.06


def test_the_guide_on_a_small_model(tmp_path, monkeypatch, capsys):
    source = save(tmp_path / "SmolLM2", *llama(hidden=192))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(96)}, "w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
    follow_guide(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(*code_blocks("checkpoints.md", "python"), {})
    assert re.fullmatch(r"The capital of France is( ?w\d+){8}\n", capsys.readouterr().out)
    for form in ("int4", "int8", "w8a8", "fp8", "mixed"):
        model = load_model(f"SmolLM2-{form}")
        model(TOKENS)
        assert_has_weights(model, decompress(tmp_path / f"SmolLM2-{form}"))


@needs_full
def test_the_guide(tmp_path, monkeypatch, capsys):
    (tmp_path / "SmolLM2").symlink_to(download("HuggingFaceTB/SmolLM2-135M-Instruct"))
    follow_guide(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(*code_blocks("checkpoints.md", "python"), {})
    assert "Paris" in capsys.readouterr().out
