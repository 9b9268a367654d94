"""Fills fuzz/corpus from the fixtures and from any further models, as .onnx files or in the text form.

Usage: python fuzz/seed.py [MODEL ...]
"""

import hashlib
import io
import sys
from pathlib import Path

import numpy as np

HOME = Path(__file__).parent
LAYOUTS = ["phwc4", "phwo4i4", "piohw4", "nchwc8", "OIHW8i8o", "OIhw4i16o4i", "Goihw16g", "aBcd8b", "hwio"]


def add(target: str, data: bytes) -> None:
    folder = HOME / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


for number, path in enumerate([*sorted(HOME.parent.glob("fixtures/*/*.txt")), *map(Path, sys.argv[1:])]):
    model = path.read_bytes()
    add("load" if path.suffix == ".onnx" else "text", model)
    add("pipeline", bytes([number % 32, number % 23]) + model)

for layout in LAYOUTS:
    for dtype, order, axes in [("<f4", "C", ""), ("<f2", "F", "nchw"), (">f8", "C", "hwio")]:
        file = io.BytesIO()
        np.save(file, np.arange(12).reshape(1, 3, 2, 2).astype(dtype, order=order))
        add("pack", f"{layout}\n{axes}\n".encode() + file.getvalue())

for dtype in ["<f4", "<f2", "<i8", "|u1", "|b1", ">f8"]:
    for save in (np.save, np.savez, np.savez_compressed):
        file = io.BytesIO()
        save(file, np.arange(6).reshape(2, 3).astype(dtype))
        add("npz", file.getvalue())
