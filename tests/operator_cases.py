"""Runs the operator test cases of the `onnx` package through the tool, and compares with their expected outputs.

Usage: python tests/operator_cases.py NCHWC_OPT [NAME_PART ...]

Each case is tried as it is, with all inputs but the first made constant, and with all made constant, each with and
without the cost model. The judge is ONNX Runtime if it gets the original right, and else ONNX's reference,
which has no blocked operators and so gets `--target onnx`.
"""

import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.reference import ReferenceEvaluator

import onnx
from onnx import numpy_helper

FLAGS = [[], ["--cost-model", "off"]]


def run_runtime(model: onnx.ModelProto, feeds: dict) -> list:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_reference(model: onnx.ModelProto, feeds: dict) -> list:
    return ReferenceEvaluator(model).run(None, feeds)


def as_array(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def check_equal(actual: object, expected: object, case: TestCase) -> None:
    expected = as_array(expected)
    if expected is None:
        assert actual is None
    elif isinstance(expected, (list, tuple)):
        for got, wanted in zip(actual, expected, strict=True):
            check_equal(got, wanted, case)
    elif expected.dtype.kind in "OSUiub":
        np.testing.assert_array_equal(np.asarray(actual).astype(expected.dtype), expected, strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual.dtype, actual.shape)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), case.rtol, max(case.atol, 1e-6))


def fault(run: Callable, model: onnx.ModelProto, feeds: dict, case: TestCase) -> str | None:
    """What is wrong with the outputs of `model`, if anything."""
    try:
        check_equal(run(model, feeds), case.data_sets[0][1], case)
    except Exception as error:
        return repr(error)[:400]
    return None


def variants(case: TestCase) -> Iterator[tuple[int, onnx.ModelProto, dict]]:
    """The case's model and inputs, with more and more of the inputs made constant."""
    names = [value.name for value in case.model.graph.input]
    inputs = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=False))
    for kept in sorted({len(names), min(1, len(names)), 0}, reverse=True):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        constants = [name for name in names[kept:] if isinstance(inputs.get(name), np.ndarray)]
        model.graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in constants)
        del model.graph.input[:]
        model.graph.input.extend(value for value in case.model.graph.input if value.name not in constants)
        model.ir_version = max(model.ir_version, 4) if constants else model.ir_version
        yield kept, model, {name: value for name, value in inputs.items() if name not in constants}


def outcomes(tool: str, folder: Path, case: TestCase) -> Iterator[str]:
    for kept, model, feeds in variants(case):
        onnx.save(model, folder / "in.onnx")
        judge = next((run for run in (run_runtime, run_reference) if not fault(run, model, feeds, case)), None)
        target = "onnx" if judge is run_reference else "native"
        verdicts = {}
        for flags in FLAGS:
            command = [tool, folder / "in.onnx", "-o", "-", "-q", "--target", target, *flags]
            result = subprocess.run(command, capture_output=True, check=False)
            if b"is older than 7" in result.stderr:
                yield "refused for its old opset"
                continue
            if judge and result.stdout not in verdicts:
                verdicts[result.stdout] = fault(judge, onnx.ModelProto.FromString(result.stdout), feeds, case)
            problem = f"exit {result.returncode}, {result.stderr}" if result.returncode else verdicts.get(result.stdout)
            if problem:
                print(f"{case.name}, {kept} inputs kept, {flags}: {problem}", flush=True)
            yield "wrong" if problem else f"right by {judge.__name__}" if judge else "written, but has no judge"


def main() -> int:
    tool, *parts = sys.argv[1:]
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    cases = [case for case in collect_testcases(None) if not parts or any(part in case.name for part in parts)]
    with tempfile.TemporaryDirectory() as folder:
        counts = Counter(outcome for case in cases for outcome in outcomes(tool, Path(folder), case))
    print(f"onnx {onnx.__version__}, {len(cases)} cases, {counts.total()} rewrites: {dict(counts)}")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
