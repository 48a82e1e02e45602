"""bf16 safetensors, laid out as transformers does."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig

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
}
SHARD_BYTES = 4_000_000_000


def tensor_shapes(config: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, inner = config.hidden_size, config.intermediate_size
    keys = config.num_key_value_heads * config.head_dim
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    yield "model.embed_tokens.weight", (config.vocab_size, hidden)
    for index in range(config.num_hidden_layers):
        for name, shape in layer.items():
            yield f"model.layers.{index}.{name}.weight", shape
    yield "model.norm.weight", (hidden,)
    if not config.tie_word_embeddings:
        yield "lm_head.weight", (config.vocab_size, hidden)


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
    config = LlamaConfig(**sizes, max_position_embeddings=8192, bos_token_id=1, eos_token_id=2, rms_norm_eps=1e-5)
    config.architectures = ["LlamaForCausalLM"]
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
