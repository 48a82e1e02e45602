"""bf16 safetensors, laid out as transformers does."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Gemma3TextConfig, LlamaConfig

FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "tie_word_embeddings",
)
SHAPES = {
    "smollm2-135m": (576, 1536, 30, 9, 3, 49152, True),
    "llama-3.2-1b": (2048, 8192, 16, 32, 8, 128256, True),
    "llama-4b": (3072, 9216, 32, 24, 8, 128256, True),
    "llama-3.1-8b": (4096, 14336, 32, 32, 8, 128256, False),
    "gemma-3-1b": (1152, 6912, 26, 4, 1, 262144, True),
}
SHARD_BYTES = 4_000_000_000


def tensor_shapes(config: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        yield name, tuple(parameter.shape)


def random_shards(config: Any) -> Iterator[dict[str, torch.Tensor]]:
    """Initialises as transformers does, but a shard at a time and on CUDA when there is one."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shard: dict[str, torch.Tensor] = {}
    for name, shape in tensor_shapes(config):
        if sum(tensor.nbytes for tensor in shard.values()) > SHARD_BYTES:
            yield shard
            shard = {}
        values = torch.ones(shape) if len(shape) == 1 else torch.randn(shape, device=device) * config.initializer_range
        shard[name] = values.bfloat16().cpu()
    yield shard


def write_weights(out: Path, config: Any) -> None:
    for stale in out.glob("model*.safetensors*"):
        stale.unlink()
    files: dict[str, str] = {}
    size = 0
    for index, shard in enumerate(random_shards(config), start=1):
        file = f"model-{index:05}.safetensors"
        save_file(shard, out / file, metadata={"format": "pt"})
        files |= dict.fromkeys(shard, file)
        size += sum(tensor.nbytes for tensor in shard.values())
    if len(set(files.values())) == 1:
        (out / file).rename(out / "model.safetensors")
    else:
        listing = {"metadata": {"total_size": size}, "weight_map": files}
        (out / "model.safetensors.index.json").write_text(json.dumps(listing))


def write_random(out: Path, tokenizer_folder: Path, shape: str) -> None:
    sizes = dict(zip(FIELDS, SHAPES[shape], strict=True))
    sizes |= {"max_position_embeddings": 8192, "bos_token_id": 1, "eos_token_id": 2}
    if shape.startswith("gemma"):
        config = Gemma3TextConfig(**sizes, sliding_window=512, architectures=["Gemma3ForCausalLM"])
    else:
        config = LlamaConfig(**sizes, rms_norm_eps=1e-5, architectures=["LlamaForCausalLM"])
    config.dtype = torch.bfloat16
    config.save_pretrained(out)
    (out / "generation_config.json").write_text(json.dumps({"bos_token_id": 1, "eos_token_id": 2}))
    write_weights(out, config)

    shutil.copyfile(tokenizer_folder / "tokenizer_config.json", out / "tokenizer_config.json")
    tokenizer = json.loads((tokenizer_folder / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab.update({f"pad{index}x": index for index in range(len(vocab), config.vocab_size)})
    (out / "tokenizer.json").write_text(json.dumps(tokenizer))


def copy_checkpoint(out: Path, source: Path) -> None:
    for file in (*source.glob("*.json"), *source.glob("*.safetensors")):
        shutil.copyfile(file, out / file.name)
    # The converters read fields that older configs leave to their defaults.
    LlamaConfig.from_pretrained(source).save_pretrained(out)


def widen(out: Path, parameters: float) -> None:
    """Pads a Llama's MLPs with zeros. It then writes the text of its trained weights, at the pace of a larger model."""
    config, tensors = LlamaConfig.from_pretrained(out), load_file(out / "model.safetensors")
    missing = parameters - sum(tensor.numel() for tensor in tensors.values())
    added = 256 * round(missing / (256 * 3 * config.hidden_size * config.num_hidden_layers))
    for name in [name for name in tensors if ".mlp." in name]:
        tensors[name] = torch.nn.functional.pad(tensors[name], (0, added) if "down_proj" in name else (0, 0, 0, added))
    config.intermediate_size += added
    config.save_pretrained(out)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
