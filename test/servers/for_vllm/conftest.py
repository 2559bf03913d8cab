import functools
import os

import pytest

os.environ |= {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    # Bound, this process and every compiler that it starts would share one core.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # vLLM loads its plug-ins once, and ours hooks in only if it may serve then.
    "KERNELGEN_SERVE": "emulate=gfx942",
}


@pytest.fixture(scope="session", autouse=True)
def many_engines_in_a_process(installed):
    """vLLM searches every module at each start, and trips over Numba's once loaded."""
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    once = functools.cache(current_platform.register_triton_kernel_overrides)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(current_platform, "register_triton_kernel_overrides", once)
        yield
