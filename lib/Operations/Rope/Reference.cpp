//===- Reference.cpp - Rotary positions and cache writes, plainly ---------===//

#include "Operation.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Math.h"

#include <numbers>
#include <numeric>
#include <utility>

namespace kernelgen {
namespace {

using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

Floats floatsOf(DataType type, const Bytes &bytes) {
  Floats values(bytes.size() / bytesOf(type));
  decodeFloats(type, bytes, values);
  return values;
}

/// One call: its inputs, and what must become of them.
class RopeTrial {
public:
  RopeTrial(const RopeFields &p, const std::vector<HeadSteps> &all,
            const CallContents &contents, Invocation &call, Random &random)
      : p(p), all(all), contents(contents), call(call), random(random),
        tokens(contents.size("tokens")) {}

  Verdict run() {
    for (const auto &[name, values] : contents.indices)
      writeAll(call, name, std::span(values));
    if (p.rotaryDim != 0)
      fillAngles();
    for (const HeadSteps &steps : all)
      fillHeads(steps);
    Verdict verdict;
    if (!runCall(call, verdict))
      return verdict;
    for (const HeadSteps &steps : all) {
      judgeRows(
          call,
          {steps.tensor, p.type, steps.width,
           steps.changesTensor() ? toleranceOf(p.type) : 0},
          [&](int64_t row) { return expectedHead(steps, row); }, verdict);
      if (!steps.cache.empty())
        expectInCache(steps);
    }
    for (const auto &[name, expected] : caches)
      verdict.judgeIntegers(name, DataType::U8,
                            call.buffer(name).readAll<std::byte>(), expected);
    return verdict;
  }

private:
  void give(const std::string &name, DataType type, Floats values) {
    Bytes bytes(values.size() * bytesOf(type));
    encodeFloats(type, values, bytes);
    writeAll<std::byte>(call, name, bytes);
    given[name] = floatsOf(type, bytes);
  }

  Floats noise(int64_t count, float low, float high) {
    Floats values(count);
    for (float &value : values)
      value = random.between(low, high);
    return values;
  }

  void fillAngles() {
    Floats table;
    for (int64_t row = 0; row < contents.size("max_positions"); ++row) {
      Floats angles = noise(p.rotaryDim / 2, 0, 2 * std::numbers::pi_v<float>);
      for (float angle : angles)
        table.push_back(std::cos(angle));
      for (float angle : angles)
        table.push_back(std::sin(angle));
    }
    give("cos_sin", DataType::F32, table);
  }

  /// Heads are in turn ordinary, so small that eps counts and codes are
  /// subnormal, and so large that codes clamp.
  void fillHeads(const HeadSteps &steps) {
    Floats heads = noise(tokens * steps.heads * steps.width, -2, 3);
    for (size_t i = 0; i < heads.size(); ++i)
      heads[i] *= std::array{1.0F, 1e-3F, 1e3F}[i / steps.width % 3];
    if (!steps.changesTensor() && !heads.empty())
      std::ranges::copy(std::array{INFINITY, -INFINITY, -0.0F, NAN},
                        heads.begin());
    give(steps.tensor, p.type, heads);
    if (!steps.weight.empty())
      give(steps.weight, p.type, noise(steps.width, -2, 2));
    if (!steps.scale.empty())
      give(steps.scale, DataType::F32, noise(1, 0.01, 0.5));
    if (steps.cache.empty())
      return;
    call.buffer(steps.cache).poison();
    caches[steps.cache] = call.buffer(steps.cache).readAll<std::byte>();
  }

  Floats expectedHead(const HeadSteps &steps, int64_t row) const {
    auto start = given.at(steps.tensor).begin() + row * steps.width;
    Floats head(start, start + steps.width);
    if (!steps.weight.empty()) {
      double factor = 1 / std::sqrt(meanSquare(head) + p.eps);
      for (size_t i = 0; i < head.size(); ++i)
        head[i] *= factor * (given.at(steps.weight)[i] + p.unitOffset);
    }
    if (steps.rotary == 0)
      return head;
    int64_t position = contents.indicesOf("positions")[row / steps.heads];
    if (position < 0 || position >= contents.size("max_positions"))
      return head;
    Row angles = Row(given.at("cos_sin")).subspan(position * steps.rotary);
    for (int64_t i = 0, pairs = steps.rotary / 2; i < pairs; ++i) {
      float &a = head[p.interleaved ? 2 * i : i];
      float &b = head[p.interleaved ? 2 * i + 1 : pairs + i];
      double cos = angles[i], sin = angles[pairs + i];
      std::tie(a, b) = std::pair(a * cos - b * sin, b * cos + a * sin);
    }
    return head;
  }

