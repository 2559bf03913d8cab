//===- Metadata.cpp - Reads the MessagePack note --------------------------===//
//
// This streams through the note, since msgpack::Document aborts on some broken
// input, such as a map used as a key.
//
//===----------------------------------------------------------------------===//

#include "Metadata.h"

#include "kernelgen/Support/Error.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/BinaryFormat/MsgPackReader.h"

namespace kernelgen {
namespace {

using llvm::msgpack::Object;
using llvm::msgpack::Type;

class NoteReader {
public:
  explicit NoteReader(std::string_view note) : reader(llvm::StringRef(note)) {}

  /// `readValue` consumes the value of the key that it is given.
  void map(llvm::function_ref<void(std::string_view)> readValue) {
    for (size_t left = next(Type::Map, "a map").Length; left; --left)
      readValue(string());
  }

  void array(llvm::function_ref<void()> readElement) {
    for (size_t left = next(Type::Array, "an array").Length; left; --left)
      readElement();
  }

  std::string_view string() { return next(Type::String, "a string").Raw; }

  uint32_t number() {
    Object object = next();
    bool isInteger = object.Kind == Type::UInt || object.Kind == Type::Int;
    if (!isInteger || object.UInt > INT32_MAX)
      broken("expected a number from 0 to 2^31 - 1");
    return object.UInt;
  }

  void skip() {
    for (uint64_t left = 1; left; --left) {
      Object object = next();
      if (object.Kind == Type::Array)
        left += object.Length;
      else if (object.Kind == Type::Map)
        left += 2 * object.Length;
    }
  }

private:
  [[noreturn]] static void broken(std::string_view why) {
    badInput("the code object's metadata is broken: ", why);
  }

  Object next() {
    Object object;
    llvm::Expected<bool> found = reader.read(object);
    if (!found)
      broken(toString(found.takeError()));
    if (!*found)
      broken("it ends early");
    return object;
  }

  Object next(Type type, std::string_view what) {
    Object object = next();
    if (object.Kind != type)
      broken(strCat("expected ", what));
    return object;
  }

  llvm::msgpack::Reader reader;
};

KernelArgument readArgument(NoteReader &note) {
  KernelArgument argument;
  note.map([&](std::string_view key) {
    if (key == ".name")
      argument.name = note.string();
    else if (key == ".value_kind")
      argument.kind = note.string();
    else if (key == ".offset")
      argument.offset = note.number();
    else if (key == ".size")
      argument.size = note.number();
    else
      note.skip();
  });
  return argument;
}

void readKernel(NoteReader &note, MetadataBySymbol &kernels) {
  static const std::map<std::string_view, uint32_t KernelMetadata::*> counts = {
      {".vgpr_count", &KernelMetadata::vgprs},
      {".agpr_count", &KernelMetadata::agprs},
      {".sgpr_count", &KernelMetadata::sgprs},
      {".vgpr_spill_count", &KernelMetadata::vgprSpills},
      {".sgpr_spill_count", &KernelMetadata::sgprSpills},
      {".max_flat_workgroup_size", &KernelMetadata::maxThreads}};
  KernelMetadata kernel;
  std::string symbol;
  note.map([&](std::string_view key) {
    if (auto count = counts.find(key); count != counts.end())
      kernel.*count->second = note.number();
    else if (key == ".symbol")
      symbol = note.string();
    else if (key == ".reqd_workgroup_size")
      note.array([&] { kernel.requiredBlock.push_back(note.number()); });
    else if (key == ".args")
      note.array([&] { kernel.arguments.push_back(readArgument(note)); });
    else
      note.skip();
  });
  kernels[symbol] = std::move(kernel);
}

} // namespace

void readMetadata(std::string_view bytes, MetadataBySymbol &kernels) {
  NoteReader note(bytes);
  note.map([&](std::string_view key) {
    if (key == "amdhsa.kernels")
      note.array([&] { readKernel(note, kernels); });
    else
      note.skip();
  });
}

} // namespace kernelgen
