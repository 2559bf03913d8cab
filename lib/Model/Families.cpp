//===- Families.cpp - What each model_type implies ------------------------===//

#include "Families.h"

namespace kernelgen {
namespace {

constexpr std::string_view deepSeekV3 = R"({
  "hidden_size": 7168, "num_hidden_layers": 61, "first_k_dense_replace": 3,
  "moe_layer_freq": 1, "num_attention_heads": 128, "num_key_value_heads": 128,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
  "n_shared_experts": 1, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
  "routed_scaling_factor": 2.5})";

constexpr std::string_view biasedSigmoid =
    R"({"scoring_func": "sigmoid", "topk_method": "noaux_tc"})";

constexpr auto families = std::to_array<Family>({
    {.modelType = "deepseek_v2",
     .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "first_k_dense_replace": 0,
       "moe_layer_freq": 1, "num_attention_heads": 32, "qk_nope_head_dim": 128,
       "qk_rope_head_dim": 64, "v_head_dim": 128, "num_experts": 64,
       "num_experts_per_tok": null, "moe_intermediate_size": 1407,
       "n_shared_experts": 2, "topk_method": "greedy", "n_group": null,
       "topk_group": null, "routed_scaling_factor": 1})",
     // Transformers and the model's own code disagree on what true would mean.
     .fixed = R"({"norm_topk_prob": false})"},
    {.modelType = "deepseek_v3",
     .defaults = deepSeekV3,
     .fixed = biasedSigmoid},
    {.modelType = "deepseek_v32",
     .defaults = deepSeekV3,
     .fixed = biasedSigmoid,
     .sparseAttention = true},
    {.modelType = "gemma", .defaults = R"({
       "hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16,
       "num_key_value_heads": 16, "head_dim": 256})"},
    {.modelType = "gemma3_text", .defaults = R"({
       "hidden_size": 2304, "num_hidden_layers": 26, "num_attention_heads": 8,
       "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
       "sliding_window": 4096, "sliding_window_pattern": 6})"},
    {.modelType = "glm4_moe",
     .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 46, "first_k_dense_replace": 1,
       "num_attention_heads": 96, "num_key_value_heads": 8, "num_experts": 128,
       "num_experts_per_tok": 8, "moe_intermediate_size": 1408,
       "n_shared_experts": 1, "n_group": 1, "topk_group": 1,
       "norm_topk_prob": true, "routed_scaling_factor": 1})",
     .fixed = biasedSigmoid},
    // Its softmax of the best logits is the renormalised softmax of them all.
    {.modelType = "gpt_oss",
     .defaults = R"({
       "hidden_size": 2880, "num_hidden_layers": 36, "num_attention_heads": 64,
       "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
       "num_experts": 128, "num_experts_per_tok": 4, "intermediate_size": 2880,
       "swiglu_limit": 7})",
     .fixed = R"({"hidden_act": "silu", "swiglu_alpha": 1.702,
                  "sliding_window_pattern": 2})",
     .expertBiases = true,
     .interleaved = true,
     .sinks = true},
    {.modelType = "granite", .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
       "attention_multiplier": 1})"},
    {.modelType = "kimi_k2", .defaults = deepSeekV3, .fixed = biasedSigmoid},
    {.modelType = "llama",
     .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32,
       "num_attention_heads": 32})",
     // Models that were converted from Mistral's form keep the key.
     .unused = "sliding_window"},
    {.modelType = "llama4_text",
     .defaults = R"({
       "hidden_size": 5120, "num_hidden_layers": 48, "num_attention_heads": 40,
       "num_key_value_heads": 8, "head_dim": 128, "attention_chunk_size": 8192,
       "no_rope_layers": null, "no_rope_layer_interval": 4, "num_experts": 16,
       "num_experts_per_tok": 1, "intermediate_size": 8192, "moe_layers": null,
       "interleave_moe_layer_step": 1})",
     .fixed = R"({"scoring_func": "sigmoid", "norm_topk_prob": false,
                  "n_shared_experts": 1})",
     // These scale q before attention.
     .unused = "attn_scale attn_temperature_tuning floor_scale",
     .names = {"feed_forward", "shared_expert"},
     .weightOnInput = true},
    {.modelType = "mistral", .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 8, "sliding_window": 4096})"},
    {.modelType = "mixtral",
     .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 8, "sliding_window": null, "num_experts": 8,
       "num_experts_per_tok": 2, "intermediate_size": 14336})",
     .names = {.block = "block_sparse_moe",
               .matrices = {"w1", "w3", "w2"},
               .loadedBlock = "mlp"}},
    {.modelType = "olmo2", .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32,
       "num_attention_heads": 32})"},
    {.modelType = "olmoe", .defaults = R"({
       "hidden_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 16,
       "num_experts": 64, "num_experts_per_tok": 8, "intermediate_size": 2048,
       "norm_topk_prob": false})"},
    {.modelType = "phi3",
     .defaults = R"({
       "hidden_size": 3072, "num_hidden_layers": 32, "num_attention_heads": 32,
       "sliding_window": null})",
     .fixed = R"({"full_attn_mod": 1})"},
    {.modelType = "qwen2", .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "use_sliding_window": false,
       "sliding_window": 4096, "max_window_layers": 28})"},
    {.modelType = "qwen3", .defaults = R"({
       "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "head_dim": 128, "use_sliding_window": false,
       "sliding_window": 4096, "max_window_layers": 28})"},
    {.modelType = "qwen3_moe",
     .defaults = R"({
       "hidden_size": 2048, "num_hidden_layers": 24, "num_attention_heads": 32,
       "num_key_value_heads": 4, "use_sliding_window": false,
       "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
       "moe_intermediate_size": 768, "norm_topk_prob": false,
       "decoder_sparse_step": 1, "mlp_only_layers": null})",
     .unused = "max_window_layers"},
});

constexpr auto textTypes =
    std::to_array<std::pair<std::string_view, std::string_view>>({
        {"gemma3", "gemma3_text"},
        {"kimi_k25", "deepseek_v3"},
        {"llama4", "llama4_text"},
        {"mistral3", "mistral"},
    });

} // namespace

std::span<const Family> allFamilies() { return families; }

std::string_view textTypeOf(std::string_view outerType) {
  for (const auto &[outer, text] : textTypes)
    if (outer == outerType)
      return text;
  return "";
}

} // namespace kernelgen