  /// The cache must hold, to the bit, what the call left in the tensor.
  void expectInCache(const HeadSteps &steps) {
    Bytes heads = call.buffer(steps.tensor).readAll<std::byte>();
    if (!steps.scale.empty()) {
      Floats values = floatsOf(p.type, std::exchange(heads, {}));
      Coding coding =
          p.cacheType == DataType::F8E4M3 ? Coding::E4M3 : Coding::E4M3Fnuz;
      for (float value : values)
        heads.push_back(
            std::byte{nearestByte(coding, value / given.at(steps.scale)[0])});
    }
    Bytes &cache = caches.at(steps.cache);
    int64_t slotCount = contents.size("pages") * p.pageSize;
    int64_t bytes = steps.heads * steps.width * bytesOf(p.cacheType);
    for (int64_t token = 0; token < tokens; ++token)
      if (int64_t slot = contents.indicesOf("slot_mapping")[token];
          slot >= 0 && slot < slotCount)
        std::copy_n(&heads[token * bytes], bytes,
                    &cache[slot * (cache.size() / slotCount) +
                           steps.cacheCol * bytesOf(p.cacheType)]);
  }

  const RopeFields &p;
  const std::vector<HeadSteps> &all;
  const CallContents &contents;
  Invocation &call;
  Random &random;
  int64_t tokens;
  std::map<std::string, Floats> given;
  std::map<std::string, Bytes> caches;
};

class RopeReference : public Reference {
public:
  template <typename Fields>
  explicit RopeReference(const Fields &fields)
      : Reference(fields), p(problem.as<Fields>()), all(fields.steps()) {}

  /// Without gaps, and with gaps and the axes in two orders.
  void verify(Verifier &verifier) const override {
    for (int64_t variety = 0; variety < 3; ++variety) {
      CallContents contents = contentsOf(
          verifier.dispatcher, {.size = std::array{1, 19, 12}[variety],
                                .seed = uint64_t(verifier.random.below(1000)),
                                .isAwkward = true});
      Trial &trial = verifier.addTrial(contents.sizes);
      InvocationOptions options = verifier.optionsFor(trial);
      trial.strided = variety != 0;
      for (const TensorSpec &tensor : problem.tensors())
        if (tensor.strided && trial.strided)
          options.layouts[tensor.name] =
              layOut(tensor.type, shapeOf(tensor, contents.sizes),
                     Spacing::Aligned, variety + std::ssize(options.layouts));
      Invocation call(verifier.program, contents.sizes, options);
      trial.verdict = RopeTrial(p, all, contents, call, verifier.random).run();
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    Invocation call(program, contents.sizes);
    return RopeTrial(p, all, contents, call, random).run();
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    checkNoBatch(workload);
    int64_t tokens = workload.size;
    int64_t pages = p.pageSize ? divideUp(tokens, p.pageSize) + 1 : 0;
    CallContents contents{dispatcher.bindSizes(Sizes{
        {"tokens", tokens}, {"max_positions", tokens + 3}, {"pages", pages}})};
    Random random(workload.seed);
    // Distinct values below `end`, with both ends among them.
    auto draw = [&](int64_t end) {
      std::vector<int32_t> values(end);
      std::iota(values.begin(), values.end(), 0);
      std::swap(values[1], values.back());
      random.shuffle(std::span(values).subspan(2));
      values.resize(tokens);
      std::array<int32_t, 4> strays{-1, int32_t(end), INT32_MIN, INT32_MAX};
      for (int64_t i = 0; workload.isAwkward && i < 4 && 4 + i < tokens; ++i)
        values[4 + i] = strays[i];
      random.shuffle(std::span(values));
      return values;
    };
    if (p.rotaryDim != 0)
      contents.indices["positions"] = draw(tokens + 3);
    if (p.pageSize != 0)
      contents.indices["slot_mapping"] =
          draw(std::max<int64_t>(pages * p.pageSize, 2));
    return contents;
  }

  double shareOf(const TensorSpec &tensor,
                 const CallContents &contents) const override {
    double rows = contents.size("tokens");
    if (tensor.name == "cos_sin")
      rows = contents.size("max_positions");
    else if (tensor.name.ends_with("_cache"))
      rows = contents.size("pages") * p.pageSize;
    return std::min(contents.size("tokens") / std::max(rows, 1.0), 1.0);
  }

private:
  const RopeFields &p;
  std::vector<HeadSteps> all;
};

} // namespace

std::shared_ptr<Reference> RopeProblem::reference() const {
  return std::make_shared<RopeReference>(*this);
}

std::shared_ptr<Reference> CacheWriteProblem::reference() const {
  return std::make_shared<RopeReference>(*this);
}

std::shared_ptr<Reference> MlaRopeProblem::reference() const {
  return std::make_shared<RopeReference>(*this);
}

} // namespace kernelgen
