"""Tests the conversion of weights. The libraries are slow to import, so the functions import them."""

import json

import pytest

WIDTH, HEADS, KV_HEADS = 64, 4, 2
HEAD = WIDTH // HEADS
LAYER = "model.layers.0"


def save_random_tensors(shapes, path):
    """Save random tensors of these shapes as bfloat16, and return their values."""
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import save_file

    random = np.random.default_rng(1)
    tensors = {name: random.normal(size=shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}
    save_file(tensors, path)
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def convert_and_read(folder, quantization):
    """Convert the model in a folder, and return a reader of the result."""
    import gguf

    from skilltrial.models.local.convert import convert

    convert(folder, folder / "model.gguf", "tiny", quantization)
    return gguf.GGUFReader(folder / "model.gguf")


def made_up_model(folder, **more):
    shapes = {
        "model.embed_tokens.weight": (5, WIDTH),
        "model.norm.weight": (WIDTH,),
        f"{LAYER}.self_attn.q_proj.weight": (WIDTH, WIDTH),
        f"{LAYER}.self_attn.k_proj.weight": (KV_HEADS * HEAD, WIDTH),
        f"{LAYER}.self_attn.v_proj.weight": (KV_HEADS * HEAD, WIDTH),
    } | more
    documents = {
        "config.json": {
            "model_type": "llama",
            "vocab_size": 5,
            "num_hidden_layers": 1,
            "max_position_embeddings": 128,
            "hidden_size": WIDTH,
            "intermediate_size": 96,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "rope_theta": 100000,
            "rms_norm_eps": 1e-5,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": 0, "content": "<s>"}, {"id": 4, "content": "</s>"}],
            "model": {"vocab": {"Ġa": 3, "a": 1, "Ġ": 2, "<s>": 0}, "merges": ["Ġ a"]},
        },
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>", "chat_template": "{{ messages }}"},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    return save_random_tensors(shapes, folder / "model.safetensors")


@pytest.fixture
def converted(tmp_path):
    import gguf

    source = made_up_model(tmp_path)
    reader = convert_and_read(tmp_path, "Q8_0")
    return source, reader, {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in reader.tensors}


def test_matrices_shrink_to_eight_bits_and_norms_stay_exact(converted):
    import numpy as np

    source, reader, values = converted
    assert {t.name for t in reader.tensors if t.tensor_type.name != "Q8_0"} == {"output_norm.weight"}
    assert np.array_equal(values["output_norm.weight"], source["model.norm.weight"])
    assert np.allclose(values["token_embd.weight"], source["model.embed_tokens.weight"], atol=0.02)
    assert np.allclose(values["blk.0.attn_v.weight"], source[f"{LAYER}.self_attn.v_proj.weight"], atol=0.02)


@pytest.mark.parametrize(("kind", "heads"), [("q", HEADS), ("k", KV_HEADS)])
def test_rows_that_rotate_together_become_neighbours(converted, kind, heads):
    import numpy as np

    source, _, values = converted
    before, after = source[f"{LAYER}.self_attn.{kind}_proj.weight"], values[f"blk.0.attn_{kind}.weight"]
    for start in range(0, heads * HEAD, HEAD):
        for i in range(HEAD // 2):
            assert np.allclose(after[start + 2 * i], before[start + i], atol=0.02)
            assert np.allclose(after[start + 2 * i + 1], before[start + i + HEAD // 2], atol=0.02)


def test_tokens_keep_their_ids_and_the_model_its_shape(converted):
    expected = {
        "tokenizer.ggml.tokens": ["<s>", "a", "Ġ", "Ġa", "</s>"],
        "tokenizer.ggml.token_type": [3, 1, 1, 1, 3],
        "tokenizer.ggml.merges": ["Ġ a"],
        "tokenizer.ggml.eos_token_id": 4,
        "tokenizer.chat_template": "{{ messages }}",
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.rope.dimension_count": HEAD,
        "llama.rope.freq_base": 100000,
    }
    assert {key: converted[1].fields[key].contents() for key in expected} == expected


def test_a_tensor_of_another_architecture_is_refused(tmp_path):
    made_up_model(tmp_path, mystery=(WIDTH,))
    with pytest.raises(ValueError, match="mystery is not a tensor"):
        convert_and_read(tmp_path, "Q8_0")


def test_smollm3_converts_from_two_files_to_four_bits_and_keeps_its_tool_tags(tmp_path):
    made_up_model(tmp_path)
    save_random_tensors({f"{LAYER}.mlp.up_proj.weight": (96, WIDTH)}, tmp_path / "model-2.safetensors")
    added = [
        {"id": 0, "content": "<tool_call>", "special": False},
        {"id": 4, "content": "</s>", "special": True},
    ]
    documents = {
        "config.json": json.loads((tmp_path / "config.json").read_text()) | {"model_type": "smollm3"},
        "tokenizer.json": {
            "added_tokens": added,
            "model": {"vocab": {"a": 1, "b": 2, "ab": 3}, "merges": [["a", "b"]]},
        },
        "tokenizer_config.json": {"bos_token": None, "eos_token": "</s>"},
    }
    for name, document in documents.items():
        (tmp_path / name).write_text(json.dumps(document))
    reader = convert_and_read(tmp_path, "Q4_0")
    kinds = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert (kinds["blk.0.ffn_up.weight"], kinds["token_embd.weight"]) == ("Q4_0", "Q8_0")
    expected = {
        "general.architecture": "smollm3",
        "tokenizer.ggml.pre": "llama-bpe",
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.token_type": [4, 1, 1, 1, 3],
    }
    assert {key: reader.fields[key].contents() for key in expected} == expected
