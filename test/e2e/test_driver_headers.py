"""Our declarations of HIP and CUDA, against the vendors' headers that Triton ships."""

import re
import subprocess
from pathlib import Path

import pytest
import triton
from conftest import ROOT

BACKENDS = Path(triton.__file__).parent / "backends"

# Two functions are alike if each parameter travels in the same way.
PRELUDE = """
#include <cstddef>
#include <type_traits>
template <class A, class B> constexpr bool sameWay = sizeof(A) == sizeof(B) &&
    std::is_pointer_v<A> == std::is_pointer_v<B>;
template <class... A, class R, class... B>
constexpr bool alike(kernelgen::DriverFunction<A...> *, R (*)(B...)) {
  return sizeof(R) == sizeof(int) && (sameWay<A, B> && ...);
}
#define AT(ours, member, theirs, field) \\
  (offsetof(ours, member) == offsetof(theirs, field))
#define SIZE(ours, theirs) \\
  (sizeof(ours) == sizeof(theirs) && alignof(ours) >= alignof(theirs))
#define IS(ours, theirs) (long(ours) == long(theirs))
"""

HIP = [
    "SIZE(DeviceProperties, hipDeviceProp_t)",
    "AT(DeviceProperties, name, hipDeviceProp_t, name)",
    "AT(DeviceProperties, multiprocessorCount, hipDeviceProp_t, multiProcessorCount)",
    "AT(DeviceProperties, targetId, hipDeviceProp_t, gcnArchName)",
    "AT(DeviceProperties, l2Bytes, hipDeviceProp_t, l2CacheSize)",
    "IS(Driver::CaptureThreadLocal, hipStreamCaptureModeThreadLocal)",
    "IS(BufferPointer, HIP_LAUNCH_PARAM_BUFFER_POINTER)",
    "IS(BufferSize, HIP_LAUNCH_PARAM_BUFFER_SIZE)",
    "IS(End, HIP_LAUNCH_PARAM_END)",
]

CUDA = [
    "SIZE(EncodedMap, CUtensorMap)",
    "SIZE(LaunchAttribute, CUlaunchAttribute)",
    "AT(LaunchAttribute, value, CUlaunchAttribute, value)",
    "SIZE(LaunchConfig, CUlaunchConfig)",
    "AT(LaunchConfig, block, CUlaunchConfig, blockDimX)",
    "AT(LaunchConfig, sharedBytes, CUlaunchConfig, sharedMemBytes)",
    "AT(LaunchConfig, stream, CUlaunchConfig, hStream)",
    "AT(LaunchConfig, attributes, CUlaunchConfig, attrs)",
    "AT(LaunchConfig, attributeCount, CUlaunchConfig, numAttrs)",
    "IS(MultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)",
    "IS(MemoryKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)",
    "IS(MemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)",
    "IS(L2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)",
    "IS(Driver::CaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)",
    "IS(CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)",
    "IS(CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)",
    "IS(MaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)",
    "IS(ErrorLog, CU_JIT_ERROR_LOG_BUFFER)",
    "IS(ErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)",
    "IS(ProgrammaticStreamSerialization,"
    " CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)",
    *(f"IS(UInt{n}, CU_TENSOR_MAP_DATA_TYPE_UINT{n})" for n in (8, 16, 32, 64)),
    *(f"IS(Swizzle{n}, CU_TENSOR_MAP_SWIZZLE_{n}B)" for n in (32, 64, 128)),
    "IS(NoSwizzle, CU_TENSOR_MAP_SWIZZLE_NONE)",
    "IS(NoInterleave, CU_TENSOR_MAP_INTERLEAVE_NONE)",
    "IS(Promote128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B)",
    "IS(FillZeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)",
]


@pytest.mark.parametrize(
    ("api", "vendor", "header", "facts"),
    [("Hip", "amd", "hip/hip_runtime_api.h", HIP), ("Cuda", "nvidia", "cuda.h", CUDA)],
)
def test_our_declarations_match(tmp_path, api, vendor, header, facts):
    ours = ROOT / f"lib/Runtime/Gpu/{api}Driver.h"
    functions = re.findall(r'(\w+)\{\s*\*this,\s*"(\w+)"\}', ours.read_text())
    assert len(functions) == ours.read_text().count("  Call<")
    checks = facts + [
        f"alike((decltype(Driver::{member}) *)nullptr, {symbol})"
        for member, symbol in functions
    ]
    lines = "".join(f'  if (!({check})) puts("{check}");\n' for check in checks)
    source = (
        f'#include "{ours}"\n#include <{header}>\n{PRELUDE}\n'
        f"using namespace kernelgen::{api.lower()};\nint main() {{\n{lines}}}\n"
    )
    includes = [f"-I{ROOT / 'include'}", f"-I{BACKENDS / vendor / 'include'}"]
    flags = ["-std=c++20", "-O1", "-xc++", "-"]
    flags += ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    program = tmp_path / "check"
    command = ["clang++-22", *includes, *flags, "-o", program]
    subprocess.run(command, input=source, text=True, check=True)
    assert subprocess.check_output([program], text=True) == ""
