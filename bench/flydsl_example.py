"""Compiles the GEMM among FlyDSL's examples for one target, without a GPU.

Takes a checkout of ROCm/FlyDSL and the target. Prints the CPU seconds of compiling
alone: most of such a process goes on importing PyTorch, which FlyDSL needs.
"""

import os
import runpy
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    checkout, arch = sys.argv[1:]
    os.environ |= {"ARCH": arch, "FLYDSL_GPU_ARCH": arch, "COMPILE_ONLY": "1"}
    os.environ["FLYDSL_RUNTIME_ENABLE_CACHE"] = "0"
    source = Path(checkout, "examples/04-preshuffle_gemm.py").read_text()
    # Leave out its test, which needs a GPU.
    source = source.partition("\nA = torch.")[0].replace("from tests", "# from tests")
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        file.write(source)
        file.flush()
        example = runpy.run_path(file.name)
        torch = example["torch"]
        tensors = [torch.empty(4096, 4096, dtype=torch.float16) for _ in "abc"]
        start = time.process_time()
        example["preshuffle_gemm"](*tensors)
        print(time.process_time() - start)


if __name__ == "__main__":
    main()
