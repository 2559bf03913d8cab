//===- CodeObject.h - The contents of an AMD .hsaco file --------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_CODEOBJECT_H
#define KERNELGEN_CODEOBJECT_CODEOBJECT_H

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kernelgen {

/// What the hardware reads to start a kernel: the 64 bytes at `NAME.kd`.
struct KernelDescriptor {
  uint32_t ldsBytes = 0;
  uint32_t scratchBytes = 0;
  uint32_t kernargBytes = 0;
  uint32_t rsrc1 = 0;
  uint32_t rsrc2 = 0;
  uint32_t rsrc3 = 0;
  uint16_t properties = 0;
  uint16_t preload = 0;

  unsigned waveSize() const { return properties & 0x400 ? 32 : 64; }
};

struct KernelArgument {
  std::string name;
  /// As the metadata spells it: "global_buffer", "by_value", "hidden_...".
  std::string kind;
  uint32_t offset = 0;
  uint32_t size = 0;

  bool isHidden() const { return kind.starts_with("hidden_"); }
};

/// What the toolchain says of a kernel. All zero where it says nothing.
struct KernelMetadata {
  std::vector<KernelArgument> arguments;
  /// On CDNA this includes the AGPRs.
  uint32_t vgprs = 0;
  uint32_t agprs = 0;
  uint32_t sgprs = 0;
  uint32_t vgprSpills = 0;
  uint32_t sgprSpills = 0;
  uint32_t maxThreads = 0;
  /// The only shape of workgroup that the code is right for, if there is one.
  std::vector<uint32_t> requiredBlock;
};

struct KernelCode {
  std::string name;
  KernelDescriptor descriptor;
  KernelMetadata metadata;
  /// The code is [entry, end) of the image, padding included.
  uint64_t entry = 0;
  uint64_t end = 0;
};

struct CodeObject {
  /// The processor, without features: "gfx942".
  std::string arch;
  /// It may run with XNACK on, which repeats accesses after a page fault.
  bool allowsXnack = false;
  /// The loadable segments, each at its virtual address.
  std::vector<std::byte> image;
  /// In the order of their code.
  std::vector<KernelCode> kernels;
  /// Where each function that is no kernel starts and ends.
  std::vector<std::pair<uint64_t, uint64_t>> functions;
  /// If it has a line table: "FILE:LINE" or nothing, from each address on.
  std::map<uint64_t, std::string> lines;

  /// Throws BadInput unless `file` is a sound, linked AMDGPU code object.
  /// `source` names the file in that message.
  static CodeObject read(std::span<const std::byte> file,
                         std::string_view source = {});

  /// Throws BadInput, listing the kernels that there are.
  const KernelCode &kernel(std::string_view name) const;
};

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_CODEOBJECT_H
