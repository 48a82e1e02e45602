"""Writes one model in the format each runtime reads, so that all are timed on the same weights.

    make_models.py OUT --tokenizer SMOLLM2_DIR --shape llama-3.2-1b    seeded random weights of that shape
    make_models.py OUT --tokenizer SMOLLM2_DIR                         the checkpoint in that folder
    make_models.py OUT --tokenizer SMOLLM2_DIR --parameters 4e9        the same, padded with zeros to that size

OUT/hf (Holdfast) is always written, and needs torch and transformers. OUT/gguf-* (wllama) needs gguf as well, and
OUT/onnx-* (Transformers.js) needs onnx, onnx-ir, onnxruntime and onnxruntime-genai.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

from formats.hf import SHAPES, copy_checkpoint, widen, write_random

PEER_FORMATS = ["gguf-f16", "gguf-q4", "onnx-f32", "onnx-f16", "onnx-q4", "onnx-q4f32"]


def convert(out: Path, name: str) -> None:
    """A converter is imported only when asked for, so that its packages need not be installed otherwise."""
    family, precision = name.split("-")
    (out / name).mkdir(exist_ok=True)
    import_module(f"formats.to_{family}").write(out / name, out / "hf", precision)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tokenizer", type=Path, required=True)
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--parameters", type=float)
    parser.add_argument("--formats", default="gguf-f16,onnx-f16", help=f"hf alone, or of {','.join(PEER_FORMATS)}")
    args = parser.parse_args()
    names = [name for name in args.formats.split(",") if name != "hf"]
    if unknown := set(names) - set(PEER_FORMATS):
        parser.error(f"expected formats among {PEER_FORMATS}, found {sorted(unknown)}")

    (args.out / "hf").mkdir(parents=True, exist_ok=True)
    if args.shape:
        write_random(args.out / "hf", args.tokenizer, args.shape)
    else:
        copy_checkpoint(args.out / "hf", args.tokenizer)
    if args.parameters:
        widen(args.out / "hf", args.parameters)
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(convert, args.out, name) for name in names]:
            job.result()


if __name__ == "__main__":
    main()
