//===- Operation.cpp - A kernel that a user wrote in Python ---------------===//

#include "Operation.h"

#include "kernelgen/Support/Json.h"

#include <cfloat>
#include <mutex>

namespace kernelgen {
namespace {

using recorded::Statement;

/// Expr's division rounds towards zero, and Python's down.
Expr floorRest(const Expr &a, const Expr &b) { return (a % b + b) % b; }

std::optional<Expr> combine(std::string_view op, const Expr &a, const Expr &b) {
  std::vector<NamedInterval> ranges;
  std::set<std::string> names = (a + b).names();
  for (const std::string &name : names)
    ranges.push_back({name, {name.starts_with("tile_"), maxCustomSize}});
  if (op == "floordiv" || op == "mod") {
    bool areAlike = a.bounds(ranges).low >= 0 && b.bounds(ranges).low >= 0;
    if (op == "mod")
      return areAlike ? a % b : floorRest(a, b);
    return areAlike ? a / b : (a - floorRest(a, b)) / b;
  }
  if (op == "add" || op == "sub")
    return op == "add" ? a + b : a - b;
  if (op == "min" || op == "max")
    return op == "min" ? min(a, b) : max(a, b);
  return op == "mul" ? std::optional(a * b) : std::nullopt;
}

std::optional<Expr> sizeOf(const Statement &statement,
                           const std::map<size_t, Expr> &sizes) {
  if (statement.op == "int")
    return statement.integer();
  if (statement.op == "size")
    return Expr::parse(statement.word);
  if (statement.in.size() != 2 || !sizes.contains(statement.in[0]) ||
      !sizes.contains(statement.in[1]))
    return std::nullopt;
  const Expr &a = sizes.at(statement.in[0]), &b = sizes.at(statement.in[1]);
  // The replay names the line of what cannot be computed.
  if (a.str().size() + b.str().size() > Expr::maxLength / 8 ||
      b.asConstant() == 0)
    return std::nullopt;
  return combine(statement.op, a, b);
}

void findSizes(const recorded::Block &block, std::map<size_t, Expr> &sizes) {
  for (const Statement &statement : block.body) {
    if (statement.op == "tile")
      for (size_t i = 0; i < statement.out.size() && i < 3; ++i)
        sizes[statement.out[i]] = Expr::named(strCat("tile_", "mnk"[i]));
    else if (statement.out.size() == 1)
      if (std::optional<Expr> size = sizeOf(statement, sizes))
        sizes[statement.out[0]] = *size;
    for (const recorded::Block &inner : statement.blocks)
      findSizes(inner, sizes);
  }
}

/// Backwards, so that a value's users come before it.
void findUnused(const recorded::Block &block, RecordedKernel &kernel,
                std::set<size_t> &used) {
  used.insert(block.gives.begin(), block.gives.end());
  for (size_t i = block.body.size(); i-- > 0;) {
    const Statement &statement = block.body[i];
    for (const recorded::Block &inner : statement.blocks)
      findUnused(inner, kernel, used);
    if (statement.out.size() == 1 && kernel.sizes.contains(statement.out[0]) &&
        !used.contains(statement.out[0]))
      kernel.unused.insert(statement.out[0]);
    else if (statement.op != "tile")
      used.insert(statement.in.begin(), statement.in.end());
  }
}

const std::string &identifierIn(const JsonField &field) {
  if (!isIdentifier(field.asString()))
    field.mustBe("letters of English, digits and underscores");
  return field.asString();
}

Signature readTensors(const JsonField &stored, RecordedKernel &kernel) {
  enum class Role { Read, Written, Updated, Workspace };
  constexpr EnumNames<Role, 4> roles{
      {"read", "written", "updated", "workspace"}};
  auto note = [](std::vector<std::string> &names, const std::string &name) {
    if (!std::ranges::count(names, name))
      names.push_back(name);
  };
  Signature signature;
  for (const JsonField &each : stored.elements(maxTensors)) {
    Role role = each["role"].asEnum(roles);
    TensorRule rule{identifierIn(each["name"]),
                    role == Role::Workspace ? TensorRole::InOut
                                            : static_cast<TensorRole>(role),
                    std::string(nameOf(each["dtype"].asDataType()))};
    for (const JsonField &extent : each["shape"].elements(maxRank))
      rule.shape.push_back(extent.asString());
    if (rule.shape.empty())
      each["shape"].mustBe("at least one extent");
    const TensorSpec &spec =
        kernel.tensors.emplace_back(tensorsOf({rule}, {}).front());
    if (role == Role::Workspace) {
      kernel.workspace.insert(rule.name);
      continue;
    }
    signature.push_back(rule);
    for (const Expr &extent : spec.shape)
      if (std::optional<std::string> name = extent.asName())
        note(kernel.sizeNames, *name);
    if (std::optional<std::string> name = spec.shape.back().asName())
      note(kernel.rowNames, *name);
  }
  return signature;
}

std::unique_ptr<Declaration> readDeclaration(const std::string &text) {
  JsonField stored = JsonField::parse(text, "the recorded kernel");
  if (stored["version"].asInteger() != 1)
    stored["version"].mustBe("1 for this release of kernel-gen");
  auto kernel = std::make_shared<RecordedKernel>(RecordedKernel{
      text, identifierIn(stored["name"]), stored["settings"].str()});
  Signature signature = readTensors(stored["tensors"], *kernel);
  kernel->tolerance = stored["tolerance"].asNumber();
  kernel->leastScale = stored["least_scale"].asNumber();
  kernel->block = recorded::Block::read(stored);
  findSizes(kernel->block, kernel->sizes);
  std::set<size_t> used;
  findUnused(kernel->block, *kernel, used);

  About about{.name = std::string(customName), .kernels = kernel->name};
  for (const std::string &name : kernel->sizeNames)
    if (about.size.empty() || about.size == "batch")
      about.size = name;
  if (const Statement *tile = kernel->tile()) {
    about.scheduleFields = {"tile", "waves"};
    if (!tile->word.empty())
      about.scheduleFields.insert(
          about.scheduleFields.end(),
          {"slots", "band", "ahead", "atom", "persistent"});
  }
  CustomProblem defaults{kernel};
  for (const JsonField &each : stored["scalars"].elements(maxScalars))
    defaults.scalars.emplace_back(identifierIn(each["name"]),
                                  each["default"].asNumber());
  auto declaration = std::make_unique<Declaration>(
      declare<CustomProblem>(std::move(about), std::move(signature)));
  declaration->defaults = defaults;
  kernel->declaration = declaration.get();
  return declaration;
}

} // namespace

const Statement *RecordedKernel::tile() const {
  auto found = std::ranges::find(block.body, "tile", &Statement::op);
  return found == block.body.end() ? nullptr : &*found;
}

std::vector<const Statement *> RecordedKernel::grids() const {
  std::vector<const Statement *> found;
  for (const Statement &each : block.body)
    if (each.op == "grid")
      found.push_back(&each);
  return found;
}

const Declaration &declareCustom(const std::string &kernel) {
  static std::mutex mutex;
  static std::map<std::string, std::unique_ptr<Declaration>> known;
  std::scoped_lock lock(mutex);
  std::unique_ptr<Declaration> &declaration = known[kernel];
  if (!declaration)
    declaration = readDeclaration(kernel);
  return *declaration;
}

Problem readCustom(std::string_view text, const std::string &source) {
  JsonField stored = JsonField::parse(text, source);
  std::string kernel = stored["kernel"].str();
  return {declareCustom(kernel),
          {{"kernel", kernel}, {"lines", stored["lines"].str()}}};
}

Parameters CustomProblem::parameters() {
  Parameters list;
  addRecording(list, "kernel", kernel, "The recording").required();
  addRecording(list, "lines", lines, "Where its steps are").ofBuild();
  for (auto &[name, value] : scalars)
    list.nonNegative(name, value, "").addedLater().leastNumber = -FLT_MAX;
  list.schedule(schedule);
  return list;
}

void CustomProblem::check() const {
  std::set<std::string> names{"kind", "kernel", "lines", "schedule"};
  for (const auto &[name, value] : scalars)
    if (!names.insert(name).second)
      badInput("a scalar cannot be called ", quote(name));
}

} // namespace kernelgen
