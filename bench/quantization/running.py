"""Prepares the KL divergence of whole runtimes on the same GGUF files: running.py MODEL_FOLDER WORK

Writes a SmolLM2 at 8 and at 4 bits and the log probabilities of its bf16 weights to WORK, and prints llama.cpp's
divergence from those. `GPU=1 node bench/quantization/running.mjs WORK` then prints Holdfast's, and with `cpu` after
that, those of its CPU back end. Needs llama.cpp on PATH.
"""

import re
import sys
from pathlib import Path

from divergence import WINDOW, ids_of_texts

import gguf_files  # isort: skip
import reference  # isort: skip

# llama.cpp's own kernels round their inputs to 8 bits. From 32 tokens on, a build with BLAS multiplies in f32 instead.
BATCHES = [16, WINDOW]


def main(folder: Path, work: Path) -> None:
    model, tokenizer = reference.load(folder)
    work.mkdir(exist_ok=True)
    # llama.cpp drops a last window that is not whole, and may cut the text otherwise where the two meet.
    (work / "text.txt").write_text(" ".join(map(tokenizer.decode, ids_of_texts(tokenizer))) + " and so on, and so on")
    source, base = work / "BF16.gguf", ["-c", WINDOW, "--kl-divergence-base", work / "base.bin"]
    gguf_files.write(source, model, folder, "smollm")
    gguf_files.llama_cpp("perplexity", "-m", source, "-f", work / "text.txt", *base)
    for kind in ["Q8_0", "Q4_0", "Q4_K_M"]:
        gguf_files.llama_cpp("quantize", source, work / f"{kind}.gguf", kind)
        for batch in BATCHES:
            options = ["-m", work / f"{kind}.gguf", "-ub", batch, *base, "--kl-divergence"]
            figures = re.findall(r"(?:Mean +KLD|Same top p):.*", gguf_files.llama_cpp("perplexity", *options))
            print(f"{kind} in batches of {batch}:", *figures, flush=True)
    source.unlink()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
