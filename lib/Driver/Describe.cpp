//===- Describe.cpp - The manifest that a module implies ------------------===//

#include "Describe.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

using namespace mlir;

namespace kernelgen {
namespace {

Expr toExpr(Attribute text) {
  return Expr::parse(cast<StringAttr>(text).getValue());
}

/// What a plan's launches have done to one tensor so far.
struct TensorUse {
  TensorSpec spec;
  /// As `kg.role` has it, or empty.
  std::string role;
  bool touched = false;
  bool readFirst = false;
  bool written = false;
  bool writtenLast = false;
};

/// What a kernel does through a pointer.
struct Accesses {
  bool reads = false, writes = false;
};

Accesses accessesOf(Value pointer) {
  Accesses found;
  for (Operation *view : pointer.getUsers())
    for (Operation *access : view->getUsers()) {
      found.reads |= !isa<kg::StoreOp>(access);
      found.writes |=
          isa<kg::StoreOp, kg::AtomicOp, kg::FetchAddOp, kg::ArriveOp>(access);
    }
  return found;
}

/// Empty if the argument has no such string.
std::string markOf(kg::KernelOp kernel, unsigned index, StringRef key) {
  auto mark = kernel.getArgAttrOfType<StringAttr>(index, key);
  return mark ? mark.str() : "";
}

TensorSpec tensorOf(kg::KernelOp kernel, unsigned index) {
  auto attributes = kernel.getArgAttrDict(index);
  TensorSpec spec;
  spec.name = attributes.getAs<StringAttr>(kg::KernelOp::nameKey).str();
  spec.type = *kg::toDataType(kg::elementOf(kernel.getArgumentTypes()[index]));
  if (auto dtype = attributes.getAs<StringAttr>(kg::KernelOp::dtypeKey))
    spec.type = *parseDataType(dtype.getValue());
  spec.optional = attributes.contains(kg::KernelOp::optionalKey);
  spec.with = markOf(kernel, index, kg::KernelOp::optionalKey);
  spec.unless = markOf(kernel, index, kg::KernelOp::unlessKey);
  spec.alignment = kernel.getAlignment(index);
  if (auto limits =
          attributes.getAs<DenseI64ArrayAttr>(kg::KernelOp::stridesKey)) {
    spec.strided = true;
    spec.maxStrides = limits.asArrayRef().vec();
  }
  for (Attribute extent : attributes.getAs<ArrayAttr>(kg::KernelOp::shapeKey))
    spec.shape.push_back(toExpr(extent));
  return spec;
}

std::string describe(const TensorSpec &spec) {
  return strCat(nameOf(spec.type), " [", commaList(spec.shape, &Expr::str), "]",
                spec.strided ? " with strides" : "");
}

/// A call may bring what any kernel takes; predicates choose among those.
void merge(TensorSpec &a, const TensorSpec &b) {
  if (describe(a) != describe(b))
    badInput("the tensor ", quote(a.name), " is declared as ", describe(a),
             " and as ", describe(b));
  for (auto partner : {&TensorSpec::with, &TensorSpec::unless}) {
    if ((a.*partner).empty())
      a.*partner = b.*partner;
    else if (!(b.*partner).empty() && a.*partner != b.*partner)
      badInput("the tensor ", quote(a.name), " depends on ", quote(a.*partner),
               " and on ", quote(b.*partner));
  }
  a.alignment = std::min(a.alignment, b.alignment);
  for (auto [ours, theirs] : llvm::zip(a.maxStrides, b.maxStrides))
    ours = std::min(ours, theirs);
}

void recordUse(std::vector<TensorUse> &uses, const TensorSpec &spec,
               const std::string &role, Accesses accesses) {
  auto use = llvm::find_if(
      uses, [&](const TensorUse &use) { return use.spec.name == spec.name; });
  if (use == uses.end())
    use = uses.insert(use, {spec});
  merge(use->spec, spec);
  if (!role.empty() && !use->role.empty() && role != use->role)
    badInput("the tensor ", quote(spec.name), " has the roles ", use->role,
             " and ", role);
  if (!role.empty())
    use->role = role;
  if (!accesses.reads && !accesses.writes)
    return;
  if (!std::exchange(use->touched, true))
    use->readFirst = accesses.reads;
  use->written |= accesses.writes;
  use->writtenLast = accesses.writes;
}

Argument describeMap(kg::KernelOp kernel, unsigned index) {
  kg::SharedType tile =
      cast<kg::TensorMapType>(kernel.getArgumentTypes()[index]).getTile();
  auto name = kernel.getArgAttrOfType<StringAttr>(index, kg::KernelOp::nameKey);
  auto row = kernel.getArgAttrOfType<ArrayAttr>(index, kg::KernelOp::shapeKey);
  int64_t bytes = kg::elementBytesOf(tile), rows = tile.getShape()[Row];
  int64_t panel = tile.getSwizzle().panelWidth(tile.getShape());
  constexpr int64_t low = int64_t{1} << kg::mapLowBit;
  constexpr int64_t high = int64_t{1} << kg::mapHighBit;
  constexpr int64_t highs = int64_t{1} << (64 - kg::mapHighBit);
  TensorMapSpec map{.elementBytes = bytes,
                    .extents = {toExpr(row[0]), rows, high / low, highs},
                    .strides = {toExpr(row[1]) * bytes, low, high},
                    .box = {panel, rows, 1, 1},
                    .swizzleBytes = panel * bytes > low ? panel * bytes : 0};
  return {Argument::Kind::Tensor, name.str(), 0, map};
}

Launch describeLaunch(kg::KernelOp kernel) {
  Launch launch{kernel.getName().str(), {1, 1, 1}, {}};
  for (auto [extent, text] : llvm::zip(launch.grid, kernel.getGrid()))
    extent = toExpr(text);
  for (BlockArgument argument : kernel.getArguments()) {
    unsigned index = argument.getArgNumber();
    if (argument.getType().isInteger()) {
      launch.arguments.push_back(
          {argument.getType().isInteger(32) ? Argument::Kind::I32
                                            : Argument::Kind::I64,
           "", toExpr(kernel.getArgAttr(index, kg::KernelOp::valueKey))});
      continue;
    }
    if (isa<kg::TensorMapType>(argument.getType())) {
      launch.arguments.push_back(describeMap(kernel, index));
      continue;
    }
    launch.arguments.push_back({argument.getType().isF32()
                                    ? Argument::Kind::Scalar
                                    : Argument::Kind::Tensor,
                                markOf(kernel, index, kg::KernelOp::nameKey)});
  }
  return launch;
}

Expr bytesOf(const TensorSpec &spec) {
  Expr bytes = 1;
  for (const Expr &extent : spec.shape)
    bytes = bytes * extent;
  return bytes * bytesOf(spec.type);
}

SmallVector<BlockArgument> pointersOf(kg::KernelOp kernel) {
  return llvm::filter_to_vector(kernel.getArguments(), [](Value argument) {
    return isa<kg::PointerType>(argument.getType());
  });
}

std::string arrangementOf(kg::KernelOp kernel, BlockArgument pointer) {
  return markOf(kernel, pointer.getArgNumber(), kg::KernelOp::packedKey);
}

/// A tensor that a kernel packs, in both of its forms.
struct PackedTensor {
  TensorSpec plain, packed;
  std::string arrangement;
};
using PackedTensors = std::map<std::string, PackedTensor>;

bool isPacking(kg::KernelOp kernel) {
  return llvm::any_of(pointersOf(kernel), [&](BlockArgument pointer) {
    return !arrangementOf(kernel, pointer).empty() &&
           accessesOf(pointer).writes;
  });
}

Packing describePacking(kg::KernelOp kernel, PackedTensors &tensors) {
  SmallVector<BlockArgument> pointers = pointersOf(kernel);
  if (!arrangementOf(kernel, pointers.front()).empty())
    std::ranges::reverse(pointers);
  BlockArgument from = pointers.front(), to = pointers.back();
  PackedTensor tensor{tensorOf(kernel, from.getArgNumber()),
                      tensorOf(kernel, to.getArgNumber()),
                      arrangementOf(kernel, to)};
  const std::string &name = tensor.packed.name;
  std::optional<int64_t> bytes = bytesOf(tensor.packed).asConstant();
  if (pointers.size() != 2 || tensor.plain.name != name || !bytes ||
      !arrangementOf(kernel, from).empty() || accessesOf(from).writes)
    badInput("the kernel ", kernel.getName().str(),
             " writes a packed tensor; it must "
             "take just that, of a constant shape, and read the plain one of "
             "the same name");
  if (!tensors.emplace(name, tensor).second)
    badInput("two kernels pack ", quote(name));

  Packing packing{name, tensor.arrangement, *bytes, 1, describeLaunch(kernel)};
  packing.launch.arguments[to.getArgNumber()].kind = Argument::Kind::Packed;
  std::optional<int64_t> slices = packing.launch.grid[2].asConstant();
  auto isSliced = [&](const TensorSpec &spec) {
    return !spec.shape.empty() && spec.shape[0].asConstant() == slices;
  };
  if (slices && isSliced(tensor.plain) && isSliced(tensor.packed))
    packing.slices = *slices;
  return packing;
}

/// Also finds whether the plan is for packed weights, which callers know by
/// their plain shapes.
std::vector<TensorUse> findUses(Plan &plan, ArrayRef<kg::KernelOp> kernels,
                                const PackedTensors &packed) {
  std::vector<TensorUse> uses;
  std::string readPlain;
  for (kg::KernelOp kernel : kernels)
    for (BlockArgument pointer : pointersOf(kernel)) {
      TensorSpec spec = tensorOf(kernel, pointer.getArgNumber());
      Accesses accesses = accessesOf(pointer);
      auto found = packed.find(spec.name);
      if (std::string arrangement = arrangementOf(kernel, pointer);
          !arrangement.empty()) {
        if (accesses.writes || found == packed.end() ||
            found->second.arrangement != arrangement ||
            describe(found->second.packed) != describe(spec))
          badInput("plan ", quote(plan.name), " takes ", quote(spec.name),
                   " as ", quote(arrangement), ", ", describe(spec),
                   "; only a kernel outside every plan may write it so, and "
                   "one must");
        plan.packed = true;
        spec = found->second.plain;
      } else if (found != packed.end()) {
        merge(spec, found->second.plain);
        if (accesses.reads)
          readPlain = spec.name;
      }
      recordUse(uses, spec,
                markOf(kernel, pointer.getArgNumber(), kg::KernelOp::roleKey),
                accesses);
    }
  if (plan.packed && !readPlain.empty())
    badInput("plan ", quote(plan.name),
             " reads packed weights, so it must read ", quote(readPlain),
             " packed too");
  return uses;
}

void moveToWorkspace(Plan &plan, const TensorSpec &spec) {
  plan.workspace.push_back({spec.name, bytesOf(spec)});
  for (Launch &launch : plan.launches)
    for (Argument &argument : launch.arguments)
      if (argument.kind == Argument::Kind::Tensor && argument.name == spec.name)
        argument.kind = Argument::Kind::Workspace;
}

std::string inferRole(const TensorUse &use) {
  if (!use.written)
    return "read";
  if (use.readFirst)
    return "updated";
  return use.writtenLast ? "written" : "workspace";
}

void addPlan(ModuleDescription &module, Plan plan,
             ArrayRef<kg::KernelOp> kernels, const PackedTensors &packed) {
  for (kg::KernelOp kernel : kernels)
    plan.launches.push_back(describeLaunch(kernel));
  for (TensorUse &use : findUses(plan, kernels, packed)) {
    TensorSpec &spec = use.spec;
    std::string role = use.role.empty() ? inferRole(use) : use.role;
    if (!spec.unless.empty()) {
      if (use.written)
        plan.workspace.push_back({spec.name, bytesOf(spec)});
    } else if (role == "workspace") {
      moveToWorkspace(plan, spec);
      continue;
    } else if (role != "read") {
      spec.role = role == "updated" ? TensorRole::InOut : TensorRole::Output;
    } else if (use.written) {
      badInput("plan ", quote(plan.name), " writes ", quote(spec.name),
               ", whose role is to be read");
    }
    auto known =
        std::ranges::find(module.tensors, spec.name, &TensorSpec::name);
    if (known == module.tensors.end()) {
      module.tensors.push_back(spec);
      continue;
    }
    merge(*known, spec);
    if (known->role != spec.role)
      badInput("the plans disagree on whether ", quote(spec.name),
               " is an input or an output");
  }
  module.target.plans.push_back(std::move(plan));
}

void addScalars(std::vector<ScalarSpec> &scalars, kg::KernelOp kernel) {
  for (unsigned index = 0; index < kernel.getNumArguments(); ++index) {
    auto usual =
        kernel.getArgAttrOfType<FloatAttr>(index, kg::KernelOp::defaultKey);
    if (!usual)
      continue;
    ScalarSpec spec{markOf(kernel, index, kg::KernelOp::nameKey),
                    static_cast<float>(usual.getValueAsDouble())};
    auto known = std::ranges::find(scalars, spec.name, &ScalarSpec::name);
    if (known == scalars.end())
      scalars.push_back(spec);
    else if (*known != spec)
      badInput("the scalar ", quote(spec.name), " has the defaults ",
               known->usual, " and ", spec.usual);
  }
}

/// Each bare name in a shape is a size.
void addSizes(ModuleDescription &description, ModuleOp module) {
  std::map<std::string, int64_t> limits;
  for (const TensorSpec &tensor : description.tensors)
    for (const Expr &extent : tensor.shape)
      if (std::optional<std::string> name = extent.asName())
        limits.emplace(*name, std::numeric_limits<int32_t>::max());
  for (auto size : module.getOps<kg::SizeOp>()) {
    auto limit = limits.find(size.getName().str());
    if (limit == limits.end())
      badInput("kg.size names ", quote(size.getName()),
               ", which is no tensor's dimension");
    limit->second = size.getMax();
  }
  for (const auto &[name, max] : limits)
    description.target.sizes.push_back({name, max});
}

} // namespace

ModuleDescription describeModule(ModuleOp module) {
  Target target = kg::targetOf(module);
  ModuleDescription description;
  TargetSpec &spec = description.target;
  spec.arch = target.chip().name;
  spec.targetId = target.id();

  bool isPtx = target.arch().vendor == Vendor::Nvidia;
  auto kernels = llvm::to_vector(module.getOps<kg::KernelOp>());
  for (kg::KernelOp kernel : kernels)
    spec.kernels.push_back(
        {.name = kernel.getName().str(),
         .file = strCat(spec.arch, '/', kernel.getName().str(),
                        isPtx ? ".ptx" : ".hsaco"),
         .threads = kernel.getThreads(),
         .tile = kernel.getTile().value_or("").str(),
         .schedule = kernel.getSchedule().value_or("").str(),
         .dynamicSharedBytes = static_cast<uint32_t>(
             isPtx ? kernel.getSharedBytes().value_or(0) : 0),
         .awaitsPrevious = isPtx});

  for (kg::KernelOp kernel : kernels)
    addScalars(description.scalars, kernel);

  PackedTensors packed;
  for (kg::KernelOp kernel : llvm::make_filter_range(kernels, isPacking))
    spec.packings.push_back(describePacking(kernel, packed));
  llvm::erase_if(kernels, isPacking);

  for (auto plan : module.getOps<kg::PlanOp>()) {
    SmallVector<kg::KernelOp> launched;
    for (auto name : plan.getKernels().getAsRange<FlatSymbolRefAttr>())
      launched.push_back(module.lookupSymbol<kg::KernelOp>(name));
    addPlan(description,
            {plan.getName().str(), toExpr(plan.getPredicateAttr()),
             plan.getReason().str(), static_cast<int64_t>(plan.getTileRows())},
            launched, packed);
  }
  if (spec.plans.empty())
    addPlan(description, {"all", 1, "the file's kernels, in order"}, kernels,
            packed);
  addSizes(description, module);
  return description;
}

} // namespace kernelgen
