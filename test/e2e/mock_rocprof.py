"""Stands in for the rocprof that it is named as.

It runs the application on the mock HIP, and writes that version's files from the
mock's trace. A launch takes 100 ns, or 900 while counters are collected.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

version = Path(sys.argv[0]).name
parser = argparse.ArgumentParser()
parser.add_argument("-i", type=Path)
parser.add_argument("-o", required=True)
if version != "rocprof":
    parser.add_argument("-d", type=Path, required=True)
    parser.add_argument("--kernel-trace", action="store_true", required=True)
if version != "rocprofv2":
    parser.add_argument("--stats", action="store_true")
if version == "rocprofv3":
    parser.add_argument("--output-format", choices=["csv"], required=True)
parser.add_argument("application", nargs=argparse.REMAINDER)
options = parser.parse_args()
counters = options.i.read_text().split()[1:] if options.i else []
if "Unknown" in counters:
    sys.exit("no such counter")
if os.environ.get("MOCK_ROCPROF_IDLE"):
    sys.exit(0)

# The real scripts pass their arguments through a shell, too.
line = " ".join(word for word in options.application if word != "--")
environment = os.environ | {"KERNELGEN_MOCK_TRACE": "trace"}
subprocess.run(["/bin/sh", "-c", line], env=environment, check=True)
names = [
    "__amd_rocclr_fillBufferAligned" if line.startswith("flush") else line
    for line in Path("trace").read_text().splitlines()
    if line != "event"
]
end = 900 if counters else 100


def write(path, header, rows):
    path.parent.mkdir(exist_ok=True)
    lines = (",".join(map(str, row)) for row in (header, *rows))
    path.write_text("\n".join(lines) + "\n")


values = [2.5] * len(counters)
if version == "rocprof":
    header = ["KernelName", *counters, "BeginNs", "EndNs"]
    write(Path(options.o), header, ([f"{n}.kd", *values, 0, end] for n in names))
    sys.exit(0)
folder = options.d / "pmc_1" if counters else options.d
header = ["Kernel_Name", "Start_Timestamp", "End_Timestamp"]
if version == "rocprofv2":
    rows = ([f"{name} (.kd)", 0, end, *values] for name in names)
    write(folder / f"results_{options.o}.csv", header + counters, rows)
    sys.exit(0)
rows = ([name, 0, end, 1] for name in names)
write(folder / f"{options.o}_kernel_trace.csv", [*header, "Agent_Id"], rows)
if counters:
    header = ["Dispatch_Id", "Kernel_Name", "Counter_Name", "Counter_Value"]
    rows = ([i, name, c, 2.5] for i, name in enumerate(names) for c in counters)
    write(folder / f"{options.o}_counter_collection.csv", header, rows)
