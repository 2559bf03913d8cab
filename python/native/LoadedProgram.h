//===- LoadedProgram.h - What Python knows as a Program ---------*- C++ -*-===//

#ifndef KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H
#define KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H

#include "Array.h"

#include <mutex>

namespace kernelgen::python {

/// What `pack` gives, for calls to pass in place of the plain tensor.
struct Packed {
  /// Viewed anew by each call, as it may have been resized since.
  nb::object memory;
  std::vector<int64_t> shape;
  std::string layout;
};

/// Callers hold the GIL, which is released while kernels are queued or run.
class LoadedProgram {
public:
  /// The bundle must outlive this. The host as `place` means the emulator.
  LoadedProgram(const Bundle &bundle, const TargetSpec &target,
                std::unique_ptr<Device> device, Place place);

  const Dispatcher &dispatcher() const { return program.dispatcher(); }

  bool needsWorkspace() const;
  int64_t workspaceSize(const nb::dict &tensors) const;
  void launch(const nb::dict &tensors, nb::handle workspace,
              uintptr_t stream) const;

  int64_t packedSize(std::string_view name) const;
  Packed pack(std::string_view name, nb::handle plain, nb::handle memory,
              uintptr_t stream) const;

private:
  void emulate(CallTensors tensors, const CallScalars &scalars) const;
  void emulatePacking(size_t index, TensorRef plain, Workspace memory) const;

  Place place;
  std::unique_ptr<Device> device;
  Program program;
  /// The emulator serves one call at a time.
  mutable std::mutex emulatorInUse;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H
