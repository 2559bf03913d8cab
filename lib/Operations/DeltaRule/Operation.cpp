//===- Operation.cpp - Linear attention, and its convolution --------------===//

#include "Operation.h"

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Support/Error.h"

#include <cmath>

namespace kernelgen {
namespace {

/// A tile's rows then lie within a 32-bit byte offset.
constexpr int64_t maxTokenStride = int64_t{1} << 21;

Signature withBatch(Signature tensors, const TensorRule &state) {
  tensors.insert(
      tensors.end(),
      {read("cu_seqlens", "i32", {"batch + 1"},
            "Where each sequence starts, and the last ends"),
       read("state_indices", "i32", {"batch"}, "Each sequence's slot, or −1"),
       state,
       read("fresh", "i32", {"batch"},
            "Not 0 where the sequence starts from zeros, whatever its slot "
            "holds")
           .when("fresh"),
       read("token_slots", "i32", {"tokens"},
            "Where the state after each token goes, or −1")
           .when("keep_states")});
  return tensors;
}

Signature deltaSignature() {
  auto heads = [](auto role, const char *name, const char *count,
                  const char *width, const char *type = "dtype") {
    return role(name, type, {"tokens", count, width}, "")
        .strided({maxTokenStride, maxStride});
  };
  auto gates = [](const char *name) {
    TensorRule rule =
        read(name, "gate_type", {"tokens", "v_heads"}).anyRowStride();
    return rule.strided({maxTokenStride});
  };
  auto given = kernelgen::read;
  Signature tensors = withBatch(
      {heads(given, "q", "k_heads", "k_dim"),
       heads(given, "k", "k_heads", "k_dim"),
       heads(given, "v", "v_heads", "v_dim"),
       gates("g").when("channel_decay == 0"),
       heads(given, "g", "v_heads", "k_dim", "gate_type").when("channel_decay"),
       gates("beta")},
      updated("state", "f32", {"slots", "v_heads", "k_dim", "v_dim"})
          .strided({maxStride, maxStride, maxTokenStride}));
  tensors.insert(
      tensors.end(),
      {read("a_log", "f32", {"v_heads"}).when("raw_gates"),
       read("dt_bias", "f32", {"all_decays"}, "One for each decay of a token")
           .when("raw_gates"),
       heads(given, "z", "v_heads", "v_dim").when("norm"),
       read("norm_weight", "dtype", {"v_dim"}).when("norm"),
       heads(written, "out", "v_heads", "v_dim")});
  return tensors;
}

} // namespace

const Declaration &declareDeltaRule() {
  static const Declaration declared = declare<DeltaProblem>(
      {.name = "delta-rule",
       .summary = "Linear attention by the gated delta rule",
       .description = R"(
For each token in turn, `S ← eᵍ S`, then `S ← S + k ⊗ β (v − Sᵀk)`, and `out = scale · Sᵀq`.
One call takes prompts and decode steps, mixed. [Hybrid models](hybrid.md) has the slots, the
gates and the method. `--size` is the tokens of each of `--batch` sequences.)",
       .size = "tokens",
       .kernels = "delta_(steps|chunks|scan|norm)",
       .examples =
           {("--k-heads 1 --v-heads 2 --k-dim 128 --v-dim 128 --l2norm "
             "--raw-gates --norm --fresh"),
            ("--k-heads 1 --v-heads 1 --k-dim 40 --v-dim 72 --dtype fp16 "
             "--channel-decay"),
            "--k-heads 2 --v-heads 2 --k-dim 64 --v-dim 64 --keep-states"},
       .extremes = {"--k-heads 1 --v-heads 1 --k-dim 8|256 --v-dim 8|136",
                    ("--k-heads 1 --v-heads 1 --k-dim 128 --v-dim 256 "
                     "--channel-decay --raw-gates --decay-bound 5 --norm")}},
      deltaSignature());
  return declared;
}

