"""Run by ctest, or as: /usr/lib/llvm-22/bin/lit -v test/lit[/FILE]"""

import os
from pathlib import Path

import lit.formats

here = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", here.parents[1] / "build"))
llvm_tools = lit_config.params.get("llvm_tools", "/usr/lib/llvm-22/bin")

config.name = "kernel-gen"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(here)
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), llvm_tools, os.environ["PATH"]]
)
config.substitutions.append(
    ("%diagnose", "kernel-opt %s --split-input-file --verify-diagnostics")
)
config.substitutions.insert(0, ("%examples", str(here.parents[1] / "examples")))
# Keeps an assembly listing's inner loops, each up to its first branch.
config.substitutions.append(
    (
        "%loops",
        "awk '/Inner Loop Header/ {on = 1} on {print} on && /s_cbranch/ {on = 0}'",
    )
)
