//===- CodeObjectNote.cpp - What an .hsaco says of itself -----------------===//

#include "CodeObjectNote.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <cstring>
#include <elf.h>
#include <nlohmann/json.hpp>
#include <utility>

using nlohmann::json;

namespace kernelgen {
namespace {

constexpr uint32_t metadataNoteType = 32;
/// Earlier versions do not state their target.
constexpr int oldestVersion = 4;

using Bytes = std::span<const std::byte>;

Bytes slice(Bytes bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    badInput("it is cut short");
  return bytes.subspan(offset, size);
}

template <typename Record>
Record recordAt(Bytes bytes, uint64_t offset) {
  Record record;
  std::memcpy(&record, slice(bytes, offset, sizeof record).data(),
              sizeof record);
  return record;
}

json findMetadata(Bytes file, const Elf64_Ehdr &header) {
  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    auto segment =
        recordAt<Elf64_Phdr>(file, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment.p_type != PT_NOTE)
      continue;
    Bytes notes = slice(file, segment.p_offset, segment.p_filesz);
    for (uint64_t offset = 0; offset < notes.size();) {
      auto note = recordAt<Elf64_Nhdr>(notes, offset);
      offset += sizeof note + roundUp(note.n_namesz, 4);
      Bytes contents = slice(notes, offset, note.n_descsz);
      const auto *first = reinterpret_cast<const uint8_t *>(contents.data());
      if (note.n_type == metadataNoteType)
        return json::from_msgpack(first, first + contents.size());
      offset += roundUp(note.n_descsz, 4);
    }
  }
  badInput("it has no metadata");
}

ParameterSizes parametersOf(const json &kernel) {
  ParameterSizes sizes;
  size_t end = 0;
  for (const json &argument : kernel.value(".args", json::array())) {
    if (argument.at(".value_kind").get<std::string>().starts_with("hidden_"))
      continue;
    size_t size = argument.at(".size"), offset = argument.at(".offset");
    if (size == 0 ||
        std::cmp_not_equal(offset, roundUp(end, parameterAlignment(size))))
      badInput("its argument ", sizes.size(), ", of ", size,
               " bytes at offset ", offset, ", is not naturally aligned");
    sizes.push_back(size);
    end = offset + size;
  }
  return sizes;
}

CodeObjectNote read(Bytes file, std::string_view name) {
  auto header = recordAt<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_machine != EM_AMDGPU)
    badInput("it is not for AMD's GPUs");
  // HIP is given no length: it reads up to the end of the section headers.
  slice(file, header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize);
  int version = header.e_ident[EI_ABIVERSION] + 2;
  if (version < oldestVersion)
    badInput("its version is ", version, "; it must be at least ",
             oldestVersion);

  json metadata = findMetadata(file, header);
  // "amdgcn-amd-amdhsa--gfx942:xnack-".
  std::string target = metadata.at("amdhsa.target");
  target.erase(0, target.find("gfx"));
  for (const json &kernel : metadata.at("amdhsa.kernels"))
    if (kernel.at(".name").get<std::string>() == name)
      return {version, target, parametersOf(kernel)};
  badInput("it has no such kernel");
}

} // namespace

CodeObjectNote readCodeObjectNote(Bytes file, std::string_view kernel) try {
  return read(file, kernel);
} catch (const Error &error) {
  badInput("cannot use the code object of ", kernel, ": ", error.what());
} catch (const json::exception &error) {
  badInput("the code object of ", kernel,
           " has damaged metadata: ", error.what());
}

} // namespace kernelgen
