"""A Llama of `transformers` in llama.cpp, through llama-cpp-python."""

import importlib
import os

import gguf
import llama_cpp
import numpy as np
import torch

_KIND = gguf.GGMLQuantizationType
KINDS = {"float32": _KIND.F32, "bfloat16": _KIND.BF16, "int8": _KIND.Q8_0, "int4": _KIND.Q4_0}


def write(model, precision, path):
    config, file = model.config, gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # its rotations pair neighbours
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        stored = "int8" if precision == "int4" and "embed" in name else precision
        kind = KINDS[stored if weight.ndim > 1 else "float32"]
        items = gguf.quantize(weight.detach().numpy(), kind)
        file.add_tensor(names.get_name(name, (".weight",)), items, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def load(path):
    """A function like `Decoder.forward`."""
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    settings = llama_cpp.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    context = llama_cpp.llama_init_from_model(model, settings)
    width = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def decode(prompt, further):
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        rows = np.empty((1 + len(further), width), np.float32)
        for row, fresh in zip(rows, [prompt.tolist(), *further[:, None].tolist()], strict=True):
            tokens = (llama_cpp.llama_token * len(fresh))(*fresh)
            llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, len(fresh)))
            row[:] = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), row.shape)
        return torch.from_numpy(rows)

    return decode
