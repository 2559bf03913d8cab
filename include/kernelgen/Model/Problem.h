//===- Problem.h - What a bundle computes -----------------------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_PROBLEM_H
#define KERNELGEN_MODEL_PROBLEM_H

#include "kernelgen/Support/DataType.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace kernelgen {

inline constexpr int64_t maxExperts = 4096;
inline constexpr int64_t maxTopK = 32;
inline constexpr int64_t maxAlignBlock = 1024;
/// The most elements in a row that a product sums over.
inline constexpr int64_t maxRowLength = int64_t{1} << 20;
/// One expert's matrix stays below this.
inline constexpr int64_t maxExpertBytes = int64_t{1} << 31;
inline constexpr int64_t maxGemmColumns = int64_t{1} << 30;
/// Summed rows are multiples of this many elements, which fill 16 bytes.
inline constexpr int64_t rowGranule = 8;
inline constexpr int64_t maxHeads = 1024;
inline constexpr int64_t maxWindow = int64_t{1} << 30;

enum class Activation { Silu, Gelu, GeluTanh };
enum class Combine { Reduce, Atomic };

/// "silu", "gelu" (the erf form) or "gelu_tanh".
std::string_view nameOf(Activation activation);
std::optional<Activation> parseActivation(std::string_view name);

/// "reduce" or "atomic".
std::string_view nameOf(Combine combine);
std::optional<Combine> parseCombine(std::string_view name);

/// out[t] = sum over j of weights[t,j] * w2[e] (act(gate[e] x[t]) * up[e] x[t])
/// with e = ids[t,j]. The run-time size is `tokens`.
struct MoeProblem {
  DataType type = DataType::BF16;
  int64_t hidden = 0;
  int64_t inter = 0;
  int64_t experts = 0;
  int64_t topK = 0;
  Activation activation = Activation::Silu;
  Combine combine = Combine::Reduce;
};

/// Sorts slots by expert. The run-time sizes are `tokens` and `topk`.
struct AlignProblem {
  int64_t experts = 0;
  int64_t block = 0;
};

/// out = a b^T + bias. The run-time size is `m`.
struct GemmProblem {
  DataType type = DataType::BF16;
  int64_t n = 0;
  int64_t k = 0;
};

/// Softmax along each row; a row of only -inf gives zeros. The run-time size is
/// `rows`.
struct SoftmaxProblem {
  DataType type = DataType::BF16;
  int64_t cols = 0;
};

/// out = softmax(scale q k^T) v, with zeros for a query that sees no key. The
/// run-time sizes are `batch`, `seq_q` and `seq_k`; when packed, `total_q`,
/// `total_k` and `bounds`, which is one more than the number of sequences.
struct AttentionProblem {
  DataType type = DataType::BF16;
  int64_t heads = 0;
  int64_t kvHeads = 0;
  int64_t headDim = 0;
  int64_t valueDim = 0;
  /// A query sees no key after its own place. The last query's place is that of
  /// the last key.
  bool causal = false;
  /// Unless 0, a causal query sees only this many keys, its own included.
  int64_t window = 0;
  /// Each head has a logit, not scaled, that joins only the denominator.
  bool sinks = false;
  /// Sequences lie end to end, divided by `cu_seqlens_q` and `cu_seqlens_k`.
  bool packed = false;
  /// Also gives the natural logarithm of each denominator.
  bool lse = false;
  /// Serves the calls that bring no `scale` tensor.
  double scale = 0;
};

using Problem = std::variant<MoeProblem, AlignProblem, GemmProblem,
                             SoftmaxProblem, AttentionProblem>;

/// Names the first value that is out of range, and what is allowed. It does not
/// throw, so that op verifiers can call it.
std::optional<std::string> findFault(const Problem &problem);

/// The text of Manifest::problem.
std::string problemToJson(const Problem &problem);
/// Throws unless the text describes a problem without faults.
Problem problemFromJson(std::string_view text);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_PROBLEM_H
