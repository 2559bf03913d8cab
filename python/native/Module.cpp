//===- Module.cpp - kernelgen._native, which links no LLVM ----------------===//
//
// _native.pyi has the types and the documentation.
//
//===----------------------------------------------------------------------===//

#include "CallCache.h"
#include "IdleDevice.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

using namespace kernelgen;
using namespace kernelgen::python;
using namespace nb::literals;

namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;

/// Of every output, even an optional one. No shape depends on the device.
Shapes outputShapes(const Bundle &bundle, const Shapes &given,
                    std::string_view arch) {
  Dispatcher dispatcher(bundle.manifest(), bundle.target(arch), 1);
  std::span<const TensorSpec> specs = dispatcher.tensors();
  std::vector<std::optional<TensorRef>> tensors(specs.size());
  for (const auto &[name, shape] : given) {
    size_t index = dispatcher.indexOf(name);
    tensors[index] = TensorRef{specs[index].type, shape};
  }
  CallSizes sizes = dispatcher.bindSizes(tensors);
  Shapes shapes;
  for (const TensorSpec &spec : specs)
    if (spec.role == TensorRole::Output)
      shapes[spec.name] = shapeOf(spec, sizes);
  return shapes;
}

LoadedProgram *loadOnGpu(const Bundle &bundle, std::string_view device,
                         int ordinal, std::string_view arch) {
  GpuApi api = gpuApiNames.parse(device).value();
  std::span<const TargetSpec> targets = bundle.manifest().targets;
  if (!arch.empty())
    targets = {&bundle.target(arch), 1};
  const TargetSpec &target = findTargetForGpu(targets, api, ordinal);
  return new LoadedProgram(bundle, target, openGpu(api, ordinal),
                           {api, ordinal});
}

LoadedProgram *loadOnEmulator(const Bundle &bundle, std::string_view arch,
                              const nb::capsule &factory) {
  const TargetSpec &target = bundle.target(arch);
  if (apiOf(target) != GpuApi::Hip)
    badInput("cannot run code for ", target.targetId,
             ": the emulator models only AMD's GPUs");
  auto create = reinterpret_cast<std::unique_ptr<Device> (*)()>(
      factory.data("kernelgen._emulator.factory"));
  nb::gil_scoped_release released;
  return new LoadedProgram(bundle, target, create(), {}, /*isEmulator=*/true);
}

LoadedProgram *loadIdle(const Bundle &bundle, std::string_view arch,
                        int64_t units) {
  return new LoadedProgram(bundle, bundle.target(arch),
                           std::make_unique<IdleDevice>(units), {});
}

void translate(const std::exception_ptr &thrown, void *otherKinds) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error &error) {
    PyErr_Format(error.kind() == ErrorKind::BadInput
                     ? PyExc_ValueError
                     : static_cast<PyObject *>(otherKinds),
                 "%s", error.what());
  }
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  // Programs are kept to the end on purpose, since a graph may hold a kernel.
  nb::set_leak_warnings(false);
  module.attr("version") = KERNELGEN_VERSION;

  nb::handle error =
      PyErr_NewException("kernelgen.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = error;
  nb::register_exception_translator(translate, error.ptr());

  module.def("operations", operationsToJson);
  module.def("complete", [](std::string_view name, const Settings &given) {
    return Problem(operationNamed(name), given).settings();
  });
  module.def("settings_of", [](std::string_view problem) {
    return problemFromJson(problem).settings();
  });

  // NOLINTNEXTLINE(bugprone-unused-raii)
  nb::class_<Packed>(module, "Packed", nb::is_final());

  // NOLINTNEXTLINE(bugprone-unused-raii)
  nb::class_<BoundLaunch>(module, "BoundLaunch", nb::is_final());

  nb::class_<CallCache>(module, "CallCache", nb::is_final())
      .def(nb::init<std::vector<nb::type_object>, nb::type_object, nb::callable,
                    size_t>(),
           "array_types"_a, "dtype"_a, "note_update"_a, "capacity"_a)
      .def("replay", &CallCache::replay)
      .def("remember", &CallCache::remember)
      .def("clear", &CallCache::clear)
      .def("__len__", &CallCache::size);

  nb::class_<LoadedProgram>(module, "Program", nb::is_final())
      .def_prop_ro("arch",
                   [](const LoadedProgram &program) {
                     return program.dispatcher().target().targetId;
                   })
      .def_prop_ro("needs_workspace", &LoadedProgram::needsWorkspace)
      .def("workspace_size", &LoadedProgram::workspaceSize, "tensors"_a)
      .def("launch", &LoadedProgram::launch, "tensors"_a,
           "workspace"_a = nb::none(), "stream"_a = 0)
      .def("_launch_and_bind", &LoadedProgram::launchAndBind,
           nb::keep_alive<0, 1>())
      .def("packed_size", &LoadedProgram::packedSize, "name"_a)
      .def("pack", &LoadedProgram::pack, "name"_a, "plain"_a, "memory"_a,
           "stream"_a = 0);

  nb::class_<Bundle>(module, "Bundle", nb::is_final())
      .def_static("open", &Bundle::open, "path"_a, WithoutGil())
      .def("manifest",
           [](const Bundle &self) { return manifestToJson(self.manifest()); })
      .def("output_shapes", outputShapes, "shapes"_a, "arch"_a)
      .def("load_on_gpu", loadOnGpu, "device"_a, "index"_a, "arch"_a,
           nb::keep_alive<0, 1>(), WithoutGil())
      .def("load_idle", loadIdle, "arch"_a, "units"_a, nb::keep_alive<0, 1>())
      .def("load_on_emulator", loadOnEmulator, "arch"_a, "factory"_a,
           nb::keep_alive<0, 1>());
}
