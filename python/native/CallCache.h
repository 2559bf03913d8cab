//===- CallCache.h - An operator's calls, ready to repeat -------*- C++ -*-===//
//
// Python checks a call, builds its kernels and launches them once. This then
// repeats any call that differs from it only in where its tensors lie.
//
// It knows PyTorch only through DLPack's C exchange API and the functions that
// it is given, so one binary serves every release. PyTorch's stable C shim does
// not serve: its calls turn exceptions, such as running out of memory, into a
// status, it has no version counters, and before 2.14 it cannot give a tensor
// to Python.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_PYTHON_NATIVE_CALLCACHE_H
#define KERNELGEN_PYTHON_NATIVE_CALLCACHE_H

#include "LoadedProgram.h"

#include <unordered_map>

namespace kernelgen::python {

/// The GIL guards it. _native.pyi describes the members.
class CallCache {
public:
  /// Arguments are numbered in order, with the keywords last.
  using Inputs = std::map<std::string, size_t>;
  using Results =
      std::vector<std::pair<std::optional<std::string>, nb::callable>>;

  CallCache(std::vector<nb::type_object> arrayTypes, nb::type_object dtype,
            nb::callable noteUpdate, size_t capacity);

  nb::object replay(const nb::tuple &args, const nb::dict &kwargs) const;
  void remember(const nb::tuple &args, const nb::dict &kwargs,
                nb::handle launch, const Inputs &plain, const Inputs &packed,
                const Results &results, const std::vector<size_t> &updated);

  void clear() { calls.clear(); }
  size_t size() const { return calls.size(); }

private:
  class Arguments;
  struct Call;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void; // NOLINT(readability-identifier-naming)
  };

  nb::object run(const Call &call, const Arguments &arguments) const;

  std::vector<nb::type_object> arrayTypes;
  QuickView view;
  nb::type_object dtype;
  nb::callable noteUpdate;
  size_t capacity;
  /// Shared, as another thread may clear this while a call runs.
  std::unordered_map<std::string, std::shared_ptr<const Call>, Hash,
                     std::equal_to<>>
      calls;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_CALLCACHE_H
