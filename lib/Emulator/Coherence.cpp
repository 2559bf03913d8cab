//===- Coherence.cpp - What an instruction asks of the caches -------------===//

#include "Coherence.h"

#include "Statement.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen::emu {
namespace {

using Kind = MemoryUse::Kind;

bool hasAny(std::string_view text,
            std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return text.find(part) != text.npos;
  });
}

bool namesDeviceScope(std::string_view text) {
  return hasAny(text, {" sc1", "SCOPE_DEV", "SCOPE_SYS"});
}

Kind kindOf(std::string_view name) {
  if (!startsWithAny(name,
                     {"global_", "buffer_", "flat_", "tensor_", "s_load"}))
    return Kind::None;
  if (hasAny(name, {"_atomic_"}))
    return Kind::Update;
  if (hasAny(name, {"_store_"}))
    return Kind::Store;
  return hasAny(name, {"_load_"}) ? Kind::Load : Kind::None;
}

Counter counterOf(std::string_view name, const MemoryUse &use,
                  const Architecture &arch) {
  if (name.starts_with("s_"))
    return Counter::Scalar;
  if (name.starts_with("tensor_"))
    return Counter::Tensor;
  if (hasAny(name, {"_async_"}))
    return use.returns ? Counter::AsyncLoad : Counter::AsyncStore;
  return use.returns || !arch.hasStoreCounter ? Counter::Load : Counter::Store;
}

} // namespace

MemoryUse memoryUseOf(std::string_view text, const Architecture &arch) {
  std::string_view name = text.substr(0, text.find(' '));
  MemoryUse use{.kind = kindOf(name)};
  if (use.kind == Kind::None)
    return use;
  bool isUpdate = use.kind == Kind::Update;
  use.returns = use.kind == Kind::Load ||
                (isUpdate && hasAny(text, {" glc", " sc0", "RETURN"}));
  use.counter = counterOf(name, use, arch);
  use.adds = isUpdate && hasAny(name, {"atomic_add", "atomic_inc"}) &&
             !hasAny(name, {"_f32", "_f64"});

  bool isMarked = namesDeviceScope(text) ||
                  (use.kind == Kind::Load && hasAny(text, {" glc"}));
  bool isImplied =
      (isUpdate && arch.implicitScope != ImplicitScope::None) ||
      (use.kind == Kind::Store && arch.implicitScope == ImplicitScope::Writes);
  use.isCoherent = isMarked || isImplied;
  bool isBulk = use.counter == Counter::Tensor ||
                hasAny(text, {"lds", " slc", " nt", "_NT"}) ||
                hasAny(name, {"x3", "x4", "x8", "x16", "b96", "b128", "b256",
                              "b512", "_tr"});
  use.mayBeAtomic = use.isCoherent && (isUpdate || !isBulk);
  use.mayBePlain = !isMarked && !isUpdate;
  return use;
}

std::optional<CacheOperation> CacheOperation::parse(std::string_view text,
                                                    const Architecture &arch) {
  std::string_view name = text.substr(0, text.find(' '));
  bool isDeviceWide = namesDeviceScope(text);
  if (isOneOf(name, "s_dcache_inv s_dcache_inv_vol"))
    return CacheOperation{.invalidatesScalar = true};
  if (isOneOf(name, "buffer_wbinvl1 buffer_wbinvl1_vol"))
    return CacheOperation{.invalidatesOuter = true, .invalidatesInner = true};
  if (isOneOf(name, "buffer_gl1_inv s_gl1_inv"))
    return CacheOperation{.invalidatesOuter = true};
  if (name == "buffer_gl0_inv")
    return CacheOperation{.invalidatesInner = true};

  bool writesBack = isOneOf(name, "buffer_wbl2 global_wb global_wbinv");
  bool invalidates = isOneOf(name, "buffer_inv global_inv global_wbinv");
  if (!writesBack && !invalidates)
    return std::nullopt;
  return CacheOperation{
      .counter =
          writesBack && arch.hasStoreCounter ? Counter::Store : Counter::Load,
      .writesBack = writesBack && isDeviceWide,
      .invalidatesOuter = invalidates && isDeviceWide,
      .invalidatesInner =
          invalidates && (isDeviceWide || hasAny(text, {" sc0", "SCOPE_SE"}))};
}

} // namespace kernelgen::emu
