"""Looks for cliffs: times a seeded sample of what libquantd does, ranked by distance from the limit.

A job's limit is the row of the same kind, on a tensor of as many bytes, so that both lie in the same cache.
"""

import ctypes
import math
import random
import time
from dataclasses import replace
from functools import partial

import numpy as np
from kernels_jobs import (
    DEQUANTIZE,
    FAKE_QUANTIZE,
    GROUPS,
    QUANTIZE,
    REALS,
    SEARCH,
    Job,
    Work,
)
from table import print_head, print_row

CLIFF = 3
SHOWN = 40
SIZES = (1 << 6, 1 << 10, 1 << 14, 1 << 18, 1 << 22, 1 << 24)
# All but the first dimension of tensors of Llama, SmolLM2, GPT-2, BERT, ResNet and MobileNet.
MODEL_SHAPES = (
    *((width,) for width in (64, 384, 576, 768, 1536, 3072, 4096, 11008, 50257)),
    *((64, 3, 3), (256, 1, 1), (3, 7, 7), (1, 3, 3), (512, 7, 7), (64, 56, 56)),
    *((224, 224, 3), (12, 128, 64)),
)


def any_shape(choose: random.Random, size: int) -> tuple[int, ...]:
    while True:
        inner = choose.choice(MODEL_SHAPES)
        if choose.random() < 0.4:
            inner = tuple(round(2 ** choose.uniform(1, 13 / rank)) for rank in choose.choice([[1], [2, 2]]))
        if math.prod(inner) <= size:
            return (size // math.prod(inner), *inner)


def any_blocks(choose: random.Random, rank: int) -> tuple[int, ...]:
    axis = choose.choice([0, 1, rank - 1, rank - 1])
    length = choose.choice([16, 32, 32, 64, 128, choose.randint(2, 200)])
    return choose.choice(
        [
            (0,) * rank,
            tuple(int(i == axis) for i in range(rank)),
            tuple(int(i == axis) for i in range(rank)),
            tuple(length if i == axis else 1 for i in range(rank)),
            tuple(length if i == axis else 1 for i in range(rank)),
            (*(1,) * (rank - 2), length, length),
        ]
    )


def any_work(choose: random.Random) -> Work:
    shape = any_shape(choose, choose.choice(SIZES))
    work = Work(
        shape,
        any_blocks(choose, len(shape)),
        direction=choose.choice([QUANTIZE, QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE]),
        real=choose.choice(["f32", "f32", "f16", "bf16"]),
        storage=choose.choice(["i8", "u8", "i4", "u4", "i2", "i16", "f8E4M3FN", "f8E5M2"]),
        profile=choose.choice(["onnx", "torch", "tflite"]),
        scale_dtype=choose.choice(["f32", "f32", "f16", "bf16"]),
    )
    block = math.prod(min(block or size, size) for size, block in zip(shape, work.blocks, strict=True))
    if work.direction == DEQUANTIZE or block < 16 or choose.random() < 0.5:
        return work
    searches = math.prod(shape) <= 1 << 22 and choose.random() < 0.25
    return replace(work, scheme=choose.choice(["symmetric", "asymmetric"]), mse=searches)


def nearest_row(work: Work) -> tuple[str, Work]:
    count = max(math.prod(work.shape) * np.dtype(REALS[work.real]).itemsize // 4 // 64, 1) * 64
    if work.mse:
        name, row = "K9", SEARCH
    elif work.scheme:
        name, row = "K7", replace(GROUPS, scheme=work.scheme)
    elif work.direction != QUANTIZE:
        name, row = "K5" if work.direction == DEQUANTIZE else "K6", Work(direction=work.direction)
    elif work.storage.startswith("f"):
        name, row = "K8", Work(storage="f8E4M3FN")
    else:
        name, row = ("K4", Work(blocks=(1, 32))) if any(work.blocks) else ("K1", Work())
    return name, replace(row, shape=(count // 64, 64))


def bytes_a_second(jobs: list[Job]) -> list[float]:
    times = max((1 << 18) // (jobs[0].count + 1024), 1)
    best = [math.inf] * len(jobs)
    for _ in range(3):
        for index, run in enumerate(partial(job, times) for job in jobs):
            run()
            start = time.thread_time()
            run()
            best[index] = min(best[index], time.thread_time() - start)
    return [job.bytes_moved() * times / seconds for job, seconds in zip(jobs, best, strict=True)]


def describe(work: Work) -> str:
    words = [("quantize", "dequantize", "fake-quantize")[work.direction], work.real, str(list(work.shape))]
    words += ["in", str(list(work.blocks)), work.storage, work.profile, f"{work.scale_dtype} scales"]
    return " ".join([*words, work.scheme, "mse" * work.mse]).strip()


def sweep(shim: ctypes.CDLL, jobs: int, seed: int) -> None:
    choose = random.Random(seed)
    results = []
    for work in (any_work(choose) for _ in range(jobs)):
        name, row = nearest_row(work)
        ours, limit = bytes_a_second([Job(shim, work), Job(shim, row)])
        results.append((limit / ours, describe(work), ours / 1e9, name, limit / 1e9))
    results.sort(reverse=True)
    cliffs = sum(slower > CLIFF for slower, *_ in results)
    print(f"{cliffs} of {jobs} jobs are over {CLIFF}x slower than their nearest row.", end=" ")
    print(f"The median is {results[jobs // 2][0]:.2f}x. The worst:\n")
    print_head("work", "GB/s", "nearest row", "its GB/s", "slower by")
    for slower, text, ours, name, limit in results[:SHOWN]:
        print_row(text, f"{ours:.1f}", name, f"{limit:.1f}", f"{slower:.2f}x")
