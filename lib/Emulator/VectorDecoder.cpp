//===- VectorDecoder.cpp - Decodes vector ALU instructions ----------------===//

#include "Decoders.h"
#include "VectorAlu.h"

namespace kernelgen::emu {
namespace {

using Rest = VectorDestination::Rest;

constexpr Field lowHalf{0, 16}, highHalf{16, 16};

bool isNarrowFloat(Type type) {
  return type == Type::F32 || type == Type::F16 || type == Type::BF16;
}

/// A modifier such as `op_sel:[0,1,0]`, with an entry for each source.
class SourceFlags {
public:
  SourceFlags(Statement &statement, std::string_view name,
              bool fallback = false)
      : entries(statement.list(name)), fallback(fallback) {}

  bool operator[](size_t index) const {
    return index < entries.size() ? entries[index] : fallback;
  }
  size_t size() const { return entries.size(); }

private:
  std::vector<unsigned> entries;
  bool fallback;
};

/// Finds the operation, and takes `clamp` if it belongs to an integer one.
const VectorOperation *findOperation(Statement &statement,
                                     std::string_view name) {
  if (statement.arch().flushesMatrixSubnormals)
    if (const auto *flushing = VectorTable::find(std::string(name) + ".flush"))
      return flushing;
  const VectorOperation *plain = VectorTable::find(name);
  const VectorOperation *saturating =
      plain ? VectorTable::find(std::string(name) + ".clamp") : nullptr;
  return saturating && statement.flag("clamp") ? saturating : plain;
}

void takeDestinations(Statement &statement, std::string_view letters,
                      VectorStep &step) {
  for (char letter : letters) {
    if (Type(letter) == Type::Mask) {
      step.mask = statement.scalarDestination();
      continue;
    }
    VectorDestination &destination = step.destination;
    destination.type = Type(letter);
    destination.operand = statement.name().starts_with("s_") ||
                                  statement.name().starts_with("v_s_")
                              ? statement.scalarDestination()
                              : statement.vectorDestination();
    if (!isNarrowFloat(destination.type))
      continue;
    destination.clamp = statement.flag("clamp");
    destination.scale = static_cast<float>(statement.number("mul", 1)) /
                        static_cast<float>(statement.number("div", 1));
  }
}

VectorSource takeSource(Statement &statement, char letter,
                        const VectorStep &step) {
  switch (letter) {
  case 'D':
    return {step.destination.operand, step.destination.type};
  case 'N':
    return {.isLaneNumber = true};
  case 'T':
    return {Operand::immediate(statement.number("bitop3"))};
  case 'S': {
    SourceFlags isSigned(statement, "neg_lo");
    return {Operand::immediate(isSigned[0] + 2 * isSigned[1])};
  }
  case 'Z':
    return {};
  case 'V':
    return {statement.implicitMask(sgpr::vcc), Type::Mask};
  case char(Type::Mask):
    return {statement.hasRegister() ? statement.scalar()
                                    : statement.implicitMask(sgpr::vcc),
            Type::Mask};
  default:
    return {statement.operand(Type(letter), Slot(step.sources.size())),
            Type(letter)};
  }
}

/// Handles `.l`, `.h` and op_sel.
void selectHalves(Statement &statement, VectorStep &step) {
  SourceFlags high(statement, "op_sel");
  size_t listed = std::ranges::count_if(step.sources, [](const auto &source) {
    return source.type != Type::Mask && source.operand.slot < Slot::Dst;
  });
  VectorDestination &destination = step.destination;
  bool writesHigh = destination.operand.half == Half::High ||
                    (high.size() > listed && high[high.size() - 1]);
  for (size_t i = 0; i < step.sources.size(); ++i) {
    VectorSource &source = step.sources[i];
    bool isAccumulator = source.operand.slot == Slot::Dst;
    if (isAccumulator
            ? !writesHigh
            : source.operand.half != Half::High && !(i < listed && high[i]))
      continue;
    if (!is16Bit(source.type))
      unsupported("op_sel on a source that is not 16 bits wide");
    source.field = highHalf;
  }

  if (!is16Bit(destination.type)) {
    if (writesHigh)
      unsupported("op_sel on a destination that is not 16 bits wide");
    return;
  }
  // Where older operations clear the other half, those added with op_sel don't.
  bool takesOpSel = step.sources.size() == 3 ||
                    isOneOf(statement.name(), "v_add_i16 v_sub_i16");
  destination.field = writesHigh ? highHalf : lowHalf;
  destination.rest = statement.arch().clearsHighHalf && !takesOpSel
                         ? Rest::Cleared
                         : Rest::Kept;
}

std::optional<Field> takeSdwaField(Statement &statement,
                                   std::string_view name) {
  std::optional<std::string_view> text = statement.value(name);
  if (!text)
    return std::nullopt;
  for (auto [prefix, count] : {std::pair("BYTE_", 8), {"WORD_", 16}})
    if (consumePrefix(*text, prefix))
      return Field{static_cast<uint8_t>(count * parseInteger(*text)),
                   static_cast<uint8_t>(count)};
  return Field();
}

void applySdwa(Statement &statement, VectorStep &step) {
  for (size_t i = 0; i < std::min<size_t>(step.sources.size(), 2); ++i)
    if (auto field = takeSdwaField(statement, i ? "src1_sel" : "src0_sel"))
      step.sources[i].field = *field;
  if (auto field = takeSdwaField(statement, "dst_sel")) {
    std::optional<std::string_view> unused = statement.value("dst_unused");
    step.destination.field = *field;
    if (unused == "UNUSED_PAD")
      step.destination.rest = Rest::Cleared;
    else
      step.destination.rest =
          unused == "UNUSED_SEXT" ? Rest::SignExtended : Rest::Kept;
  }
}

/// `step` already holds the destinations.
void takeSources(Statement &statement, const VectorOperation &operation,
                 VectorStep &step) {
  step.loop = operation.loop;
  for (char letter : operation.sources)
    step.sources.push_back(takeSource(statement, letter, step));
  selectHalves(statement, step);
  applySdwa(statement, step);
  step.dpp = decodeDpp(statement);
}

VectorStep takeStep(Statement &statement, const VectorOperation &operation) {
  VectorStep step;
  takeDestinations(statement, operation.destinations, step);
  takeSources(statement, operation, step);
  return step;
}

VectorStep takeDualHalf(Statement &statement) {
  std::string_view name = statement.name();
  consumePrefix(name, "v_dual_");
  const VectorOperation *operation = VectorTable::find(name);
  if (!operation)
    unsupported("this instruction");
  return takeStep(statement, *operation);
}

/// Each source is an f32, or either half of a register.
Action decodeMixed(Statement &statement, const VectorOperation &operation) {
  SourceFlags high(statement, "op_sel"), narrow(statement, "op_sel_hi");
  Type narrowType = statement.name().ends_with("bf16") ? Type::BF16 : Type::F16;
  VectorStep step{.loop = operation.loop};
  takeDestinations(statement, operation.destinations, step);
  if (is16Bit(step.destination.type)) {
    step.destination.field =
        statement.name().starts_with("v_fma_mixhi") ? highHalf : lowHalf;
    step.destination.rest = Rest::Kept;
  }
  for (size_t i = 0; i < 3; ++i) {
    Type type = narrow[i] ? narrowType : Type::F32;
    step.sources.push_back(
        {statement.operand(type == Type::F16 ? type : Type::F32, Slot(i)), type,
         narrow[i] && high[i] ? highHalf : Field()});
  }
  return executeSteps(statement.arch(), {step});
}

/// One of the two values in a packed operand.
VectorSource packedSource(const Architecture &arch, Operand operand, Type type,
                          bool second) {
  if (is16Bit(type))
    return {operand, type, second ? highHalf : Field()};
  if (second && (operand.isVgpr() || !arch.repeatsPackedScalars)) {
    ++operand.index;
    operand.constant >>= 32;
  }
  operand.dwords = 1;
  return {operand, type};
}

/// A packed instruction is the plain one, done twice.
Action decodePacked(Statement &statement, const VectorOperation &operation) {
  std::array selects = {SourceFlags(statement, "op_sel"),
                        SourceFlags(statement, "op_sel_hi", true)};
  std::array negations = {SourceFlags(statement, "neg_lo"),
                          SourceFlags(statement, "neg_hi")};
  VectorStep shared{.loop = operation.loop};
  takeDestinations(statement, operation.destinations, shared);
  std::vector steps = {shared, shared};
  for (size_t i = 0; i < operation.sources.size(); ++i) {
    if (operation.sources[i] == 'D')
      unsupported("this instruction");
    auto type = Type(operation.sources[i]);
    // An inline bf16 constant is an f32, and op_sel must pick its top half.
    Operand operand =
        statement.operand(type == Type::BF16 ? Type::F32 : type, Slot(i));
    for (unsigned half = 0; half < 2; ++half) {
      operand.negate = negations[half][i];
      steps[half].sources.push_back(
          packedSource(statement.arch(), operand, type, selects[half][i]));
    }
  }
  if (is16Bit(shared.destination.type)) {
    steps[0].destination.field = lowHalf;
    steps[1].destination.field = highHalf;
    steps[1].destination.rest = Rest::Kept;
  } else {
    ++steps[1].destination.operand.index;
  }
  return executeSteps(statement.arch(), std::move(steps));
}

/// Takes one dword from each of its two sources.
Action decodePackedMove(Statement &statement) {
  SourceFlags second(statement, "op_sel");
  statement.value("op_sel_hi");
  std::vector<VectorStep> steps(2);
  Operand destination = statement.vectorDestination();
  for (unsigned i = 0; i < 2; ++i) {
    steps[i].loop = VectorTable::find("mov_b32")->loop;
    steps[i].destination.operand = destination;
    steps[i].sources = {packedSource(statement.arch(),
                                     statement.operand(Type::B32, Slot(i)),
                                     Type::B32, second[i])};
    ++destination.index;
  }
  return executeSteps(statement.arch(), std::move(steps));
}

/// s_cmp sets SCC. v_cmpx sets EXEC, and on gfx9 a mask as well.
Action decodeSpecialComparison(Statement &statement, std::string_view test,
                               bool isScalar) {
  const VectorOperation *operation = VectorTable::find(strCat("cmp_", test));
  if (!operation)
    return {};
  VectorStep step{.setsExec = !isScalar, .setsScc = isScalar};
  if (!isScalar && statement.arch().comparesToMaskAndExec)
    step.mask = statement.scalarDestination();
  if (!isScalar)
    statement.implicitMask(sgpr::exec, /*isWritten=*/true);
  takeSources(statement, *operation, step);
  return executeSteps(statement.arch(), {step});
}

} // namespace

Action decodeVectorAlu(Statement &statement) {
  std::string_view name = statement.name();
  bool isScalarFloat = name.starts_with("s_") &&
                       (name.ends_with("_f32") || name.ends_with("_f16") ||
                        name.starts_with("s_cvt_"));
  if (!consumePrefix(name, "v_s_") &&
      !consumePrefix(name, isScalarFloat ? "s_" : "v_"))
    return {};

  if (name.starts_with("dual_")) {
    VectorStep first = takeDualHalf(statement);
    statement.startSecondHalf();
    return executeSteps(statement.arch(), {first, takeDualHalf(statement)});
  }
  if (name == "pk_mov_b32")
    return decodePackedMove(statement);
  if (consumePrefix(name, isScalarFloat ? "cmp_" : "cmpx_"))
    return decodeSpecialComparison(statement, name, isScalarFloat);

  bool isPacked = consumePrefix(name, "pk_");
  const VectorOperation *operation = findOperation(statement, name);
  if (!operation)
    return {};
  if (isPacked)
    return decodePacked(statement, *operation);
  if (name.starts_with("fma_mix"))
    return decodeMixed(statement, *operation);
  VectorStep step = takeStep(statement, *operation);
  if (const auto *limiting = VectorTable::find(std::string(name) + ".ovfl"))
    step.limitingLoop = limiting->loop;
  return executeSteps(statement.arch(), {step});
}

} // namespace kernelgen::emu
