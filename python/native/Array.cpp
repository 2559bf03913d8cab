//===- Array.cpp - Python's arrays, through DLPack ------------------------===//

#include "Array.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <nanobind/stl/string.h>

namespace kernelgen::python {
namespace {

namespace dl = nb::dlpack;

/// DLPack's DLPackExchangeAPI, which nanobind does not declare.
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi *older;
  void *allocate, *exportOwned, *importOwned;
  /// It may be null.
  QuickView view;
};

dl::dtype_code codeOf(DataType type) {
  switch (type) {
  case DataType::BF16:
    return dl::dtype_code::Bfloat;
  case DataType::F16:
  case DataType::F32:
    return dl::dtype_code::Float;
  case DataType::F8E4M3:
    return dl::dtype_code::Float8_E4M3FN;
  case DataType::F8E4M3Fnuz:
    return dl::dtype_code::Float8_E4M3FNUZ;
  case DataType::U8:
    return dl::dtype_code::UInt;
  case DataType::I8:
  case DataType::I32:
  case DataType::I64:
    break;
  }
  return dl::dtype_code::Int;
}

dl::dtype dtypeOf(DataType type) {
  return {static_cast<uint8_t>(codeOf(type)),
          static_cast<uint8_t>(8 * bytesOf(type)), 1};
}

/// As its own library spells it.
std::string dtypeNameOf(nb::handle array) {
  return nb::str(nb::getattr(array, "dtype", nb::str("unknown"))).c_str();
}

template <typename... Parts>
[[noreturn]] void badType(const Parts &...parts) {
  throw nb::type_error(strCat(parts...).c_str());
}

/// Pinned memory counts as the host's, though a GPU could read it slowly.
std::optional<Place> placeOf(dl::device device) {
  switch (device.device_type) {
  case nb::device::cpu::value:
  case nb::device::cuda_host::value:
  case nb::device::rocm_host::value:
    return Place{};
  case nb::device::cuda::value:
  case nb::device::cuda_managed::value:
    return Place{GpuApi::Cuda, device.device_id};
  case nb::device::rocm::value:
    return Place{GpuApi::Hip, device.device_id};
  default:
    return std::nullopt;
  }
}

std::string describe(std::optional<Place> place) {
  if (!place)
    return "a device that kernel-gen does not know";
  if (!place->api)
    return "the host";
  return strCat(gpuApiNames.nameOf(*place->api), " device ", place->ordinal);
}

} // namespace

QuickView quickViewOf(nb::handle type) {
  constexpr const char *tag = "dlpack_exchange_api";
  static nb::handle attribute =
      PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  nb::object capsule = nb::getattr(type, attribute, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), tag))
    return nullptr;
  const auto *api = static_cast<const ExchangeApi *>(
      PyCapsule_GetPointer(capsule.ptr(), tag));
  while (api && api->major != dl::major_version)
    api = api->older;
  return api ? api->view : nullptr;
}

dl::dltensor Array::viewSlowly(std::string_view name, bool written) {
  // NumPy exports none of ml_dtypes' types, but can view them as integers.
  nb::object source = owner;
  std::optional<DataType> hidden;
  if (nb::hasattr(owner, "__array_struct__"))
    for (DataType candidate :
         {DataType::BF16, DataType::F8E4M3, DataType::F8E4M3Fnuz})
      if (parseDataType(dtypeNameOf(owner)) == candidate &&
          nb::cast<bool>(owner.attr("dtype").attr("isnative"))) {
        hidden = candidate;
        source = owner.attr("view")(strCat('u', bytesOf(candidate)));
      }

  if (!nb::hasattr(source, "__dlpack__"))
    badType("'", name, "' must be an array with DLPack, not ",
            nb::inst_name(owner).c_str());
  if (!nb::try_cast(source, exported, /*convert=*/false))
    badType("'", name, "', of type ", dtypeNameOf(owner),
            ", cannot be shared through DLPack");
  if (nb::ndarray<> writable;
      written && !nb::try_cast(source, writable, /*convert=*/false))
    badInput("'", name, "' is read-only, and the call writes it");
  return {const_cast<void *>(exported.data()),
          {exported.device_type(), exported.device_id()},
          static_cast<int32_t>(exported.ndim()),
          hidden ? dtypeOf(*hidden) : exported.dtype(),
          const_cast<int64_t *>(exported.shape_ptr()),
          const_cast<int64_t *>(exported.stride_ptr())};
}

Array::Array(nb::handle object, std::string_view name, Place place,
             bool written)
    : owner(nb::borrow(object)) {
  dl::dltensor view;
  if (QuickView viewQuickly = quickViewOf(object.type()); !viewQuickly) {
    view = viewSlowly(name, written);
  } else if (viewQuickly(object.ptr(), &view) != 0) {
    // PyTorch appends a C++ backtrace.
    std::string reason = nb::str(nb::python_error().value()).c_str();
    badType("'", name, "' cannot be shared through DLPack: ",
            reason.substr(0, reason.find('\n')));
  }

  std::optional<Place> found = placeOf(view.device);
  if (!found || found->api != place.api || found->ordinal != place.ordinal)
    badInput("'", name, "' is on ", describe(found), "; it must be on ",
             describe(place));
  rank = view.ndim;
  if (rank > maxRank)
    badInput("'", name, "' has ", view.ndim, " dimensions; the limit is ",
             maxRank);
  type = view.dtype;
  address = addressOf(view);
  hasStrides = view.strides != nullptr;
  std::copy_n(view.shape, rank, shape.begin());
  std::copy_n(view.strides, hasStrides ? rank : 0, strides.begin());
}

TensorRef Array::asTensor(const TensorSpec &spec) const {
  if (type != dtypeOf(spec.type))
    badType("tensor '", spec.name, "' has type ", dtypeNameOf(owner),
            "; it must be ", nameOf(spec.type));
  return {spec.type,
          {shape.data(), rank},
          address,
          {strides.data(), hasStrides ? rank : 0}};
}

Workspace Array::asMemory(std::string_view name) const {
  if (std::ranges::count(std::span(shape).first(rank), 0) != 0)
    return {};
  int64_t count = 1;
  for (size_t axis = rank; axis-- > 0; count *= shape[axis])
    if (hasStrides && shape[axis] > 1 && strides[axis] != count)
      badInput("'", name, "' has shape ", formatShape({shape.data(), rank}),
               " and strides ", formatShape({strides.data(), rank}),
               "; it must be contiguous");
  return {address, count * type.bits * type.lanes / 8};
}

} // namespace kernelgen::python
