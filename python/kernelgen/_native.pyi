from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, final

version: str

def operations() -> str:
    """The declarations, as JSON."""

def complete(operation: str, given: Mapping[str, Any], /) -> dict[str, Any]:
    """Checks a problem, and gives each parameter that applies to it a value."""

def settings_of(problem: str, /) -> dict[str, Any]:
    """The same, from a manifest's problem."""

class Error(RuntimeError):
    """A device or kernel-gen itself failed, or a kernel faulted in the emulator."""

@final
class Packed:
    """A packed weight, to pass in place of the plain one. It holds its memory."""

@final
class BoundLaunch:
    """A launch that has been checked and planned, for `CallCache` to repeat."""

@final
class CallCache:
    """An operator's calls, by all of their arguments but the arrays' addresses.

    Arguments must be exactly of `array_types` or `dtype`, or be None, bool, int, float
    or str. It forgets every call when it has `capacity` and is given another.
    """

    def __init__(
        self,
        array_types: Sequence[type],
        dtype: type,
        note_update: Callable[[tuple[Any]], object],
        capacity: int,
    ) -> None: ...
    def remember(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        launch: BoundLaunch,
        plain: Mapping[str, int],
        packed: Mapping[str, int],
        results: Sequence[tuple[str | None, Callable[[], Any]]],
        updated: Sequence[int],
        /,
    ) -> None:
        """Numbers are places among the arguments, and names are the launch's.

        A packed argument has its `Packed` first in its `kernelgen_packed`. Each result
        comes with what allocates it. `note_update` is told of each updated argument.
        """

    def replay(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        """None, a result or a tuple of them; NotImplemented if nothing was launched."""

    def clear(self) -> None: ...
    def __len__(self) -> int: ...

@final
class Program:
    """A bundle's kernels on one device. Threads may share it.

    Tensors are DLPack arrays on that device, by their names in the manifest. They
    are never copied or converted. None stands for an absent one.
    """

    @property
    def arch(self) -> str:
        """The target that was loaded."""

    @property
    def needs_workspace(self) -> bool:
        """False if `workspace_size` is 0 for every call."""

    def workspace_size(self, tensors: dict[str, Any]) -> int:
        """The bytes for this call and all smaller ones; 0 in the emulator.

        Outputs may be left out.
        """

    def launch(
        self, tensors: dict[str, Any], workspace: Any = None, stream: int = 0
    ) -> None:
        """Checks the call and queues its kernels; the emulator runs them at once.

        The workspace is any contiguous array that is aligned to 256 bytes.
        `stream` is a hipStream_t or a cudaStream_t.
        """

    def _launch_and_bind(
        self,
        tensors: dict[str, Any],
        allocate: Callable[[int], Any],
        stream: Callable[[], int],
        /,
    ) -> BoundLaunch:
        """Launches now and later ask these for a workspace and a stream."""

    def packed_size(self, name: str) -> int:
        """The bytes of that tensor when packed, or 0 if this target does not."""

    def pack(self, name: str, plain: Any, memory: Any, stream: int = 0) -> Packed:
        """Queues a kernel that packs `plain` into `memory`, a contiguous array."""

@final
class Bundle:
    @staticmethod
    def open(path: str | PathLike[str]) -> Bundle: ...
    def manifest(self) -> str: ...
    def output_shapes(
        self, shapes: Mapping[str, Sequence[int]], arch: str
    ) -> dict[str, list[int]]: ...
    def load_on_gpu(self, device: str, index: int, arch: str) -> Program: ...
    def load_idle(self, arch: str, units: int) -> Program:
        """It takes host arrays and does all but launch, for timing the host."""

    def load_on_emulator(self, arch: str, factory: object) -> Program: ...
