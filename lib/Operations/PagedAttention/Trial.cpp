//===- Trial.cpp - Keys and values, scattered over pages ------------------===//

#include "Reference.h"

#include "Operations/Attention/Trial.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Math.h"

#include <numeric>

namespace kernelgen {
namespace {

struct Extents {
  int64_t batch, tokens, pages = 0, tableWidth = 0;
};

/// A case with gaps also has a page, and an entry in each row, that are unused.
Extents extentsOf(const PagedProblem &p, const AttentionCase &given) {
  int64_t spare = given.spacing != Spacing::Dense;
  Extents extents{std::ssize(given.sequences), totalOf(given).queries, spare};
  for (const SequenceLengths &sequence : given.sequences) {
    int64_t pages = divideUp(sequence.keys, p.pageSize);
    extents.pages += pages;
    extents.tableWidth = std::max(extents.tableWidth, pages + spare);
  }
  return extents;
}

TensorLayouts layoutsOf(const PagedProblem &p, const AttentionCase &given) {
  const AttentionProblem &a = p.attention;
  Extents e = extentsOf(p, given);
  TensorLayouts layouts;
  auto add = [&](const char *name, DataType type,
                 const std::vector<int64_t> &shape) {
    layouts.emplace(name,
                    layOut(type, shape, given.spacing, std::ssize(layouts)));
  };
  if (p.latent) {
    add("kv_cache", p.cacheType, {e.pages, p.pageSize, a.headDim});
  } else {
    add("k_cache", p.cacheType, {e.pages, p.pageSize, a.kvHeads, a.headDim});
    add("v_cache", p.cacheType, {e.pages, p.pageSize, a.kvHeads, a.valueDim});
  }
  add("q", a.type, {e.tokens, a.heads, a.headDim});
  add("out", a.type, {e.tokens, a.heads, a.valueDim});
  add("block_table", DataType::I32, {e.batch, e.tableWidth});
  return layouts;
}

TrialCache cacheOf(const PagedProblem &p) {
  if (p.coding() == Coding::None)
    return {.valuesInKeys = p.latent};
  // Keys grow as the scale of the scores shrinks.
  constexpr float valueScale = 0.0171875;
  auto keyScale = static_cast<float>(
      0.1 / std::sqrt(std::clamp(p.attention.scale, 1e-4, 0.3)));
  return {p.coding(), keyScale, p.latent ? keyScale : valueScale, p.latent};
}

class PagedTrial {
public:
  PagedTrial(const Program &program, const PagedProblem &p,
             const AttentionCase &given, Random &random, const Plan *forced)
      : p(p), extents(extentsOf(p, given)), cache(cacheOf(p)),
        trial(program, p.attention, given,
              pagedSizesOf(program.dispatcher(), p, given),
              {.forcedPlan = forced, .layouts = layoutsOf(p, given)}, random,
              cache),
        owners(extents.pages) {
    writeTables(random);
    writeCache(p.keyTensor("cache"), p.attention.headDim, cache.keyScale,
               &AttentionData::key);
    if (!p.latent)
      writeCache("v_cache", p.attention.valueDim, cache.valueScale,
                 &AttentionData::value);
    if (cache.coding == Coding::None)
      return;
    writeAll<float>(trial.call, p.keyTensor("scale"), {&cache.keyScale, 1});
    writeAll<float>(trial.call, p.valueTensor("scale"), {&cache.valueScale, 1});
  }

  Verdict run() { return trial.run(); }

private:
  /// Of a page: its sequence, if any, and its first key.
  struct Owner {
    const PlacedSequence *sequence = nullptr;
    int64_t first = 0;
  };

  int64_t firstSeen(const PlacedSequence &sequence) const {
    return keysSeen(p.attention, sequence, 0).low;
  }

  void writeTables(Random &random) {
    constexpr std::array wild{-1, INT32_MAX, INT32_MIN, 0};
    std::vector<int32_t> free(extents.pages), table, lengths;
    std::iota(free.begin(), free.end(), 0);
    random.shuffle(std::span(free));
    for (const PlacedSequence &sequence : trial.sequences) {
      lengths.push_back(sequence.keys);
      for (int64_t index = 0; index < extents.tableWidth; ++index) {
        int64_t first = index * p.pageSize;
        if (first >= sequence.keys ||
            first + p.pageSize <= firstSeen(sequence)) {
          table.push_back(wild[random.below(wild.size())]);
          continue;
        }
        owners[free.back()] = {&sequence, first};
        table.push_back(free.back());
        free.pop_back();
      }
    }
    writeAll<int32_t>(trial.call, "block_table", table);
    writeAll<int32_t>(trial.call, "seq_lens", lengths);
  }

  void writeCache(const std::string &name, int64_t width, float scale,
                  auto make) {
    int64_t heads = p.attention.kvHeads, rows = p.pageSize * heads;
    int64_t rowBytes = width * bytesOf(p.cacheType);
    checkBytes(trial.call, name, extents.pages * rows * rowBytes);
    auto encode = [&](Row numbers, std::span<std::byte> to) {
      if (cache.coding == Coding::None)
        return encodeFloats(p.cacheType, numbers, to);
      for (size_t i = 0; i < numbers.size(); ++i)
        to[i] = std::byte{cache.codeOf(numbers[i] / scale)};
    };
    const std::vector<float> unwritten(width, NAN);
    // Each write to a GPU waits for it.
    constexpr int64_t rowsOfWrite = 4096;
    std::vector<std::byte> bytes;
    for (int64_t row = 0; row < extents.pages * rows; ++row) {
      auto [sequence, first] = owners[row / rows];
      int64_t key = first + row % rows / heads;
      bool isSeen =
          sequence && key < sequence->keys && key >= firstSeen(*sequence);
      bytes.resize(bytes.size() + rowBytes);
      encode(isSeen ? (trial.data.*make)(*sequence, key, row % heads)
                    : unwritten,
             std::span(bytes).last(rowBytes));
      if ((row + 1) % rowsOfWrite == 0 || row + 1 == extents.pages * rows) {
        trial.call.buffer(name).write(bytes,
                                      (row + 1) * rowBytes - bytes.size());
        bytes.clear();
      }
    }
  }

  const PagedProblem &p;
  Extents extents;
  TrialCache cache;
  AttentionTrial trial;
  std::vector<Owner> owners;
};

} // namespace

CallSizes pagedSizesOf(const Dispatcher &dispatcher,
                       const PagedProblem &problem,
                       const AttentionCase &given) {
  Extents e = extentsOf(problem, given);
  return dispatcher.bindSizes(
      {{"batch", e.batch},
       {"tokens", e.tokens},
       {"pages", e.pages},
       {"max_pages", e.tableWidth},
       {"has_scale", bringsScale(problem.attention, given)}},
      layoutsOf(problem, given));
}

Verdict checkPaged(const Program &program, const PagedProblem &problem,
                   const AttentionCase &given, Random &random,
                   const Plan *forced) {
  return PagedTrial(program, problem, given, random, forced).run();
}

} // namespace kernelgen
