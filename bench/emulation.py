"""Runs `kernel-gen emulate` on NumPy arrays."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(ROOT / "build/bin/kernel-gen"))

Array = NDArray[Any]
Arguments = list[str | int | float | None]


@dataclass(frozen=True)
class Launch:
    """A string in `arguments` names a tensor; None is a null pointer."""

    grid: tuple[int, ...]
    threads: int
    tensors: dict[str, Array]
    arguments: Arguments
    lds_bytes: int = 0
    allows_races: bool = False


@dataclass(frozen=True)
class Outcome:
    tensors: dict[str, Array]
    counts: dict[str, Any]
    warnings: list[str]
    cpu_seconds: float
    system_seconds: float
    peak_bytes: int


def spell(argument: str | int | float | None) -> str:
    if isinstance(argument, int):
        return f"i32:{argument}"
    if isinstance(argument, float):
        return f"f32:{argument}"
    return f"ptr:{argument or 'null'}"


def emulate(code_object: Path, launch: Launch) -> Outcome:
    """Runs the file's first kernel. A fault raises RuntimeError."""
    listing = subprocess.run(
        [KERNEL_GEN, "inspect", code_object, "--json"], capture_output=True, check=True
    )
    kernel = json.loads(listing.stdout)["kernels"][0]["name"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_file(launch.tensors, folder / "in")
        # A child of this process would start with its peak memory; time's does not.
        command = [
            *("time", "--format=%U %S %M", f"--output={folder / 'usage'}"),
            *(KERNEL_GEN, "emulate", str(code_object), "--json", f"--kernel={kernel}"),
            f"--grid={','.join(map(str, launch.grid))}",
            *(f"--block={launch.threads}", f"--lds={launch.lds_bytes}"),
            *(f"--arg={spell(argument)}" for argument in launch.arguments),
            *(f"--inputs={folder / 'in'}", f"--outputs={folder / 'out'}"),
            *(["--allow-races"] if launch.allows_races else []),
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(result.stderr.splitlines()[-1])
        user, system, kibibytes = (folder / "usage").read_text().split()
        return Outcome(
            load_file(folder / "out"),
            json.loads(result.stdout),
            result.stderr.splitlines(),
            float(user) + float(system),
            float(system),
            int(kibibytes) << 10,
        )


def normal(seed: int, shape: tuple[int, ...], dtype: type) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)
