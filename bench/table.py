"""What all benchmarks share: taking turns, and printing Markdown."""

import time
from collections.abc import Callable
from statistics import median


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turns(rounds: int, *contestants: Callable[[], float]) -> list[float]:
    """Each one's median, after a round to warm up."""
    results = [[contestant() for contestant in contestants] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def milliseconds(time_taken: float) -> str:
    return f"{time_taken * 1e3:.{2 if time_taken < 0.01 else 1}f} ms"


def print_verdict(row: str, ours: str, theirs: str, ratio: float | None, target: str, met: bool) -> None:
    print_row(row, ours, theirs, "" if ratio is None else f"{ratio:.2f}x", target, "met" if met else "missed")


def print_faster(row: str, ours: float, peer: str, theirs: float, target: float) -> None:
    figures = milliseconds(ours), f"{peer}: {milliseconds(theirs)}"
    print_verdict(row, *figures, theirs / ours, f"{target}x", theirs >= target * ours)


def print_within(row: str, ours: float, peer: str, theirs: float, most: float) -> None:
    figures = milliseconds(ours), f"{peer}: {milliseconds(theirs)}"
    print_verdict(row, *figures, ours / theirs, f"at most {most}x", ours <= most * theirs)
