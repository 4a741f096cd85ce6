import json
import sys
import urllib.request
from contextlib import closing

import pytest

from skilltrial.errors import UserError
from skilltrial.models.local import pins, runtimes
from skilltrial.models.local.server import LlamaServer
from support.reporters import RecordingReporter

WIDTH = 64
MODERN = "flags : sse2 avx avx2 fma f16c bmi2"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLTRIAL_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


@pytest.mark.parametrize(
    ("machine", "processor", "installed", "wanted"),
    [
        ("x86_64", MODERN, True, "xllamacpp"),
        ("x86_64", MODERN.replace("avx2", "avx2_not"), True, "llama-server-9222"),
        ("x86_64", MODERN, False, "llama-server-9222"),
        ("aarch64", "Features : fp asimd", True, "xllamacpp"),
    ],
)
def test_the_library_serves_wherever_it_can_run(cache, monkeypatch, machine, processor, installed, wanted):
    (cache / "cpuinfo").write_text(processor)
    monkeypatch.setattr(runtimes, "_CPU_INFO", cache / "cpuinfo")
    monkeypatch.setattr(runtimes.platform, "machine", lambda: machine)
    if not installed:
        monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert runtimes.choose(cache).name.endswith(wanted)


def test_a_linux_without_openmp_gets_the_build_that_brings_its_own(cache, monkeypatch):
    (cache / "cpuinfo").write_text(MODERN)
    monkeypatch.setattr(runtimes, "_CPU_INFO", cache / "cpuinfo")
    monkeypatch.setattr(runtimes, "_OPENMP", "libabsent.so.1")
    assert runtimes.choose(cache).program == pins.server_link(cache)


def write_random_model(folder, target):
    """Write a model with one layer and one token for each byte, spelled as byte-level BPE spells them."""
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import save_file

    from skilltrial.models.local.convert import convert

    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, plain), *map(chr, range(256, 512 - len(plain))), "ab", "<|im_end|>"]
    squares = [f"self_attn.{name}" for name in "qkvo"] + [f"mlp.{name}" for name in ("up", "down", "gate")]
    shapes = {f"layers.0.{name}_proj": (WIDTH, WIDTH) for name in squares}
    shapes |= dict.fromkeys(["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"], WIDTH)
    shapes["embed_tokens"] = (len(letters), WIDTH)
    random = np.random.default_rng(1)
    tensors = {f"model.{name}.weight": random.normal(size=shape) for name, shape in shapes.items()}
    save_file({k: v.astype(ml_dtypes.bfloat16) for k, v in tensors.items()}, folder / "model.safetensors")
    documents = {
        "config.json": {
            "model_type": "llama",
            "vocab_size": len(letters),
            "num_hidden_layers": 1,
            "max_position_embeddings": 16384,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rope_theta": 100000,
            "rms_norm_eps": 1e-5,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": len(letters) - 1, "content": letters[-1]}],
            "model": {"vocab": {letter: n for n, letter in enumerate(letters)}, "merges": ["a b"]},
        },
        "tokenizer_config.json": {"bos_token": None, "eos_token": letters[-1]},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    convert(folder, target, "tiny", "Q8_0")


def call(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)


def test_the_library_serves_converted_weights_with_the_pinned_settings(cache):
    model = pins.find_model("SmolLM3-3B")
    write_random_model(cache, model.weights(cache))
    with closing(LlamaServer(RecordingReporter(), model, runtimes.xllamacpp())) as server:
        url = server.start()
        shown = call(f"{url}/props")
        asked = {"model": model.name, "messages": [{"role": "user", "content": "x" * 1000}]}
        counted = call(f"{url}/v1/messages/count_tokens", asked)
    settings = shown["default_generation_settings"]
    used = [settings["params"][name] for name in ("temperature", "top_p", "top_k", "min_p", "repeat_penalty")]
    assert used == pytest.approx([float(value) for value in pins.SAMPLING.values()])
    assert (settings["n_ctx"], shown["total_slots"], shown["endpoint_slots"]) == (model.context, 1, False)
    assert "/no_think" in shown["chat_template"]
    assert 1000 < counted["input_tokens"] < 1200


def test_weights_that_the_library_cannot_read_are_named(cache):
    pins.DEFAULT.weights(cache).write_bytes(b"not weights")
    server = LlamaServer(RecordingReporter(), pins.DEFAULT, runtimes.xllamacpp())
    with closing(server), pytest.raises(UserError, match=r"xllamacpp did not start: .*model.*; delete"):
        server.start()
