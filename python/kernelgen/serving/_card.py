"""The device that a rank serves on, and the kernels that passed their check there."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

import torch

import kernelgen
import kernelgen.torch as kg
from kernelgen import Bundle, Program, _cache, _command
from kernelgen._bundle import NUMPY_TYPES
from kernelgen.serving._folders import Folders
from kernelgen.serving._settings import VARIABLE, Settings, settings
from kernelgen.serving._verdicts import Checker
from kernelgen.torch._launch import launcher

_TYPE_NAMES = {getattr(torch, name): ours for ours, name in NUMPY_TYPES.items()}
_SECONDS_ON_A_GPU, _SECONDS_IN_THE_EMULATOR = 300, 3600


class Left(Exception):
    """Why a layer stays with the server's own kernel."""


def type_name(dtype: torch.dtype) -> str:
    if dtype not in _TYPE_NAMES:
        raise Left(f"no kernel takes {dtype}")
    return _TYPE_NAMES[dtype]


class Kernel:
    """A bundle that is loaded on a card. An operator takes `path` as its `bundle`."""

    def __init__(self, bundle: Bundle, program: Program, device: torch.device) -> None:
        self.bundle, self.path = bundle, str(bundle.path)
        # It writes to the caller's outputs, which no operator does.
        self.launch = launcher(program, device)


class Card:
    """A GPU, or the emulator. `card` gives the one that a device stands for."""

    def __init__(self, device: torch.device, chosen: Settings) -> None:
        self.device, self.settings = device, chosen
        if device.type == "cpu":
            assert chosen.emulated
            self.name, self.arch, self._api = "the emulator", chosen.emulated, "emu"
            kind: list[object] = [self.arch, _cache.program_digest(_command.PROGRAM)]
            flags, seconds = [f"--arch={self.arch}"], _SECONDS_IN_THE_EMULATOR
            environment = dict(os.environ)
        else:
            gpu = torch.cuda.get_device_properties(device)
            self.name, self._api = gpu.name, "hip" if torch.version.hip else "cuda"
            target = _target_id(gpu)
            self.arch = target.partition(":")[0]
            kind = [gpu.name, target, gpu.multi_processor_count, *_driver()]
            flags, seconds = [], _SECONDS_ON_A_GPU
            environment = _environment_of(device.index)
        flags.append(f"--device={self._api}")
        self._checker = Checker(kind, flags, environment, seconds)
        self._known: dict[str, Kernel | str] = {}

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})"

    def require(self, part: str) -> None:
        if part not in self.settings.parts:
            raise Left(f"{VARIABLE} turns it off")

    def kernel(self, kind: str, **options: Any) -> Kernel:
        """Finds or builds it, checks it and loads it, or raises `Left`.

        The options are those of `kernelgen.compile`, but that types are PyTorch's.
        """
        given = {
            name: type_name(value) if isinstance(value, torch.dtype) else value
            for name, value in options.items()
            if value is not None
        }
        key = json.dumps([kind, given], sort_keys=True)
        if key not in self._known:
            self._known[key] = self._obtain(kind, given)
        if isinstance(found := self._known[key], str):
            raise Left(found)
        return found

    def lacks_kernels(self) -> bool:
        """Whether any was refused or failed, which may be so for one rank alone."""
        return any(isinstance(found, str) for found in self._known.values())

    def fingerprint(self) -> str:
        """Of the kernels so far, for a server that caches graphs with their paths."""
        paths = [k.path for k in self._known.values() if isinstance(k, Kernel)]
        return _cache.digest([sorted(self.settings.parts), sorted(paths)])

    @functools.cached_property
    def _folders(self) -> Folders:
        return Folders(self.arch)

    def _obtain(self, kind: str, options: dict[str, Any]) -> Kernel | str:
        folders = self._folders
        try:
            bundle = folders.find(kind, options)
            bundle = bundle or kernelgen.compile(kind, arch=self.arch, **options)
            if self.settings.checks and (failure := self._checker.failure(bundle)):
                return f"{kind}: {failure}"
            if self._api == "emu":
                program = bundle.load("emu", arch=self.arch)
            else:
                program = bundle.load(self._api, self.device.index)  # type: ignore[arg-type]
        except (kernelgen.Error, ValueError, OSError) as error:
            return f"{kind}: {error}"
        return Kernel(bundle, program, self.device)


def card(device: torch.device | str) -> Card | None:
    """None where the plug-ins are to change nothing."""
    device, chosen = torch.device(device), settings()
    if not chosen.may_serve():
        return None
    if device.type == "cpu" and chosen.emulated:
        kg.emulate(chosen.emulated)
        return _card(torch.device("cpu"), chosen)
    if device.type != "cuda" or chosen.emulated:
        return None
    index = torch.cuda.current_device() if device.index is None else device.index
    found = _card(torch.device("cuda", index), chosen)
    return found if chosen.is_asked or _has_target(found.arch) else None


_card = functools.cache(Card)


@functools.cache
def _has_target(arch: str) -> bool:
    """Without a compiler there is no list, and the bundles at hand decide."""
    if not _command.has_compiler():
        return True
    targets = json.loads(_command.run(["targets", "--json"]))["targets"]
    return arch in (target["name"] for target in targets)


def _target_id(gpu: Any) -> str:
    if torch.version.hip:
        return str(gpu.gcnArchName)
    return f"sm_{gpu.major}{gpu.minor}{'a' * (gpu.major >= 9)}"


def _driver() -> list[str]:
    """A driver that is part of Linux has no version but that of Linux."""
    module = Path("/sys/module", "amdgpu" if torch.version.hip else "nvidia", "version")
    version = module.read_text().strip() if module.exists() else os.uname().release
    return [version, torch.version.hip or torch.version.cuda]


def _environment_of(index: int) -> dict[str, str]:
    """For a process whose first GPU is that one, with the HIP that PyTorch brought."""
    environment = dict(os.environ)
    variable = "HIP_VISIBLE_DEVICES" if torch.version.hip else "CUDA_VISIBLE_DEVICES"
    # HIP reads CUDA's variable too, if its own is not set.
    inherited = environment.pop("CUDA_VISIBLE_DEVICES", None)
    visible = environment.get(variable) or inherited
    environment[variable] = visible.split(",")[index] if visible else str(index)
    mapped = Path("/proc/self/maps").read_text(errors="replace")
    if library := re.search(r"/\S*/libamdhip64\.so\S*", mapped):
        environment["LD_PRELOAD"] = f"{library[0]}:{environment.get('LD_PRELOAD', '')}"
    return environment
