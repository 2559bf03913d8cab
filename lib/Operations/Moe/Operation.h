//===- Operation.h - A mixture-of-experts layer -----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MOE_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_MOE_OPERATION_H

#include "Operations/Route/Operation.h"
#include "kernelgen/Operation/Activation.h"
#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Recording.h"

namespace kernelgen {

const Declaration &declareMoe();
void planMoe(Planner &planner);

enum class Combine { Reduce, Atomic };
inline constexpr EnumNames<Combine, 2> combineNames{{"reduce", "atomic"}};

/// out[t] = sum over j of weights[t,j] * w2[e] (act(gate[e] x[t]) * up[e] x[t])
/// with e = ids[t,j].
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
  GateBounds bounds;
  /// `w1` has no up, so the hidden values are the activations themselves.
  bool ungated = false;
  /// The shared experts' weight is the sigmoid of `shared_logits`.
  bool sharedGate = false;
  /// A Formula in place of the activation.
  std::string actFn;

  std::string schedule;

  /// The experts in `w1` and `w2`.
  int64_t heldExperts() const {
    return localExperts ? localExperts : experts + sharedExperts;
  }
  /// Of each expert in `w1`.
  int64_t matrices() const { return ungated ? 1 : 2; }
  int64_t picksPerToken() const { return topK + sharedExperts; }

  Parameters parameters() {
    constexpr Limits row{rowGranule, maxRowLength, rowGranule};
    Parameters list;
    list.integer("hidden", hidden, row, "The model's width")
        .required()
        .fromModel();
    list.integer("inter", inter, row, "An expert's width")
        .required()
        .fromModel();
    RouteProblem::addCounts(list, experts, topK);
    list.type("dtype", type, {DataType::BF16, DataType::F16},
              "Of x, out and the biases");
    addFormat(list, format, type, /*isAddedLater=*/false);
    list.word("act", activation, activationNames, "The gate's activation")
        .attribute("activation")
        .stored("activation");
    addRecording(
        list, "act_fn", actFn,
        "A Python function of gate and up, in place of act(gate) · up");
    list.word("combine", combine, combineNames,
              "How a token's picks are summed");
    router.addTo(list);
    list.flag("biases", biases, "Take w1_bias and w2_bias").fromModel();
    list.flag("interleaved", interleaved, "Rows of gate and up alternate in w1")
        .fromModel();
    list.positive("swiglu_limit", swigluLimit,
                  "Use gpt-oss's activation, clamped at this")
        .orNone()
        .fromModel();
    list.positive("clamp", bounds.clamp,
                  "Clamp gate and up at this, and then activate")
        .orNone()
        .fromModel()
        .addedLater();
    bounds.addCaps(list, [this] { return activation == Activation::Situ; });
    list.flag("ungated", ungated, "An expert is w2 · act(w1 · x), with no up")
        .fromModel()
        .addedLater();
    list.flag("weight_on_input", weightOnInput,
              "The routing weight multiplies an expert's input")
        .fromModel();
    list.integer("shared_experts", sharedExperts, {0, maxTopK - 1},
                 "Experts that take every token");
    list.flag("shared_gate", sharedGate,
              "Their weight is the sigmoid of shared_logits, not 1")
        .onlyWith("--shared-experts", [this] { return sharedExperts != 0; })
        .addedLater();
    list.integer("local_experts", localExperts, {1, maxExperts},
                 "The weights hold only this many, placed by expert_map")
        .orNone();
    list.schedule(schedule);
    return list;
  }

  static constexpr auto declaration = declareMoe;
  void check() const;
  Settings derived() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MOE_OPERATION_H
