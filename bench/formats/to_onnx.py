"""ONNX from onnxruntime-genai's builder, for Transformers.js."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx

from . import PEER_SHARD_BYTES

# The builder's name for each precision, its device, and the suffix under which Transformers.js looks for it.
PRECISIONS = {
    "f32": ("fp32", "cpu", ""),
    "f16": ("fp16", "webgpu", "_fp16"),
    "q4": ("int4", "webgpu", "_q4f16"),
    "q4f32": ("int4", "cpu", "_q4"),
}


def shard_weights(model: onnx.ModelProto, file_name: str) -> int:
    """Assigns the large tensors to external files, and returns how many files there are."""
    shard, used = 0, 0
    for tensor in model.graph.initializer:
        size = len(tensor.raw_data)
        if size < 1024:
            continue
        if used + size > PEER_SHARD_BYTES:
            shard, used = shard + 1, 0
        onnx.external_data_helper.set_external_data(tensor, f"{file_name}_data" + (f"_{shard}" if shard else ""))
        used += size
    return shard + 1


def write(out: Path, hf: Path, precision: str) -> None:
    builder_precision, device, suffix = PRECISIONS[precision]
    built = out / "built"
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", builder_precision, "-e", device]
    folders = ["-i", str(hf), "-o", str(built), "-c", str(out / "cache")]
    options = ["hf_token=false", "prune_lm_head=true"]
    if device == "cpu":  # the wasm back end cannot look tokens up in a quantised table
        options.append("shared_embeddings=false")
    subprocess.run([*builder, *folders, "--extra_options", *options], check=True)

    model = onnx.load(built / "model.onnx")
    config = json.loads((hf / "config.json").read_text())
    for value in (*model.graph.input, *model.graph.output):
        if value.name.startswith(("past_key_values", "present")):  # Transformers.js needs a fixed head size
            value.type.tensor_type.shape.dim[3].dim_value = config["head_dim"]
    shutil.rmtree(out / "onnx", ignore_errors=True)  # onnx appends to data files that exist
    (out / "onnx").mkdir()
    file_name = f"model{suffix}.onnx"
    shards = shard_weights(model, file_name)
    onnx.save(model, out / "onnx" / file_name)

    cache_dtype = "float32" if device == "cpu" else "float16"
    config["transformers.js_config"] = {"use_external_data_format": shards, "kv_cache_dtype": cache_dtype}
    (out / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(hf / name, out / name)
    shutil.rmtree(built)
