"""Time `nchwc-opt pack` beside NumPy's load, pad, transpose, copy and save, each as a whole process.

The two run in turn, each writes a new file, and their results must be equal. Prints a Markdown table of medians.

Needs: pip install numpy
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# The conversion to float16 is part of the one copy, which is NumPy's fastest way.
NUMPY_PROGRAM = """
import sys
import numpy as np
x = np.load(sys.argv[1])
def cut(x, *blocks):
    x = np.pad(x, [(0, -size % block) for size, block in zip(x.shape, blocks)])
    return x.reshape([part for size, block in zip(x.shape, blocks) for part in (size // block, block)])
np.save(sys.argv[2], np.ascontiguousarray(cut(x, *{blocks}).transpose({axes}), dtype="{dtype}"))
"""


@dataclass(frozen=True)
class Case:
    layout: str
    order: str
    # The shape but for its first axis, which grows to the size asked for.
    rest: tuple[int, int, int]
    # NumPy cuts axis k into the axes 2k and 2k + 1, the second of blocks[k], and then puts them in the order `axes`.
    blocks: tuple[int, int, int, int]
    axes: tuple[int, ...]


CASES = [
    Case("phwc4", "bhwc", (127, 129, 30), (1, 1, 1, 4), (0, 1, 6, 2, 3, 4, 5, 7)),
    Case("phwc4", "nchw", (30, 127, 129), (1, 4, 1, 1), (0, 1, 2, 4, 5, 6, 7, 3)),
    Case("phwo4i4", "ohwi", (3, 3, 2731), (4, 1, 1, 4), (0, 2, 3, 4, 5, 6, 1, 7)),
    Case("phwo4i4", "oihw", (2731, 3, 3), (4, 4, 1, 1), (0, 4, 5, 6, 7, 2, 1, 3)),
    Case("OIhw16i16o", "oihw", (2731, 3, 3), (16, 16, 1, 1), (0, 2, 4, 5, 6, 7, 3, 1)),
]


def seconds(command: list[str], output: Path) -> float:
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def compare(tool: str, case: Case, bits: int, source: Path, rounds: int) -> tuple[float, float]:
    """The median seconds of the tool and of NumPy."""
    ours, theirs = source.with_name("ours.npy"), source.with_name("theirs.npy")
    options = ["--from", case.order, "--layout", case.layout, "--dtype", f"f{bits}", "-q"]
    program = NUMPY_PROGRAM.format(blocks=case.blocks, axes=case.axes, dtype=f"float{bits}")
    our_times, their_times = [], []
    for _ in range(rounds):
        our_times.append(seconds([tool, "pack", str(source), *options, "-o", str(ours)], ours))
        their_times.append(seconds([sys.executable, "-c", program, str(source), str(theirs)], theirs))
    if np.load(ours).tobytes() != np.load(theirs).tobytes():
        sys.exit(f"{case.layout} from {case.order} in float{bits} differs from NumPy's")
    return statistics.median(our_times), statistics.median(their_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tool", default="target/release/nchwc-opt")
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print("| Layout | From | Type | nchwc-opt | NumPy | Speed-up |\n|---|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source.npy")
        for case in CASES:
            shape = (max(1, round(args.megabytes * 2**18 / np.prod(case.rest))), *case.rest)
            np.save(source, np.random.default_rng(0).standard_normal(shape, np.float32))
            for bits in (32, 16):
                ours, theirs = compare(args.tool, case, bits, source, args.rounds)
                times = f"{ours * 1000:.0f} ms | {theirs * 1000:.0f} ms | {theirs / ours:.1f}x"
                print(f"| `{case.layout}` | `{case.order}` {list(shape)} | f{bits} | {times} |", flush=True)


if __name__ == "__main__":
    main()
