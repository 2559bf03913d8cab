//===- VectorAlu.cpp - Executes vector ALU instructions -------------------===//

#include "VectorAlu.h"

#include <numeric>

namespace kernelgen::emu {
namespace {

struct Scratch {
  alignas(32) PerLane<u32> low;
  alignas(32) PerLane<u32> high;
};

constexpr PerLane<u32> laneNumbers = [] {
  PerLane<u32> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

/// Each lane's bit in its half of a mask.
constexpr std::array<u32, 32> laneBits = [] {
  std::array<u32, 32> bits{};
  for (unsigned lane = 0; lane < 32; ++lane)
    bits[lane] = 1U << lane;
  return bits;
}();

/// Works in blocks of 32 lanes, which the host compiler unrolls in full.
template <typename Function>
[[gnu::always_inline]] inline void generate(PerLane<u32> &to, unsigned lanes,
                                            Function valueOfLane) {
  for (size_t block = 0; block < lanes; block += 32)
#pragma clang loop vectorize(assume_safety)
    for (size_t lane = 0; lane < 32; ++lane)
      to[block + lane] = valueOfLane(block + lane);
}

/// Applies `function` to each lane of `values`, and points that at the result.
template <typename Function>
[[gnu::always_inline]] inline void transform(const u32 *&values,
                                             PerLane<u32> &to, unsigned lanes,
                                             Function function) {
  generate(to, lanes,
           [&, from = values](size_t lane) { return function(from[lane]); });
  values = to.data();
}

[[gnu::always_inline]] inline const u32 *broadcast(u32 value, PerLane<u32> &to,
                                                   unsigned lanes) {
  generate(to, lanes, [value](unsigned) { return value; });
  return to.data();
}

[[gnu::always_inline]] inline const u32 *unpackMask(u64 mask, PerLane<u32> &to,
                                                    unsigned lanes) {
  for (size_t block = 0; block < lanes; block += 32)
    for (size_t lane = 0; lane < 32; ++lane)
      to[block + lane] = static_cast<u32>(mask >> block) & laneBits[lane];
  return to.data();
}

[[gnu::always_inline]] inline u64 packMask(const PerLane<u32> &flags,
                                           unsigned lanes) {
  u64 mask = 0;
  for (size_t block = 0; block < lanes; block += 32) {
    u32 half = 0;
    for (size_t lane = 0; lane < 32; ++lane)
      half |= flags[block + lane] & laneBits[lane];
    mask |= u64{half} << block;
  }
  return mask;
}

/// Selects the field, applies the sign modifiers, and widens to 32 bits.
[[gnu::always_inline]] inline void applyModifiers(const Wave &wave,
                                                  const VectorSource &source,
                                                  SourceLanes &values,
                                                  Scratch &scratch) {
  auto apply = [&](auto function) {
    transform(values.low, scratch.low, wave.lanes, function);
  };
  const Operand &operand = source.operand;
  if (source.field.count < 32) {
    unsigned down = 32 - source.field.count, up = down - source.field.first;
    if (operand.signExtend)
      apply([=](u32 x) { return static_cast<i32>(x << up) >> down; });
    else
      apply([=](u32 x) { return x << up >> down; });
  }
  if (operand.negate || operand.absolute) {
    u32 sign = is16Bit(source.type) ? 0x8000 : 0x80000000;
    auto setSign = [keep = operand.absolute ? ~sign : ~0U,
                    flip = operand.negate ? sign : 0](u32 x) {
      return (x & keep) ^ flip;
    };
    if (is64Bit(source.type))
      transform(values.high, scratch.high, wave.lanes, setSign);
    else
      apply(setSign);
  }
  switch (source.type) {
  case Type::U16:
  case Type::F16Bits:
    return apply([](u32 x) { return x & 0xFFFF; });
  case Type::I16:
    return apply([](u32 x) { return static_cast<i32>(x << 16) >> 16; });
  case Type::F16:
    return apply([](u32 x) { return std::bit_cast<u32>(widenF16(x)); });
  case Type::BF16:
    return apply([](u32 x) { return x << 16; });
  case Type::F32:
    if (wave.flushesF32Inputs())
      apply([](u32 x) { return flushSubnormal(x); });
    return;
  default:
    return;
  }
}

[[gnu::always_inline]] inline SourceLanes
fetch(Wave &wave, const VectorSource &source, Scratch &scratch) {
  const Operand &operand = source.operand;
  SourceLanes values;
  if (operand.isVgpr()) {
    values.low = wave.vgpr(operand);
    values.high = values.low + wave.lanes;
  } else if (source.isLaneNumber) {
    return {laneNumbers.data()};
  } else if (source.type == Type::Mask) {
    return {unpackMask(wave.read(operand), scratch.low, wave.lanes)};
  } else {
    u64 value = wave.read(operand);
    values.low = broadcast(value, scratch.low, wave.lanes);
    if (is64Bit(source.type))
      values.high = broadcast(value >> 32, scratch.high, wave.lanes);
  }
  applyModifiers(wave, source, values, scratch);
  return values;
}

/// Returns the lanes that may be written.
[[gnu::always_inline]] inline u64 shuffle(const Wave &wave, const Dpp &dpp,
                                          bool wide, SourceLanes &values,
                                          Scratch &scratch) {
  u64 readable = dpp.readsInactiveLanes ? wave.allLanes() : wave.exec();
  u64 valid = dpp.hasSource;
  if (readable != wave.allLanes())
    forEachLane(valid & wave.allLanes(), [&](unsigned lane) {
      valid ^= bitField(~readable, dpp.sourceLane[lane], 1) << lane;
    });
  auto move = [&](const u32 *from, PerLane<u32> &to) {
    generate(to, wave.lanes,
             [&](size_t lane) { return from[dpp.sourceLane[lane]]; });
    forEachLane(~valid & wave.allLanes(), [&](unsigned lane) { to[lane] = 0; });
  };
  move(values.low, scratch.low);
  if (wide)
    move(values.high, scratch.high);
  values = {scratch.low.data(), scratch.high.data()};
  return dpp.writableLanes & (dpp.readsZero ? wave.allLanes() : valid);
}

/// Returns the lanes to write.
[[gnu::always_inline]] inline u64 compute(Wave &wave, const VectorStep &step,
                                          Results &results) {
  std::array<Scratch, maxSources + 1> scratch;
  Sources values;
  for (unsigned i = 0; const VectorSource &source : step.sources) {
    values[i] = fetch(wave, source, scratch[i]);
    ++i;
  }
  u64 active = wave.exec();
  if (step.dpp)
    active &= shuffle(wave, *step.dpp, is64Bit(step.sources[0].type), values[0],
                      scratch.back());
  bool limits = step.limitingLoop && wave.limitsOverflow();
  (limits ? step.limitingLoop : step.loop)(values, results, wave.lanes);
  return active;
}

/// Applies the output modifiers, and narrows to the destination's type.
[[gnu::always_inline]] inline void
finishResults(const Wave &wave, const VectorDestination &destination,
              PerLane<u32> &results) {
  auto apply = [&, values = static_cast<const u32 *>(results.data())](
                   auto function) mutable {
    transform(values, results, wave.lanes, function);
  };
  if (destination.scale != 1)
    apply([scale = destination.scale](u32 x) {
      return canonicalBits(
          asFloat(flushSubnormal(canonicalBits(asFloat(x) * scale))) + 0.0F);
    });
  if (destination.clamp)
    apply([](u32 x) {
      return asFloat(x) > 0 ? canonicalBits(std::min(asFloat(x), 1.0F)) : 0;
    });
  if (destination.type == Type::F16 && wave.limitsOverflow())
    apply([](u32 x) { return narrowToF16(limitToF16(asFloat(x))); });
  else if (destination.type == Type::F16)
    apply([](u32 x) { return narrowToF16(asFloat(x)); });
  else if (destination.type == Type::BF16)
    apply([](u32 x) { return narrowToBf16(asFloat(x)); });
  else if (destination.type == Type::F32 && wave.flushesF32Results())
    apply([](u32 x) { return flushSubnormal(x); });
  else if (is16Bit(destination.type))
    apply([](u32 x) { return x & 0xFFFF; });
}

[[gnu::always_inline]] inline void
writeVgprs(Wave &wave, const VectorDestination &destination, Results &results,
           u64 active) {
  u32 *to = wave.vgpr(destination.operand);
  if (auto [first, count] = destination.field; count < 32) {
    using Rest = VectorDestination::Rest;
    u32 field = lowBits(count) << first;
    u32 kept = destination.rest == Rest::Kept ? ~field : 0;
    u32 written = destination.rest == Rest::SignExtended ? ~0U : field;
    unsigned up = 32 - count;
    generate(results.low, wave.lanes, [&, first = first](size_t lane) {
      u32 extended = static_cast<i32>(results.low[lane] << up) >> up;
      return (extended << first & written) | (to[lane] & kept);
    });
  }
  wave.writeLanes(to, results.low.data(), active);
  if (is64Bit(destination.type))
    wave.writeLanes(to + wave.lanes, results.high.data(), active);
}

[[gnu::always_inline]] inline void commit(Wave &wave, const VectorStep &step,
                                          Results &results, u64 active) {
  const VectorDestination &destination = step.destination;
  if (!destination.operand.isNone()) {
    finishResults(wave, destination, results.low);
    if (destination.operand.isVgpr())
      writeVgprs(wave, destination, results, active);
    else
      wave.write(destination.operand, results.low[0]);
  }
  if (step.setsScc)
    wave.scc = results.flags[0];
  if (step.mask.isNone() && !step.setsExec)
    return;
  u64 flags = packMask(results.flags, wave.lanes) & active;
  wave.write(step.mask, flags);
  if (step.setsExec)
    wave.write(wave.maskOperand(sgpr::exec), flags);
}

/// Every step reads its sources before any writes.
void execute(Wave &wave, std::span<const VectorStep> steps) {
  std::array<Results, 2> results;
  std::array<u64, 2> active;
  for (size_t i = 0; i < steps.size(); ++i)
    active[i] = compute(wave, steps[i], results[i]);
  for (size_t i = 0; i < steps.size(); ++i)
    commit(wave, steps[i], results[i], active[i]);
}

using Executor = void (*)(Wave &, std::span<const VectorStep>);
const Executor executeAny = forThisHost<execute>();

bool isPlain(const VectorSource &source) {
  const Operand &operand = source.operand;
  return !source.isLaneNumber && !operand.negate && !operand.absolute &&
         !operand.signExtend &&
         (source.type == Type::B32 || source.type == Type::F32 ||
          source.type == Type::Mask);
}

bool isPlain(const VectorStep &step) {
  const VectorDestination &to = step.destination;
  bool writesOnlyVgpr = to.operand.isVgpr() && step.mask.isNone() &&
                        to.field.count == 32 && to.scale == 1 && !to.clamp &&
                        (to.type == Type::B32 || to.type == Type::F32);
  bool writesOnlyMask = to.operand.isNone() && !step.setsExec && !step.setsScc;
  bool movesWholeRows =
      !step.dpp || (step.dpp->hasSource & step.dpp->writableLanes) == ~u64{0};
  return (writesOnlyVgpr || writesOnlyMask) && movesWholeRows &&
         !step.limitingLoop &&
         std::ranges::all_of(step.sources,
                             [](auto &from) { return isPlain(from); });
}

/// Most instructions work on 32 bits in every lane, with few modifiers. This
/// does what `execute` does for those, with few branches for the host to
/// mispredict.
template <unsigned Lanes, size_t Steps, size_t SourceCount>
void executePlain(Wave &wave, std::span<const VectorStep> steps) {
  if (wave.exec() != lowBits(Lanes) || wave.flushesF32Inputs() ||
      wave.flushesF32Results())
    return executeAny(wave, steps);
  std::array<Results, Steps> results;
#pragma GCC unroll 2
  for (size_t i = 0; i < Steps; ++i) {
    std::array<Scratch, SourceCount> scratch;
    Sources values;
#pragma GCC unroll 3
    for (size_t j = 0; j < SourceCount; ++j) {
      if (Steps > 1 && j == steps[i].sources.size())
        break;
      const VectorSource &source = steps[i].sources[j];
      if (source.operand.isVgpr())
        values[j].low = wave.vgpr(source.operand);
      else if (source.type == Type::Mask)
        values[j].low =
            unpackMask(wave.read(source.operand), scratch[j].low, Lanes);
      else
        values[j].low =
            broadcast(wave.read(source.operand), scratch[j].low, Lanes);
      if (auto [first, count] = source.field; count < 32)
        transform(values[j].low, scratch[j].low, Lanes,
                  [first, kept = (1U << count) - 1](u32 x) {
                    return x >> first & kept;
                  });
    }
    if (const std::optional<Dpp> &dpp = steps[i].dpp) {
      generate(scratch[0].high, Lanes, [&](size_t lane) {
        return values[0].low[dpp->sourceLane[lane]];
      });
      values[0].low = scratch[0].high.data();
    }
    steps[i].loop(values, results[i], Lanes);
  }
  if (steps[0].destination.operand.isNone())
    return wave.write(steps[0].mask, packMask(results[0].flags, Lanes));
  for (size_t i = 0; i < Steps; ++i)
    std::memcpy(wave.vgpr(steps[i].destination.operand), &results[i].low,
                Lanes * sizeof(u32));
}

template <unsigned Lanes>
Executor choosePlain(std::span<const VectorStep> steps) {
  if (steps.size() > 1)
    return forThisHost<executePlain<Lanes, 2, maxSources>>();
  return std::array{forThisHost<executePlain<Lanes, 1, 1>>(),
                    forThisHost<executePlain<Lanes, 1, 2>>(),
                    forThisHost<executePlain<Lanes, 1, 3>>(),
                    forThisHost<executePlain<Lanes, 1, 4>>()}
      .at(steps[0].sources.size() - 1);
}

} // namespace

Action executeSteps(const Architecture &arch, std::vector<VectorStep> steps) {
  Executor run = executeAny;
  if (std::ranges::all_of(steps, [](auto &step) { return isPlain(step); }))
    run = arch.waveSize == 32 ? choosePlain<32>(steps) : choosePlain<64>(steps);
  return [steps = std::move(steps), run](Wave &wave) { run(wave, steps); };
}

} // namespace kernelgen::emu
