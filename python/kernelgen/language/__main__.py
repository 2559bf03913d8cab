"""Runs a command of kernel-gen, with the references of the kernels in a file."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

from kernelgen import _command
from kernelgen.language._kernel import Kernel, serving


def main() -> int:
    if len(sys.argv) < 3 or not Path(sys.argv[1]).is_file():
        sys.exit("usage: python -m kernelgen.language FILE.py COMMAND [ARGUMENT ...]")
    sys.path.insert(0, str(Path(sys.argv[1]).parent))
    defined = runpy.run_path(sys.argv[1]).values()
    with serving([x for x in defined if isinstance(x, Kernel)]) as environment:
        command = [_command.PROGRAM, *sys.argv[2:]]
        return subprocess.call(command, env=os.environ | environment)  # type: ignore[arg-type]


sys.exit(main())
