"""Time the tool, as a whole process, on very long graphs and on a very large model.

Needs: pip install onnx. The large model takes three times its size in temporary disk space.
"""

from __future__ import annotations

import argparse
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

CHANNELS = 16
# The best counts. A virtual machine is slow to hand out memory that it has not used lately.
ROUNDS = 4
HEAP_LIMIT = 512 << 20
Graph = tuple[list[NodeProto], list[TensorProto], list[str]]


def layer(index: int, source: str, nodes: list[NodeProto], weights: list[TensorProto]) -> str:
    """Appends two nodes."""
    values = np.random.default_rng(index).standard_normal((CHANNELS, CHANNELS, 1, 1), np.float32)
    weights.append(numpy_helper.from_array(values, f"w{index}"))
    nodes.append(helper.make_node("Conv", [source, f"w{index}"], [f"c{index}"]))
    nodes.append(helper.make_node("Relu", [f"c{index}"], [f"r{index}"]))
    return f"r{index}"


def chain(count: int) -> Graph:
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []
    last = "x"
    for index in range(count // 2):
        last = layer(index, last, nodes, weights)
    return nodes, weights, [last]


def fan_out(count: int) -> Graph:
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []
    ends = [layer(index, "x", nodes, weights) for index in range(count // 2)]
    return [*nodes, helper.make_node("Sum", ends, ["y"])], weights, ["y"]


def save(graph: Graph, channels: int, path: Path) -> None:
    nodes, weights, outputs = graph
    x, *ys = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 8, 8]) for name in ["x", *outputs])
    body = helper.make_graph(nodes, path.stem, [x], ys, weights)
    onnx.save(helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def seconds(command: Sequence[object], prepare: Callable[[], None] | None = None) -> float:
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, preexec_fn=prepare)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start


def long_graphs(tool: str, folder: Path) -> None:
    print("| Graph | Nodes | Rewrite | `--explain` | `dump` | `diff` |\n|---|--:|--:|--:|--:|--:|")
    model, output = folder / "long.onnx", folder / "out.onnx"
    for build in (chain, fan_out):
        for count in (10_000, 100_000):
            save(build(count), CHANNELS, model)
            commands = [[model, "-o", output], [model, "--explain"], ["dump", model], ["diff", model, output]]
            best = (min(seconds([tool, *command]) for _ in range(ROUNDS)) for command in commands)
            times = " | ".join(f"{elapsed:.2f} s" for elapsed in best)
            print(f"| {build.__name__} | {count:,} | {times} |", flush=True)


def large_model(tool: str, folder: Path, gigabytes: float) -> None:
    width, nodes, weights = 4096, [], []
    block = np.random.default_rng(0).standard_normal(width * width, np.float32).tobytes()
    names = ["x", *(f"r{index}" for index in range(round(gigabytes * 1e9 / len(block))))]
    with open(folder / "large.data", "wb") as data:
        for source, name in pairwise(names):
            weight = TensorProto(name=f"w{name}", data_type=TensorProto.FLOAT, dims=[width, width, 1, 1])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "large.data"), ("offset", data.tell()), ("length", data.write(block))):
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            nodes += [helper.make_node("Conv", [source, weight.name], [f"c{name}"])]
            nodes += [helper.make_node("Relu", [f"c{name}"], [name])]
    save((nodes, weights, names[-1:]), width, folder / "large.onnx")

    def limit_heap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT, HEAP_LIMIT))

    def timed(command: Sequence[object]) -> float:
        subprocess.run("sync")
        (folder / "out").mkdir()
        elapsed = seconds(command, limit_heap)
        shutil.rmtree(folder / "out")
        return elapsed

    copy = ["cp", "--reflink=never", folder / "large.data", folder / "out"]
    rewrite = [tool, folder / "large.onnx", "--out-dir", folder / "out"]
    copying, rewriting = map(min, zip(*((timed(copy), timed(rewrite)) for _ in range(ROUNDS)), strict=True))
    print(f"\n{gigabytes:g} GB with the heap capped at 512 MiB: rewrite {rewriting:.1f} s, cp {copying:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="target/release/nchwc-opt")
    parser.add_argument("--gigabytes", type=float, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        long_graphs(args.tool, Path(folder))
        large_model(args.tool, Path(folder), args.gigabytes)


if __name__ == "__main__":
    main()
