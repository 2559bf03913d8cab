//===- Readers.cpp - Fuzzes the reader that $READER names -----------------===//

#include "Fuzzing.h"
#include "Runtime/Gpu/CodeObjectNote.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Runtime/TensorFile.h"

#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>

using namespace kernelgen;

namespace {

using Bytes = std::span<const std::byte>;

void fuzzCodeObject(Bytes input) {
  std::string name = "k";
  succeedsOrRefuses([&] { name = summarize(input).at(0).name; });
  succeedsOrRefuses([&] { readCodeObjectNote(input, name); });
}

/// What is accepted must survive being written and read again.
void fuzzManifest(Bytes input) {
  Manifest manifest;
  if (!succeedsOrRefuses(
          [&] { manifest = manifestFromJson(asText(input), "input"); }))
    return;
  std::string text = manifestToJson(manifest);
  if (manifestToJson(manifestFromJson(text, "output")) != text)
    internalError("the manifest changed when it was read again");
}

/// ASan does not watch a mapped file, so this checks the tensors' bounds.
void fuzzTensorFile(Bytes input) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 ||
      pwrite(file, input.data(), input.size(), 0) != std::ssize(input))
    internalError("cannot store the input");
  succeedsOrRefuses([&] {
    TensorFile tensors(strCat("/proc/self/fd/", file));
    for (const auto &[name, tensor] : tensors.tensors())
      if (asText(input).find(asText(tensor.data)) == std::string_view::npos)
        internalError("a tensor holds bytes that the file does not");
  });
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *name = std::getenv("READER");
  for (auto [reader, fuzz] : {std::pair("hsaco", &fuzzCodeObject),
                              {"json", fuzzManifest},
                              {"safetensors", fuzzTensorFile}})
    if (name && std::string_view(name) == reader) {
      fuzz(std::as_bytes(std::span(data, size)));
      return 0;
    }
  badInput("READER must be hsaco, json or safetensors");
}
