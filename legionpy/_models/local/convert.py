"""Safetensors to GGUF at 8 bits, with numpy alone: llama.cpp's own converter needs torch."""

import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Q8_0 = gguf.GGMLQuantizationType.Q8_0
# bfloat16, which numpy lacks, is the upper half of a float32.
STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Family:
    """Checkpoints that we have run. A wrong guess for others wouldn't fail, only answer worse."""

    architecture: str  # llama.cpp's name for it
    splitters: list[str]  # what tokenizer.json does to text before BPE...
    splitting: str  # ...and llama.cpp's name for that
    template: str


FAMILIES = {
    "LlamaForCausalLM": Family("llama", ["Digits", "ByteLevel"], "smollm", "smollm2.jinja"),
    "SmolLM3ForCausalLM": Family("smollm3", ["Split", "ByteLevel"], "llama-bpe", "smollm3.jinja"),
}


class UnsupportedError(Exception):
    """The checkpoint is of a kind that this converter would get wrong."""


def family_of(folder: Path) -> Family:
    """Needs only the small JSON files, so a refusal comes before the weights are fetched."""
    config = _read(folder, "config.json")
    architecture = (config.get("architectures") or ["unknown"])[0]
    if architecture not in FAMILIES:
        raise UnsupportedError(f"its architecture is {architecture}")
    for feature in ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config"):
        if config.get(feature):
            raise UnsupportedError(f"it uses {feature}")
    splitters = (_read(folder, "tokenizer.json").get("pre_tokenizer") or {}).get("pretokenizers")
    if [splitter["type"] for splitter in splitters or []] != FAMILIES[architecture].splitters:
        raise UnsupportedError("its tokenizer is not SmolLM's")
    return FAMILIES[architecture]


def convert(folder: Path, target: Path, advance: Callable[[int], object]) -> None:
    """Write `folder`'s checkpoint to `target`, calling `advance` with each tensor's bytes."""
    config, family = _read(folder, "config.json"), family_of(folder)
    writer = gguf.GGUFWriter(target, family.architecture)
    try:
        writer.add_chat_template(Path(__file__).with_name(family.template).read_text("utf-8"))
        writer.add_tokenizer_pre(family.splitting)
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, stored in _tensors(folder):
            ggml_name = names.get_name(name, try_suffixes=[".weight"])
            if ggml_name is None:
                raise UnsupportedError(f"it has an unknown tensor, {name}")
            weights = _to_ggml_layout(name, _as_float32(stored), config)
            if weights.ndim == 2 and weights.shape[1] % gguf.GGML_QUANT_SIZES[Q8_0][0] == 0:
                writer.add_tensor(ggml_name, gguf.quantize(weights, Q8_0), raw_dtype=Q8_0)
            else:
                writer.add_tensor(ggml_name, weights)
            advance(stored.nbytes)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read(folder: Path, name: str) -> Any:
    try:
        return json.loads((folder / name).read_bytes())
    except (FileNotFoundError, ValueError):
        raise UnsupportedError(f"it has no readable {name}") from None


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """A safetensors file is a length, a JSON index of that length, and the raw arrays."""
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            index = json.loads(file.read(length))
            index.pop("__metadata__", None)
            for name, entry in index.items():
                if entry["dtype"] not in STORED_TYPES:
                    raise UnsupportedError(f"its weights are of type {entry['dtype']}")
                start, end = entry["data_offsets"]
                file.seek(8 + length + start)
                flat = np.frombuffer(file.read(end - start), STORED_TYPES[entry["dtype"]])
                yield name, flat.reshape(entry["shape"])


def _as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype.kind == "u":
        stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return stored.astype(np.float32, copy=False)


def _to_ggml_layout(
    name: str, weights: NDArray[np.float32], config: dict[str, Any]
) -> NDArray[np.float32]:
    """Transformers rotates the two halves of a head; ggml rotates neighbouring pairs."""
    if name.endswith("q_proj.weight"):
        heads = config["num_attention_heads"]
    elif name.endswith("k_proj.weight"):
        heads = config["num_key_value_heads"]
    else:
        return weights
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