const Declaration &declareCausalConv() {
  Signature tensors = withBatch(
      {read("x", "dtype", {"tokens", "channels"}).strided({maxTokenStride}),
       read("weight", "dtype", {"taps", "channels"},
            "The last is the newest token's"),
       read("bias", "dtype", {"channels"}).when("bias")},
      updated("state", "dtype", {"slots", "taps - 1", "channels"},
              "The last rows of x")
          .strided({maxStride, maxTokenStride}));
  tensors.push_back(written("out", "dtype", {"tokens", "channels"})
                        .strided({maxTokenStride}));
  static const Declaration declared = declare<ConvProblem>(
      {.name = "causal-conv",
       .summary = "The short convolution before linear attention",
       .description = R"(
Each channel of `out` is the SiLU of a weighted sum over that channel's last tokens, in f32
and rounded once. Its [batch and slots](hybrid.md#slots) are those of `delta-rule`.)",
       .size = "tokens",
       .kernels = "causal_conv_",
       .examples = {"--channels 1536 --fresh",
                    "--channels 72 --taps 3 --bias --keep-states"},
       .extremes = {"--channels 8 --taps 2|8 --no-silu"}},
      tensors);
  return declared;
}

void SlotUse::addTo(Parameters &list) {
  list.flag("fresh", fresh, "Take the tensor fresh");
  list.flag("keep_states", keepStates,
            "Write a state after each token, by token_slots, and no other");
}

Parameters DeltaProblem::parameters() {
  constexpr Limits heads{1, 1024}, width{8, 256, 8};
  auto hasNorm = [this] { return norm; };
  Parameters list;
  list.integer("k_heads", keyHeads, heads, "Heads of q and k").required();
  list.integer("v_heads", valueHeads, heads, "Heads of v and of a state")
      .required();
  list.integer("k_dim", keyDim, width, "The width of q and k").required();
  list.integer("v_dim", valueDim, width, "The width of v").required();
  list.type("dtype", type, {DataType::BF16, DataType::F16},
            "Of q, k, v and out");
  list.flag("l2norm", l2norm, "First scale each q and k to the length 1");
  list.positive("scale", scale, "Multiplies the result")
      .byDefault("1/sqrt(k-dim)",
                 [this] { return 1 / std::sqrt(static_cast<double>(keyDim)); });
  list.flag("channel_decay", channelDecay,
            "g has a decay for each row of the state, as in Kimi");
  list.flag("raw_gates", rawGates,
            "g and beta are a layer's products, in --dtype, and not yet gates");
  list.positive("decay_bound", decayBound,
                "Their log decay is a sigmoid that ends at −X, not a softplus")
      .orNone()
      .onlyWith("--raw-gates", [this] { return rawGates; });
  list.flag("norm", norm, "Give each head's RMS norm, times the gate of z");
  list.word("norm_gate", normGate, normGateNames, "The function of z")
      .onlyWith("--norm", hasNorm);
  list.nonNegative("eps", eps, "Added to the mean square")
      .onlyWith("--norm", hasNorm);
  slots.addTo(list);
  return list;
}

void DeltaProblem::check() const {
  if (valueHeads % keyHeads != 0)
    badInput("v-heads is ", valueHeads, "; it must be a multiple of k-heads, ",
             keyHeads);
}

Settings DeltaProblem::derived() const {
  return {{"gate_type", std::string(nameOf(rawGates ? type : DataType::F32))},
          {"all_decays", valueHeads * decays()}};
}

Parameters ConvProblem::parameters() {
  Parameters list;
  list.integer("channels", channels, {8, maxRowLength, 8}, "Elements in a row")
      .required();
  list.integer("taps", taps, {2, 8}, "The tokens that each sum spans");
  list.type("dtype", type, {DataType::BF16, DataType::F16},
            "Of x, out and the state");
  list.flag("bias", bias, "Add the tensor bias to each sum");
  list.flag("silu", silu, "Activate the sums").negatable();
  slots.addTo(list);
  return list;
}

} // namespace kernelgen
