//===- Manifest.h - The contents of manifest.json ---------------*- C++ -*-===//
//
// A manifest says everything needed to launch a bundle, so the runtime knows no
// kernel by name.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_RUNTIME_MANIFEST_H
#define KERNELGEN_RUNTIME_MANIFEST_H

#include "kernelgen/Support/DataType.h"
#include "kernelgen/Support/Expr.h"

#include <array>
#include <cfloat>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernelgen {

inline constexpr std::string_view bundleFormat = "kernel-gen-bundle";
inline constexpr int64_t bundleFormatVersion = 1;

/// These bound what a call keeps on its stack.
inline constexpr size_t maxTensors = 32;
inline constexpr size_t maxStridedTensors = 8;
inline constexpr size_t maxSizes = 16;
inline constexpr size_t maxScalars = 8;
inline constexpr size_t maxRank = 8;
inline constexpr size_t maxRegions = 32;
inline constexpr size_t maxArguments = 64;
/// In one launch.
inline constexpr size_t maxTensorMaps = 8;
inline constexpr size_t maxLaunches = 16;

/// The greatest alignment that a tensor can ask for or report, in bytes.
inline constexpr int64_t maxAlignment = 16;

/// Every expression but a shape may use this name: the number of compute units
/// or multiprocessors, as the device reports it.
inline constexpr std::string_view unitCountName = "units";

/// On a target that packs weights, this is 1 if the call's are packed, else 0.
inline constexpr std::string_view packedName = "packed";

/// A size that is only known at the call, such as `tokens`. It is at least 0.
struct SizeSpec {
  std::string name;
  int64_t max = 0;
};

enum class TensorRole { Input, Output, InOut };

/// A tensor of the caller's. It is row-major and contiguous unless `strided`.
struct TensorSpec {
  std::string name;
  TensorRole role = TensorRole::Input;
  DataType type = DataType::BF16;
  /// A dimension that is a bare name binds that size.
  std::vector<Expr> shape;
  /// An absent tensor is passed as null; the size `has_<name>` is 0 or 1.
  bool optional = false;
  /// Unless empty, this optional tensor comes exactly when that one does.
  std::string with;
  /// Unless empty, this input comes exactly when that optional tensor does not.
  /// In its absence, a plan's region of the same name stands in, or else null.
  std::string unless;
  /// Every dimension but the last may have a stride from 0 to `maxStride`.
  /// Expressions can then use the names below.
  bool strided = false;
  /// A power of two that must divide the address and, if `strided`, every
  /// stride but the last in bytes.
  int64_t alignment = maxAlignment;
  /// A lower limit than `maxStride` for each dimension; or empty.
  std::vector<int64_t> maxStrides;
  /// Unless empty, this output may be the very tensor that is that input.
  std::string inPlaceOf;

  std::string presenceName() const { return "has_" + name; }
  /// The stride in elements, of any dimension but the last. It is 0 for a
  /// dimension of 1, and throughout an empty or absent tensor.
  std::string strideName(size_t axis) const {
    return name + "_stride" + std::to_string(axis);
  }
  /// The greatest `alignment` that the tensor of a call would meet.
  std::string alignmentName() const { return name + "_align"; }
};

/// A finite f32 that a call may give.
struct ScalarSpec {
  std::string name;
  float usual = 0;
  float least = -FLT_MAX;

  bool operator==(const ScalarSpec &) const = default;
};

/// A part of the workspace. Its contents before the call do not matter.
struct WorkspaceRegion {
  std::string name;
  Expr bytes;
};

/// How NVIDIA's copy engine sees a tensor or region; the runtime encodes it for
/// each call. Axes run from the innermost, which is contiguous. Elements beyond
/// an extent read as zero.
struct TensorMapSpec {
  int64_t elementBytes = 0;
  std::vector<Expr> extents;
  /// In bytes, of each axis but the innermost.
  std::vector<Expr> strides;
  /// The extents of one transfer.
  std::vector<int64_t> box;
  /// The width of the pattern in shared memory: 0, 32, 64 or 128.
  int64_t swizzleBytes = 0;
};

/// Arguments are packed in order, each at its natural alignment.
struct Argument {
  /// Only a packing has the kind Packed, for the memory that it fills.
  enum class Kind { Tensor, Workspace, I32, I64, Packed, Scalar };
  Kind kind = Kind::Tensor;
  /// The tensor, region or scalar.
  std::string name;
  /// The value, for an integer.
  Expr value;
  /// Passed in place of the pointer: 128 bytes, aligned to 64.
  std::optional<TensorMapSpec> map;
};

/// A launch whose grid is empty is skipped.
struct Launch {
  std::string kernel;
  std::array<Expr, 3> grid;
  std::vector<Argument> arguments;
};

/// One variant. The first plan whose predicate is non-zero serves a call.
struct Plan {
  std::string name;
  Expr when;
  /// Why this plan serves those sizes, for `inspect`.
  std::string reason;
  /// The rows in a tile, or 0. `verify` routes around this size.
  int64_t tileRows = 0;
  std::vector<WorkspaceRegion> workspace;
  std::vector<Launch> launches;
  /// It serves only calls whose weights are packed; otherwise, only the others.
  bool packed = false;
};

/// Rearranges an input of constant shape, once, for the plans that are
/// `packed`.
struct Packing {
  std::string tensor;
  std::string arrangement;
  int64_t bytes = 0;
  /// Both tensors are this many equal parts, and unless it is 1, the grid's z
  /// says which part a workgroup packs.
  int64_t slices = 1;
  Launch launch;
};

struct KernelSpec {
  std::string name;
  /// Relative to the bundle: ARCH/NAME.hsaco or ARCH/NAME.ptx.
  std::string file;
  std::string sha256;
  /// Threads in a workgroup, all along x.
  uint32_t threads = 0;
  /// "MxNxK", and the whole schedule as `--schedule` takes it; or empty.
  std::string tile;
  std::string schedule;
  /// Shared memory that each launch asks for, beyond what the file declares.
  uint32_t dynamicSharedBytes = 0;
  /// The kernel itself waits for the launch before it, so may start early.
  bool awaitsPrevious = false;
  /// ARCH/NAME.cubin, assembled from `file`, and its hash; or empty.
  std::string cubin;
  std::string cubinSha256;
};

struct TargetSpec {
  /// The processor, which also names the folder: "gfx942".
  std::string arch;
  /// With any features that were asked for: "gfx942:sramecc+:xnack-".
  std::string targetId;
  /// Limits may differ by target.
  std::vector<SizeSpec> sizes;
  std::vector<KernelSpec> kernels;
  std::vector<Plan> plans;
  std::vector<Packing> packings;
};

struct Manifest {
  /// "kernel-gen 0.1.0, LLVM 22.1.8".
  std::string generator;
  /// A JSON object that only `verify` and `inspect` interpret; empty for a
  /// user's own kernels.
  std::string problem;
  std::vector<TensorSpec> tensors;
  std::vector<TargetSpec> targets;
  /// The SHA-256 of each file that is no code object (.mlir, .ll, .s), by path.
  /// `writeBundle` fills this in.
  std::map<std::string, std::string> listings;
  std::vector<ScalarSpec> scalars;
};

/// Keys are sorted, so equal manifests give equal bytes.
std::string manifestToJson(const Manifest &manifest);

/// Checks every field, and every name that a field refers to. `source` names
/// the text in messages.
Manifest manifestFromJson(std::string_view text, const std::string &source);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_MANIFEST_H
