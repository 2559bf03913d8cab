"""vLLM's real ROCm platform, told of a GPU that is not there. Tensors lie on the CPU.

It chooses what it would for that GPU, and none of those kernels can run. So a layer
that gives a result here has run on ours, in the emulator.
"""

import importlib.metadata
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch

# For the plain versions of the kernels, and the tiny models.
for folder in "python/pytorch", "servers/for_vllm":
    sys.path.append(str(Path(__file__).resolve().parents[2] / folder))

ARCH = os.environ.get("KERNELGEN_TEST_ARCH", "gfx942")
os.environ |= {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_DISABLE_SHARED_EXPERTS_STREAM": "1",
    # With this, vLLM imports Triton though that finds no GPU.
    "HIP_VISIBLE_DEVICES": "",
    "KERNELGEN_SERVE": f"emulate={ARCH},unchecked",
}

# The kernels of the CPU build, which may need instructions that this CPU lacks.
sys.modules["vllm._C"] = None
amdsmi = sys.modules["amdsmi"] = mock.MagicMock(AmdSmiException=RuntimeError)
amdsmi.amdsmi_get_processor_handles.return_value = [0]
amdsmi.amdsmi_get_gpu_asic_info.return_value = {
    "target_graphics_version": ARCH,
    "device_id": "0",
    "market_name": "A GPU that is not there",
}
GPU = types.SimpleNamespace(gcnArchName=ARCH, multi_processor_count=304)
torch.cuda.get_device_properties = lambda device=None: GPU

# It tells its CPU build by the version of its package.
version = importlib.metadata.version
with mock.patch(
    "importlib.metadata.version", lambda x: "0" if "vllm" in x else version(x)
):
    import vllm.platforms
    from vllm.platforms.rocm import RocmPlatform

    if (found := vllm.platforms._current_platform) and not found.is_rocm():
        raise RuntimeError("vLLM has found a platform; run this folder on its own")
    vllm.platforms._current_platform = RocmPlatform()
    RocmPlatform.device_type, RocmPlatform.dispatch_key = "cpu", "CPU"
    RocmPlatform.is_pin_memory_available = staticmethod(lambda: False)
    import vllm.triton_utils


@pytest.fixture(scope="session", autouse=True)
def one_rank(installed, tmp_path_factory):
    from vllm import config, distributed, plugins

    plugins.load_general_plugins()
    store = tmp_path_factory.mktemp("ranks") / "store"
    device = config.DeviceConfig("cpu")
    with config.set_current_vllm_config(config.VllmConfig(device_config=device)):
        distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
        distributed.initialize_model_parallel()
    distributed.get_tp_group().device = torch.device("cpu")


@pytest.fixture(autouse=True)
def emulated_and_seeded():
    import kernelgen.torch as kg

    torch.manual_seed(0)
    with kg.emulate(ARCH), torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def eight_bit_weights_beside_16_bit_activations(monkeypatch):
    from formats import FORMATS

    for name in "fp8", "fp8_block", "int8":
        monkeypatch.setitem(FORMATS, f"{name}_a16", (None, FORMATS[name][1]))
