//===- Problem.h - What a bundle computes -----------------------*- C++ -*-===//

#ifndef KERNELGEN_MODEL_PROBLEM_H
#define KERNELGEN_MODEL_PROBLEM_H

#include "kernelgen/Model/Format.h"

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
/// No sum of this many int8 products overflows 32 bits.
inline constexpr int64_t maxIntegerDepth = (int64_t{1} << 17) - 8;
/// Summed rows are multiples of this many elements, which fill 16 bytes.
inline constexpr int64_t rowGranule = 8;
inline constexpr int64_t maxHeads = 1024;
inline constexpr int64_t maxWindow = int64_t{1} << 30;

/// Gelu is the form with erf.
enum class Activation { Silu, Gelu, GeluTanh };
inline constexpr EnumNames<Activation, 3> activationNames{
    {"silu", "gelu", "gelu_tanh"}};

enum class Combine { Reduce, Atomic };
inline constexpr EnumNames<Combine, 2> combineNames{{"reduce", "atomic"}};

enum class Scoring { Softmax, Sigmoid };
inline constexpr EnumNames<Scoring, 2> scoringNames{{"softmax", "sigmoid"}};

/// How a token's f32 logits become its experts and their weights. Experts are
/// ranked by score plus any bias, or without a bias and groups by logit. Ties
/// go to the lower id, and NaN ranks last. A weight never includes the bias.
struct Router {
  Scoring scoring = Scoring::Softmax;
  /// The chosen scores are divided by their sum.
  bool renormalize = true;
  /// Takes the tensor `router_bias`.
  bool bias = false;
  /// Experts form this many runs, of which only the best `topGroups` compete.
  /// A group counts as the sum of its best two with a bias, else as its best.
  int64_t groups = 1;
  int64_t topGroups = 1;
  /// Multiplies the weights last.
  double scale = 1;
};

/// Gives `topk_ids`, best first, and `topk_weights`. The run-time size is
/// `tokens`.
struct RouteProblem {
  int64_t experts = 0;
  int64_t topK = 0;
  Router router;
};

/// out[t] = sum over j of weights[t,j] * w2[e] (act(gate[e] x[t]) * up[e] x[t])
/// with e = ids[t,j]. The run-time size is `tokens`.
struct MoeProblem {
  DataType type = DataType::BF16;
  int64_t hidden = 0;
  int64_t inter = 0;
  /// Those that the router chooses among, and how many it chooses.
  int64_t experts = 0;
  int64_t topK = 0;
  Activation activation = Activation::Silu;
  Combine combine = Combine::Reduce;
  Format format = Format::Plain;
  Router router;
  /// `w1_bias` comes before the activation, and `w2_bias` before the weight.
  bool biases = false;
  /// Even rows of `w1` are the gate's and odd rows are up's.
  bool interleaved = false;
  /// Unless 0, the activation is g sigmoid(1.702 g) (u + 1), where g is at most
  /// this and u at most this in magnitude.
  double swigluLimit = 0;
  /// The routing weight multiplies the expert's input, not its output.
  bool weightOnInput = false;
  /// These come after the routed experts, and take every token with weight 1.
  int64_t sharedExperts = 0;
  /// Unless 0, the weights hold only this many, and `expert_map` gives each
  /// routed and shared expert's place among them, or -1.
  int64_t localExperts = 0;

  /// The experts in `w1` and `w2`.
  int64_t heldExperts() const {
    return localExperts ? localExperts : experts + sharedExperts;
  }
  int64_t slotsPerToken() const { return topK + sharedExperts; }
};

/// Sorts slots by expert. The run-time sizes are `tokens` and `topk`.
struct AlignProblem {
  int64_t experts = 0;
  int64_t block = 0;
};

/// Swiglu takes rows twice as long: the gate's half, then up's.
enum class InputActivation { None, Swiglu, GeluTanh };
inline constexpr EnumNames<InputActivation, 3> inputActivationNames{
    {"none", "swiglu", "gelu_tanh"}};

/// Makes `a` and `a_scale` of an int8 product from the floats `x`: activates,
/// rotates and quantises each row, all in f32.
struct LinearInput {
  DataType type = DataType::BF16;
  InputActivation activation = InputActivation::None;
  /// Unless 0, each run of this many columns is multiplied by a Kronecker power
  /// of H4 and divided by the run's square root. H4 is all ones but for -1 on
  /// its anti-diagonal.
  int64_t rotation = 0;
};

/// out = a b^T + bias. The run-time size is `m`. In I8 the sum is exact, and
/// out = fma(sum * a_scale, b_scale, bias) in f32, rounded to `outType`.
struct GemmProblem {
  DataType type = DataType::BF16;
  int64_t n = 0;
  int64_t k = 0;
  /// These apply to I8 alone.
  DataType outType = DataType::BF16;
  /// `b_scale` is one number, not one for each column.
  bool singleScale = false;
  std::optional<LinearInput> input;

  bool isInteger() const { return type == DataType::I8; }
  /// The type of `bias` and `out`.
  DataType resultType() const { return isInteger() ? outType : type; }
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
                             SoftmaxProblem, AttentionProblem, RouteProblem>;

/// Names the first value that is out of range, and what is allowed. It does not
/// throw, so that op verifiers can call it.
std::optional<std::string> findFault(const Problem &problem);

/// The text of Manifest::problem.
std::string problemToJson(const Problem &problem);
/// Throws unless the text describes a problem without faults.
Problem problemFromJson(std::string_view text);

} // namespace kernelgen

#endif // KERNELGEN_MODEL_PROBLEM_H
