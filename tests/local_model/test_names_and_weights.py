"""Naming, fetching and converting, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
import pytest

from legionpy import ConfigError
from legionpy.models import model

COMMIT = "a" * 40
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "max_position_embeddings": 128,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "intermediate_size": 32,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "vocab_size": 3,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
TOKENIZER = {
    "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    "model": {"vocab": {"a": 1, "aa": 2}, "merges": [["a", "a"]]},
    "added_tokens": [{"id": 0, "content": "<end>", "special": True}],
}
FETCH = """
import sys
from legionpy import LegionError
from legionpy._models.local.weights import gguf_path
for name in sys.argv[1:]:
    try:
        print(gguf_path(name))
    except LegionError as error:
        print(" ".join(str(error).split()))
"""


def checkpoint(**changes):
    """One query projection in bfloat16, whose row n is all n."""
    rows = np.arange(32, dtype="<f4").repeat(32)
    data = (rows.view("<u4") >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": [32, 32], "data_offsets": [0, len(data)]}
    index = json.dumps({"model.layers.0.self_attn.q_proj.weight": entry}).encode()
    return {
        "config.json": json.dumps(CONFIG | changes).encode(),
        "tokenizer.json": json.dumps(TOKENIZER).encode(),
        "model.safetensors": struct.pack("<Q", len(index)) + index + data,
    }


READY = ["m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "mmproj-F16.gguf"]
SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
REPOS = {
    "acme/plain": checkpoint(),
    "acme/mamba": checkpoint(architectures=["MambaForCausalLM"]),
    "acme/ready": {name: name.encode() for name in READY + SHARDS},
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, file = self.path.removeprefix("/api/models")[1:].partition(f"/resolve/{COMMIT}/")
        files = REPOS.get(repo, {})
        listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        body = files[file] if file else json.dumps(listing).encode()
        self.send_response(200 if files else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        return body

    def do_GET(self):
        self.server.fetched.append(self.path.rpartition("/")[2])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        environment = {key: value for key, value in os.environ.items() if "HF_" not in key} | {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        server.fetched = []
        server.start = lambda *names, **variables: subprocess.Popen(
            [sys.executable, "-c", FETCH, *names],
            env=environment | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        server.fetch = lambda *names, **variables: (
            server.start(*names, **variables).communicate()[0].splitlines()
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_two_processes_download_and_convert_once_and_a_third_needs_no_hub(hub):
    first, second = [process.communicate()[0] for process in [*map(hub.start, ["acme/plain"] * 2)]]
    assert first == second
    assert hub.fetched.count("model.safetensors") == hub.fetched.count("plain") == 1
    assert hub.fetch("acme/plain", HF_HUB_OFFLINE="1") == [first.strip()]

    (tensor,) = gguf.GGUFReader(first.strip()).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:, 0].round()
    assert tensor.name == "blk.0.attn_q.weight"
    assert list(rows[:8]) == [0, 2, 1, 3, 4, 6, 5, 7]  # each head's halves, interleaved


@pytest.mark.slow
def test_a_gguf_repo_gives_one_quantisation_with_all_its_shards_unconverted(hub):
    names = ["acme/ready", "acme/ready:f16", "acme/ready:Q8_0"]
    paths = hub.fetch(*names)
    wanted = ["m-Q4_K_M.gguf", "m-F16.gguf", SHARDS[0]]
    assert [Path(path).read_text() for path in paths] == wanted
    assert sum(name.endswith(".gguf") for name in hub.fetched) == 4
    assert hub.fetch(*names, HF_HUB_OFFLINE="1") == paths


@pytest.mark.slow
def test_what_cannot_be_fetched_is_explained_before_any_weights_are_downloaded(hub):
    unknown, unsupported, absent = hub.fetch("acme/none", "acme/mamba", "acme/ready:Q2_K")
    assert "no model 'acme/none'" in unknown and "HF_TOKEN" in unknown
    assert "MambaForCausalLM" in unsupported and "GGUF" in unsupported
    assert "no Q2_K file" in absent and "m-Q4_K_M.gguf" in absent
    assert "model.safetensors" not in hub.fetched
    (offline,) = hub.fetch("acme/plain", HF_HUB_OFFLINE="1")
    assert "needs a connection" in offline


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("local:smollm", {}, "neither a .gguf file nor a Hugging Face repo"),
        ("local:a/../b", {}, "neither a .gguf file nor a Hugging Face repo"),
        ("local:missing.gguf", {}, "no model file at"),
        ("local", {"base_url": "http://127.0.0.1"}, "takes no base_url"),
        ("local", {"threads": 0}, "threads must be"),
        ("local", {"context_window": None}, "needs a context_window"),
        ("local", {"context_window": "big"}, "context_window must be"),
    ],
)
def test_a_bad_name_or_setting_is_refused_at_once(spec, settings, message):
    with pytest.raises(ConfigError, match=message):
        model(spec, **settings)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[local\]"'):
        model("local")


def test_naming_the_model_loads_nothing():
    code = "import sys, legionpy.models as m; m.model('local'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xllamacpp", "huggingface_hub", "numpy", "openai"} & set(loaded)
