"""Converts distilgpt2 to llama.cpp's format."""

import json

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL, TOKENIZER = "distilbert/distilgpt2", "openai-community/gpt2"


def read_json(repository, name):
    with open(hf_hub_download(repository, name), encoding="utf-8") as file:
        return json.load(file)


def convert(path):
    config, words = read_json(MODEL, "config.json"), read_json(TOKENIZER, "tokenizer.json")["model"]
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(words["vocab"], key=words["vocab"].get))
    writer.add_token_merges(words["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if name.endswith(".attn.bias"):  # the causal mask
            continue
        if weights.ndim == 2 and "wpe" not in name:
            # GPT-2's layers keep their matrices transposed.
            weights = np.ascontiguousarray(weights if "wte" in name else weights.T, np.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
