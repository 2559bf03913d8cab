//===- LoadedProgram.h - What Python knows as a Program ---------*- C++ -*-===//

#ifndef KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H
#define KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H

#include "Array.h"

#include <functional>
#include <mutex>

namespace kernelgen::python {

/// What `pack` gives, for calls to pass in place of the plain tensor.
struct Packed {
  /// Viewed anew by each call, as it may have been resized since.
  nb::object memory;
  std::vector<int64_t> shape;
  std::string layout;
};

class LoadedProgram;

/// A bound call that knows where to get its workspace and its stream.
class BoundLaunch {
public:
  /// The program must outlive this. `allocate` takes a count of bytes and gives
  /// an array, and `stream` takes nothing and gives an integer.
  BoundLaunch(const LoadedProgram &program, CallTensors tensors,
              const CallScalars &scalars, nb::callable allocate,
              nb::callable stream);

  const Dispatcher &dispatcher() const;
  bool accepts(const CallAddresses &addresses) const {
    return call.accepts(addresses);
  }
  /// Where those weights lie, if they can stand for the bound ones; else null.
  DeviceAddress addressOf(size_t tensor, const Packed &packed) const;

  /// The addresses must be accepted. The workspace's is not read.
  void launch(CallAddresses addresses) const;

private:
  struct Described {
    std::vector<int64_t> shape, strides;
    std::string layout;
  };

  void emulate(const CallAddresses &addresses) const;

  const LoadedProgram &program;
  BoundCall call;
  std::vector<std::optional<Described>> described;
  nb::callable allocate, stream;
};

/// Callers hold the GIL, which is released while kernels are queued or run.
class LoadedProgram {
public:
  /// The bundle must outlive this. If `isEmulator`, arrays are copied to the
  /// device and back.
  LoadedProgram(const Bundle &bundle, const TargetSpec &target,
                std::unique_ptr<Device> device, Place place,
                bool isEmulator = false);

  const Dispatcher &dispatcher() const { return program.dispatcher(); }

  bool needsWorkspace() const;
  int64_t workspaceSize(const nb::dict &tensors) const;
  void launch(const nb::dict &tensors, nb::handle workspace,
              uintptr_t stream) const;
  /// Launches, and gives what can launch the same call again.
  BoundLaunch launchAndBind(const nb::dict &tensors, nb::callable allocate,
                            nb::callable stream) const;

  int64_t packedSize(std::string_view name) const;
  Packed pack(std::string_view name, nb::handle plain, nb::handle memory,
              uintptr_t stream) const;

private:
  friend class BoundLaunch;

  /// Gives `run` the emulator's copies of the tensors, and a workspace.
  void emulate(CallTensors tensors, int64_t workspaceBytes,
               const std::function<void(CallTensors, Workspace)> &run) const;
  void emulatePacking(size_t index, TensorRef plain, Workspace memory) const;

  Place place;
  bool isEmulator;
  std::unique_ptr<Device> device;
  Program program;
  /// The emulator serves one call at a time.
  mutable std::mutex emulatorInUse;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_LOADEDPROGRAM_H
