"""Time rewritten models in ONNX Runtime beside the best that its users get without the tool.

FOLDER comes from models.py. The baseline is the fastest of the original, onnxslim's output and onnxsim's output, all
at ORT_ENABLE_ALL. Prints the table of docs/performance.md.

Needs: pip install onnxruntime onnx onnxslim onnxsim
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
import onnxruntime as ort

Feed = dict[str, np.ndarray]
ROUNDS = 7
TUNED = ["--min-ort", "1.32", "--cores", "1"]


@dataclass
class Row:
    name: str
    baseline_ms: float
    one_thread: float
    two_threads: float
    load_ms: tuple[float, float]
    growth: float
    error: float


def session(path: Path, threads: int, optimize: bool = True) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # An idle session's threads would spin while the other is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def seconds(model: ort.InferenceSession, feed: Feed) -> float:
    """The best of as many runs as fill 30 ms, and at least two."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.03:
        start = time.perf_counter()
        model.run(None, feed)
        times.append(time.perf_counter() - start)
    return min(times)


def error(expected: list[np.ndarray], model: ort.InferenceSession, feed: Feed) -> float:
    pairs = zip(expected, model.run(None, feed), strict=True)
    return max(float(np.abs(want - got).max() / np.abs(want).max()) for want, got in pairs)


def simplified(path: Path) -> list[Path]:
    """What the simplifiers make of a model, where they manage. Kept beside it for later runs."""
    outputs = [path.parent / peer / path.name for peer in ("onnxslim", "onnxsim")]
    for output in outputs:
        if not output.with_suffix(".tried").exists():
            output.parent.mkdir(exist_ok=True)
            subprocess.run([Path(sys.executable).with_name(output.parent.name), path, output], capture_output=True)
            output.with_suffix(".tried").touch()
    return [output for output in outputs if output.exists()]


def speed_up(peers: list[Path], ours: Path, threads: int, feed: Feed) -> tuple[float, float]:
    """The baseline's seconds, and the median ratio over rounds in which the two take turns."""
    best = min((session(peer, threads) for peer in peers), key=lambda peer: seconds(peer, feed))
    mine = session(ours, threads)
    pairs = [(seconds(best, feed), seconds(mine, feed)) for _ in range(ROUNDS)]
    return min(theirs for theirs, _ in pairs), statistics.median(theirs / own for theirs, own in pairs)


def load_ms(path: Path) -> float:
    start = time.perf_counter()
    session(path, 1)
    return 1e3 * (time.perf_counter() - start)


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def measure(tool: str, path: Path, scratch: Path) -> Row:
    feed = dict(np.load(path.with_suffix(".0.npz")))
    expected = session(path, 2, optimize=False).run(None, feed)
    tuned, default = scratch / "tuned.onnx", scratch / "default.onnx"
    for output, flags in ((tuned, TUNED), (default, [])):
        subprocess.run([tool, path, "-o", output, "-q", *flags], check=True)

    def is_right(peer: Path) -> bool:
        try:
            return error(expected, session(peer, 2), feed) < 1e-3
        except Exception:  # A simplifier that breaks the model gives no baseline.
            return False

    peers = [path, *filter(is_right, simplified(path))]
    baseline, one_thread = speed_up(peers, tuned, 1, feed)
    two_threads = speed_up(peers, default, 2, feed)[1]
    loads, worst = (load_ms(path), load_ms(tuned)), error(expected, session(tuned, 2), feed)
    return Row(path.stem, 1e3 * baseline, one_thread, two_threads, loads, size(tuned) / size(path), worst)


def chart(rows: list[Row]) -> str:
    """Bars from 1x, with a colour and a grey that read on light and dark pages."""
    left, per_unit, pitch = 150, 300, 20
    parts = []
    for index, row in enumerate(sorted(rows, key=lambda row: -row.one_thread)):
        top, width = 30 + index * pitch, max(row.one_thread - 1, 0.005) * per_unit
        parts.append(f'<text x="{left - 8}" y="{top + 12}" text-anchor="end">{row.name}</text>')
        parts.append(f'<rect x="{left}" y="{top}" width="{width:.0f}" height="15" fill="#3b82c4"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{top + 12}">{row.one_thread:.2f}x</text>')
    title = f'<text x="{left}" y="16" font-weight="bold">Speed-up over the best peer on one thread, from 1x</text>'
    frame = f'width="660" height="{35 + len(rows) * pitch}" font-family="sans-serif" font-size="12" fill="#767d87"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', title, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tool", default="target/release/nchwc-opt")
    parser.add_argument("--chart", type=Path, help="write the one-thread column as an SVG chart")
    args = parser.parse_args()
    print("| Model | Baseline, ms | 1 thread | 2 threads | Load, ms | Size | Error |\n|---|--:|--:|--:|--:|--:|--:|")
    rows = []
    for path in sorted(args.folder.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            row = measure(args.tool, path, Path(scratch))
        rows.append(row)
        gains = f"{row.one_thread:.2f}x | {row.two_threads:.2f}x"
        price = f"{row.load_ms[0]:.0f} → {row.load_ms[1]:.0f} | {row.growth:.2f}x | {row.error:.0e}"
        print(f"| {row.name} | {row.baseline_ms:.1f} | {gains} | {price} |", flush=True)
    columns = [row.one_thread for row in rows], [row.two_threads for row in rows]
    means = [statistics.geometric_mean(column) for column in columns]
    print(f"| **Geometric mean** | | **{means[0]:.2f}x** | **{means[1]:.2f}x** | | | |")
    if args.chart:
        args.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
