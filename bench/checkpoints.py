"""Converts SmolLM2-135M-Instruct to symmetric 4-bit groups beside llm-compressor, and prints Markdown.

S9 times the whole command. The peer's time is that of one call in a process that has imported it and run it
before, in the fastest of its data-free ways. Only quantd syncs, so by default both write to memory.
`quality` compares the weights' error, and perplexity on the licences that Debian ships.
"""

import argparse
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ |= {"LLM_COMPRESSOR_LOG_DISABLED": "true", "TQDM_DISABLE": "1", "CUDA_VISIBLE_DEVICES": ""}
os.environ["LOGURU_LEVEL"] = "WARNING"

import torch
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from huggingface_hub import snapshot_download
from llmcompressor import model_free_ptq, oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from table import in_turns, print_faster, print_verdict, require, seconds
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[1]
MODEL, GROUP, ROUNDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 64, 15
TEXTS, WINDOW = ["Apache-2.0", "MPL-2.0", "GFDL-1.3", "GPL-3"], 1024
PROCESSORS = len(os.sched_getaffinity(0))
Converter = Callable[[Path, Path], object]


def quantd(
    build: Path, source: Path, target: Path, method: str = "minmax", before: tuple[str, ...] = ()
) -> str:
    flags = f"--storage i4 --block-size {GROUP} --symmetric --method {method}".split()
    command = [*before, str(build / "quantd"), "convert", str(source), str(target), *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def scheme(observer: str) -> Any:  # noqa: ANN401
    weights = QuantizationArgs(num_bits=4, strategy="group", group_size=GROUP, observer=observer)
    return QuantizationScheme(targets=["Linear"], weights=weights)


def model_free(
    source: Path, target: Path, observer: str = "memoryless_minmax", threads: int = PROCESSORS
) -> None:
    torch.set_num_threads(threads)
    model_free_ptq(source, target, scheme(observer), ignore=["lm_head", "model.embed_tokens"], device="cpu")
    torch.set_num_threads(PROCESSORS)


def in_memory(source: Path, target: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(source)
    recipe = QuantizationModifier(config_groups={"group_0": scheme("memoryless_minmax")}, ignore=["lm_head"])
    oneshot(model=model, recipe=recipe)
    model.save_pretrained(target)


def load(folder: Path) -> Any:  # noqa: ANN401
    """In f32, with the weights that a loader computes in the checkpoint's dtype."""
    model: Any = AutoModelForCausalLM.from_pretrained(folder)
    model(torch.tensor([[1]]))  # unpacks them
    return torch.nn.Module.float(model)  # its own method refuses a quantized model


def weight_error(model: Any, original: Any) -> float:  # noqa: ANN401
    """Squared, as a share of the weights' own square."""
    found, expected = model.state_dict(), original.state_dict()
    names = [name for name in expected if name.endswith("_proj.weight")]
    noise = sum(float((found[name] - expected[name]).square().sum()) for name in names)
    return noise / sum(float(expected[name].square().sum()) for name in names)


def speed(build: Path, source: Path, scratch: Path) -> None:
    ways: dict[str, Converter] = {
        "quantd": partial(quantd, build),
        "model_free_ptq": model_free,
        "model_free_ptq on one thread": partial(model_free, threads=1),
        "oneshot": in_memory,
    }

    def timed(name: str) -> float:
        shutil.rmtree(scratch / name, ignore_errors=True)
        return seconds(partial(ways[name], source, scratch / name))

    peer = min(list(ways)[1:], key=lambda name: min(timed(name), timed(name)))
    ours, theirs = in_turns(ROUNDS, partial(timed, "quantd"), partial(timed, peer))
    original = load(source)
    errors = [weight_error(load(scratch / name), original) for name in ("quantd", peer)]
    require(math.isclose(errors[0], errors[1], rel_tol=0.02), f"the outputs differ in their error: {errors}")
    print_faster("S9 convert to 4-bit groups", ours, f"llm-compressor's {peer}", theirs, 10)
    peak = int(quantd(build, source, scratch / "peak", before=("time", "-f", "%M"))) / 1024
    print_verdict("S9 peak memory", f"{peak:.0f} MiB", "", None, "under 256 MiB", peak < 256)


def quality(build: Path, source: Path, scratch: Path) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(source)
    texts = [" ".join(Path("/usr/share/common-licenses", name).read_text().split()) for name in TEXTS]
    windows = [tokenizer(text, return_tensors="pt").input_ids[:, :WINDOW] for text in texts]
    ways: dict[str, Converter] = {
        "bf16": shutil.copytree,
        "quantd, minmax": partial(quantd, build),
        "llm-compressor, minmax": model_free,
        "quantd, mse": partial(quantd, build, method="mse"),
        "llm-compressor, mse": partial(model_free, observer="memoryless_mse"),
    }
    original = load(source)
    print(f"| weights | squared error | perplexity on {len(windows) * WINDOW} tokens |\n| --- | --- | --- |")
    for name, convert in ways.items():
        convert(source, scratch / name)
        model = load(scratch / name)
        loss = sum(float(model(window, labels=window).loss) for window in windows) / len(windows)
        print(f"| {name} | {weight_error(model, original):.4%} | {math.exp(loss):.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder that holds quantd")
    parser.add_argument("--scratch", default="/dev/shm", help="a folder with 1 GiB of room for the outputs")
    parser.add_argument("row", choices=["S9", "quality"])
    arguments = parser.parse_args()
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        (speed if arguments.row == "S9" else quality)(arguments.build, source, Path(scratch))


if __name__ == "__main__":
    main()
