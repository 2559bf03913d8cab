//===- Costs.cpp - What each instruction takes and waits for --------------===//
//
// Instructions are priced by their names, not by the emulator's decoders, so
// that a kernel which cannot be emulated can still be estimated.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"

#include "../Statement.h"
#include "kernelgen/CodeObject/Route.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <charconv>

namespace kernelgen::timing {
namespace {

using emu::consumePrefix;
using emu::consumeSuffix;
using emu::isOneOf;

// RDNA multiplies matrices on its VALU.
constexpr unsigned throughout = 1 << 10;

// Matrix rates follow from AMD's cycles for each instruction, and LDS rates
// from the banks. The latencies, and the path of gfx1250, are assumptions.
// clang-format off
//                        issue latency trans holds       f32  16    i8    fp8    4      LDS  path counters
constexpr Pipeline gfx90a {4,   4, 4,   16,   4,          64,  256,  256,  0,     0,     128, 64,  false, false};
constexpr Pipeline gfx942 {4,   4, 4,   16,   4,          64,  512,  1024, 1024,  0,     128, 64,  false, false};
constexpr Pipeline gfx950 {4,   4, 4,   8,    8,          64,  1024, 2048, 2048,  4096,  256, 64,  false, false};
constexpr Pipeline gfx11  {1,   5, 2,   4,    throughout, 0,   256,  256,  0,     512,   256, 128, true,  false};
constexpr Pipeline gfx12  {1,   5, 2,   4,    throughout, 0,   512,  1024, 1024,  2048,  256, 128, true,  true};
constexpr Pipeline gfx1250{1,   5, 2,   2,    1,          128, 2048, 2048, 8192,  16384, 256, 128, true,  true};
// clang-format on

constexpr unsigned firstAgpr = 1024, firstSgpr = 1280;

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The number that `text` starts with, or 0.
unsigned leadingNumber(std::string_view text) {
  int base = consumePrefix(text, "0x") ? 16 : 10;
  unsigned value = 0;
  std::from_chars(text.begin(), text.end(), value, base);
  return value;
}

std::optional<Registers> parseRegisters(std::string_view word, unsigned bank) {
  consumePrefix(word, "-");
  consumePrefix(word, "|");
  unsigned base = 0;
  if (consumePrefix(word, "v"))
    base = 256 * bank;
  else if (consumePrefix(word, "a"))
    base = firstAgpr;
  else if (consumePrefix(word, "s"))
    base = firstSgpr;
  else
    return std::nullopt;
  bool isRange = consumePrefix(word, "[");
  if (word.empty() || word[0] < '0' || word[0] > '9')
    return std::nullopt;
  unsigned first = leadingNumber(word);
  unsigned last =
      isRange ? leadingNumber(word.substr(word.find(':') + 1)) : first;
  if (last < first || base + last >= registers)
    return std::nullopt;
  return Registers{base + first, last - first + 1};
}

/// What one lane moves. A narrower access takes as long as a dword.
unsigned laneBytes(std::string_view name) {
  unsigned bytes = has(name, "x4") || has(name, "b128")  ? 16
                   : has(name, "x3") || has(name, "b96") ? 12
                   : has(name, "x2") || has(name, "b64") ? 8
                                                         : 4;
  bool isPair = has(name, "read2") || has(name, "write2") || has(name, "2addr");
  return isPair ? 2 * bytes : bytes;
}

/// Flops in a cycle; 0 if they are not known.
unsigned matrixRate(const Pipeline &pipeline,
                    std::span<const std::string_view> words) {
  std::string_view name = words[0];
  if (startsWithAny(name, {"v_smfmac", "v_swmmac"}) || has(name, "f64") ||
      has(name, "xf32"))
    return 0;
  // The operands' type follows the shape.
  std::string_view type = name.substr(name.rfind('x'));
  if (has(type, "f8f6f4")) {
    // Both are fp8 unless modifiers say otherwise. gfx950 is as quick with fp6
    // as with fp4.
    auto narrow = std::ranges::count_if(words, [](std::string_view word) {
      return word.ends_with("_FMT_FP4") ||
             ((consumePrefix(word, "cbsz:") || consumePrefix(word, "blgp:")) &&
              leadingNumber(word) >= 2);
    });
    return narrow == 2 ? pipeline.flops4 : pipeline.flopsFloat8;
  }
  return has(type, "f16")                       ? pipeline.flops16
         : has(type, "f32")                     ? pipeline.flops32
         : has(type, "i8") || has(type, "iu8")  ? pipeline.flopsInt8
         : has(type, "fp8") || has(type, "bf8") ? pipeline.flopsFloat8
                                                : pipeline.flops4;
}

} // namespace

const Pipeline &pipelineOf(std::string_view arch) {
  return arch == "gfx90a"            ? gfx90a
         : arch == "gfx942"          ? gfx942
         : arch == "gfx950"          ? gfx950
         : arch == "gfx1250"         ? gfx1250
         : arch.starts_with("gfx11") ? gfx11
                                     : gfx12;
}

void Pricer::addOperands(Step &step, Words words, bool hasResult) const {
  // The banks of the three sources come first, and then the result's.
  constexpr unsigned resultSlot = 3;
  unsigned slot = hasResult ? resultSlot : 0;
  bool isResult = hasResult;
  for (size_t at = 1; at < words.size(); ++at) {
    if (words[at] == "::") {
      ++at;
      slot = resultSlot;
      isResult = true;
      continue;
    }
    unsigned bank = isResult || slot < resultSlot ? banks >> 2 * slot & 3 : 0;
    if (std::optional<Registers> named = parseRegisters(words[at], bank))
      (isResult ? step.writes : step.reads).push_back(*named);
    slot = isResult ? 0 : slot + 1;
    isResult = false;
  }
}

void Pricer::addLimit(Step &step, std::string_view counter,
                      unsigned left) const {
  static constexpr std::pair<std::string_view, Queue> names[] = {
      {"vmcnt loadcnt", Queue::Load}, {"vscnt storecnt", Queue::Store},
      {"lgkmcnt dscnt", Queue::Lds},  {"kmcnt", Queue::Scalar},
      {"asynccnt", Queue::Async},     {"tensorcnt", Queue::Tensor}};
  for (auto [spellings, queue] : names)
    if (isOneOf(counter, spellings))
      step.limits.emplace_back(queue, left);
}

Step Pricer::priceScalar(Words words) {
  std::string_view name = words[0];
  unsigned number = leadingNumber(words.back());
  Step step{.issue = pipeline.issue};
  if (name == "s_waitcnt") {
    for (std::string_view word : words.subspan(1))
      addLimit(step, word.substr(0, word.find('(')),
               leadingNumber(word.substr(word.find('(') + 1)));
  } else if (consumePrefix(name, "s_waitcnt_") ||
             consumePrefix(name, "s_wait_")) {
    bool alsoLds = consumeSuffix(name, "_dscnt");
    addLimit(step, name, alsoLds ? number >> 8 & 63 : number);
    if (alsoLds)
      addLimit(step, "dscnt", number & 63);
  } else if (name == "s_endpgm") {
    for (size_t queue = 0; queue < queues; ++queue)
      step.limits.emplace_back(static_cast<Queue>(queue), 0);
  } else if (name == "s_nop") {
    step.issue *= (number & 15) + 1;
  } else if (name == "s_setprio") {
    step.priority = number;
  } else if (isOneOf(name, "s_delay_alu s_clause s_set_vgpr_msb")) {
    step.issue = 0;
    if (name == "s_set_vgpr_msb")
      banks = number & 255;
  } else if (isOneOf(name, "s_barrier s_barrier_wait")) {
    step.kind = Kind::AwaitBarrier;
  } else if (name.starts_with("s_barrier_signal")) {
    step.kind = Kind::Signal;
  } else if (startsWithAny(name, {"s_load", "s_buffer_load"})) {
    step.kind = Kind::ScalarLoad;
    step.queue = pipeline.hasScalarCounter ? Queue::Scalar : Queue::Lds;
  } else {
    step.kind = Kind::Salu;
    step.holds = pipeline.issue;
    step.latency = pipeline.saluLatency;
    addOperands(step, words, !startsWithAny(name, {"s_cmp", "s_bitcmp"}));
  }
  return step;
}

Step Pricer::priceVector(Words words, uint64_t flops) const {
  Step step{.kind = flops ? Kind::Matrix : Kind::Valu,
            .issue = pipeline.issue,
            .holds = pipeline.issue,
            .flops = flops};
  addOperands(step, words, true);
  if (flops) {
    unsigned rate = matrixRate(pipeline, words);
    step.holds = rate ? flops / rate : 0;
    // gfx950 runs the shallower instructions of gfx942 no faster than it does.
    if (&pipeline == &gfx950 && rate)
      step.holds = std::max(step.holds, has(words[0], "_32x32x")   ? 32U
                                        : has(words[0], "_16x16x") ? 16U
                                                                   : 8U);
    step.latency = step.holds;
    return step;
  }
  if (startsWithAny(words[0], {"v_exp", "v_log", "v_rcp", "v_rsq", "v_sqrt",
                               "v_sin", "v_cos", "v_tanh"}))
    step.holds = pipeline.transcendental;
  else if (startsWithAny(words[0], {"v_mul_lo_u32", "v_mul_hi_", "v_mad_u64",
                                    "v_mad_i64", "v_mad_co_"}))
    step.holds *= 4;
  step.latency = step.holds - pipeline.issue + pipeline.valuLatency;
  return step;
}

Step Pricer::priceAccess(Words words) const {
  std::string_view name = words[0];
  bool isStore =
      has(name, "store") || has(name, "write") || has(name, "atomic");
  Step step{.kind = Kind::Memory,
            .issue = pipeline.issue,
            .bytes = waveSize * laneBytes(name)};
  if (name.starts_with("ds_")) {
    step.kind = Kind::Lds;
    step.queue = Queue::Lds;
  } else if (name.starts_with("tensor_")) {
    // Its size is in registers.
    step.bytes = 0;
    step.queue = Queue::Tensor;
  } else if (has(name, "async")) {
    step.queue = Queue::Async;
  } else if (isStore && pipeline.hasStoreCounter) {
    step.queue = Queue::Store;
  }
  bool fillsLds = has(name, "lds") || words.back() == "lds";
  addOperands(step, words, !isStore && !fillsLds);
  step.writes.clear();
  return step;
}

std::vector<Step> Pricer::price(std::span<const DecodedInstruction> code,
                                std::span<const size_t> path) {
  std::vector<Step> steps;
  for (size_t at : path) {
    std::vector<std::string_view> words = emu::splitWords(code[at].text);
    std::string_view name = code[at].mnemonic();
    if (name == "s_barrier")
      steps.push_back({.kind = Kind::Signal});
    if (name.starts_with("s_"))
      steps.push_back(priceScalar(words));
    else if (name.starts_with("v_"))
      steps.push_back(priceVector(words, matrixFlopsOf(code[at])));
    else if (name.starts_with("ds_") || has(name, "load") ||
             has(name, "store") || has(name, "atomic"))
      steps.push_back(priceAccess(words));
    else
      steps.push_back({.issue = pipeline.issue});
  }
  return steps;
}

} // namespace kernelgen::timing
