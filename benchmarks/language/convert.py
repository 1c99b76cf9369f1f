"""A Llama's published files as llama.cpp's, which its own quantiser then narrows."""

import ctypes
import json

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  # It teaches NumPy bfloat16.
import numpy as np
from safetensors.numpy import load_file

# The kinds of file that are tried at each width.
KINDS = {16: ("BF16", "F16"), 8: ("Q8_0",), 4: ("Q4_0",)}


def converted(source, files, kind):
    """The path of a GGUF file of that kind in the folder `files`, which is written if need be."""
    path = files / f"{kind}.gguf"
    if path.exists():
        return path
    if kind == "F32":
        _write(source, path)
        return path
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    names = bytes(converted(source, files, "F32")), bytes(path)
    if llama_cpp.llama_model_quantize(*names, ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp could not write {path}")
    return path


def _write(source, path):
    """It has no vocabulary, since both sides are given tokens."""
    config = json.loads((source / "config.json").read_bytes())
    depth, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_width = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(depth)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_width)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, depth)
    for name, weight in load_file(source / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring features, and the published model a head's two halves.
            halves = weight.reshape(-1, 2, head_width // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
