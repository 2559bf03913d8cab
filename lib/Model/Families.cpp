//===- Families.cpp - What each model_type implies ------------------------===//

#include "Families.h"

#include <string>

namespace kernelgen {
namespace {

constexpr std::string_view deepSeekV3 = R"({
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
  "num_hidden_layers": 61, "num_attention_heads": 128,
  "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
  "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
  "routed_scaling_factor": 2.5, "n_shared_experts": 1,
  "first_k_dense_replace": 3, "moe_layer_freq": 1, "rope_interleave": true})";

constexpr std::string_view glm = R"({
  "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 13696,
  "num_hidden_layers": 40, "num_attention_heads": 32, "num_key_value_heads": 2,
  "head_dim": 128, "rms_norm_eps": 1.5625e-07, "partial_rotary_factor": 0.5})";

constexpr std::string_view mistral = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
  "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
  "sliding_window": 4096})";

constexpr std::string_view biasedSigmoid = R"({
  "scoring_func": "sigmoid", "topk_method": "noaux_tc"})";

constexpr ModuleNames numberedExperts{.experts = "block_sparse_moe.experts",
                                      .router = "block_sparse_moe.gate",
                                      .matrices = {"w1", "w3", "w2"},
                                      .loadedExperts = "mlp.experts"};

constexpr auto families = std::to_array<Family>({
    {.modelType = "arcee",
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 2560, "intermediate_size": 18432,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "rms_norm_eps": 1e-05, "hidden_act": "relu2"})",
     .unused = "mlp_bias",
     .traits = Ungated},
    {.modelType = "deepseek_v2",
     .defaults = R"({
       "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32, "q_lora_rank": 1536,
       "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
       "v_head_dim": 128, "num_experts": 64, "num_experts_per_tok": null,
       "moe_intermediate_size": 1407, "n_shared_experts": 2,
       "first_k_dense_replace": 0, "moe_layer_freq": 1, "topk_method": "greedy",
       "n_group": null, "topk_group": null, "routed_scaling_factor": 1})",
     // Transformers and the model's own code disagree on what true would mean.
     .fixed = R"({
       "norm_topk_prob": false})",
     .traits = PairedRope},
    {.modelType = "deepseek_v3",
     .defaults = deepSeekV3,
     .fixed = biasedSigmoid},
    {.modelType = "deepseek_v32",
     .defaults = R"({
       "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
       "num_hidden_layers": 61, "num_attention_heads": 128,
       "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
       "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
       "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 2048, "n_group": 8, "topk_group": 4,
       "norm_topk_prob": true, "routed_scaling_factor": 2.5,
       "n_shared_experts": 1, "first_k_dense_replace": 3, "moe_layer_freq": 1,
       "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "rope_interleave": true})"},
    {.modelType = "deepseek_v4",
     .defaults = R"({
       "vocab_size": 129280, "hidden_size": 4096, "num_hidden_layers": 43,
       "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512,
       "num_experts": 256, "num_experts_per_tok": 6,
       "moe_intermediate_size": 2048, "scoring_func": "sqrtsoftplus",
       "routed_scaling_factor": 1.5, "swiglu_limit": 10, "num_hash_layers": 3,
       "expert_dtype": null, "q_lora_rank": 1024, "o_groups": 8,
       "o_lora_rank": 1024, "hc_mult": 4})",
     .fixed = R"({
       "topk_method": "noaux_tc", "n_shared_experts": 1})",
     // These bear only on operations that we lack.
     .unused = R"(
       compress_ratios compress_rates compress_rope_theta hc_eps
       hc_sinkhorn_iters index_topk index_head_dim index_n_heads layer_types
       partial_rotary_factor qk_rope_head_dim sliding_window)"},
    {.modelType = "dots1",
     .defaults = R"({
       "vocab_size": 152064, "hidden_size": 4608, "intermediate_size": 10944,
       "num_hidden_layers": 62, "num_attention_heads": 32,
       "num_key_value_heads": 32, "num_experts": null,
       "num_experts_per_tok": null, "moe_intermediate_size": 1408, "n_group": 1,
       "topk_group": 1, "norm_topk_prob": false, "routed_scaling_factor": 1,
       "n_shared_experts": null, "first_k_dense_replace": 0,
       "sliding_window": 4096, "max_window_layers": 62})",
     .fixed = biasedSigmoid,
     .traits = HeadNorms},
    {.modelType = "ernie4_5",
     .defaults = R"({
       "vocab_size": 103424, "hidden_size": 1024, "intermediate_size": 3072,
       "num_hidden_layers": 18, "num_attention_heads": 16,
       "num_key_value_heads": 2, "head_dim": 128, "rms_norm_eps": 1e-05,
       "tie_word_embeddings": true})",
     .unused = "use_bias",
     .traits = PairedRope},
    {.modelType = "ernie4_5_moe",
     .defaults = R"({
       "vocab_size": 103424, "hidden_size": 2560, "intermediate_size": 12288,
       "num_hidden_layers": 28, "num_attention_heads": 20,
       "num_key_value_heads": 4, "rms_norm_eps": 1e-05,
       "tie_word_embeddings": true, "num_experts": 64, "num_experts_per_tok": 6,
       "moe_intermediate_size": 1536, "n_shared_experts": 2,
       "first_k_dense_replace": 1, "decoder_sparse_step": 1,
       "moe_layer_end_index": -1})",
     .fixed = R"({
       "topk_method": "noaux_tc", "use_bias": false, "moe_norm_min": 1e-12,
       "moe_gate": "topk", "moe_use_aux_free": true})",
     .unused = "moe_capacity",
     .spellings = R"({
       "moe_num_experts": "num_experts", "moe_k": "num_experts_per_tok",
       "moe_num_shared_experts": "n_shared_experts",
       "moe_layer_start_index": "first_k_dense_replace",
       "moe_layer_interval": "decoder_sparse_step"})",
     .traits = PairedRope},
    {.modelType = "exaone4",
     .defaults = R"({
       "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 16384,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "rms_norm_eps": 1e-05, "sliding_window": 4096,
       "sliding_window_pattern": 4})",
     .traits = NoInputNorms | OutputNorms | HeadNorms | RopeInWindows},
    {.modelType = "gemma",
     .defaults = R"({
       "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576,
       "num_hidden_layers": 28, "num_attention_heads": 16,
       "num_key_value_heads": 16, "head_dim": 256, "tie_word_embeddings": true,
       "hidden_act": "gelu_pytorch_tanh"})",
     .unused = "hidden_activation",
     .traits = UnitOffset | TanhGelu},
    {.modelType = "gemma2",
     .defaults = R"({
       "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 26, "num_attention_heads": 8,
       "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true,
       "hidden_act": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
       "sliding_window": 4096, "attn_logit_softcapping": 50,
       "final_logit_softcapping": 30})",
     .fixed = R"({
       "sliding_window_pattern": 2})",
     .unused = "hidden_act sliding_window_size",
     .spellings = R"({
       "hidden_activation": "hidden_act"})",
     .traits = UnitOffset | OutputNorms},
    {.modelType = "gemma3_text",
     .defaults = R"({
       "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 26, "num_attention_heads": 8,
       "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true,
       "hidden_act": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
       "sliding_window": 4096, "sliding_window_pattern": 6,
       "final_logit_softcapping": null})",
     .unused = "hidden_act",
     .spellings = R"({
       "hidden_activation": "hidden_act"})",
     .traits = UnitOffset | OutputNorms | HeadNorms},
    {.modelType = "gemma4_text",
     .defaults = R"({
       "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 30, "num_attention_heads": 8,
       "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true,
       "hidden_act": "gelu_pytorch_tanh", "sliding_window": 512,
       "global_head_dim": 512, "global_num_key_value_heads": null,
       "per_layer_config": null, "attention_k_eq_v": false,
       "final_logit_softcapping": null, "hidden_size_per_layer_input": 256,
       "enable_moe_block": false, "num_experts": null,
       "num_experts_per_tok": null, "moe_intermediate_size": null})",
     .fixed = R"({
       "sliding_window_pattern": 6, "attention_multiplier": 1,
       "num_kv_shared_layers": 0, "use_bidirectional_attention": "vision"})",
     .unused = "use_double_wide_mlp vocab_size_per_layer_input",
     .spellings = R"({
       "hidden_activation": "hidden_act",
       "top_k_experts": "num_experts_per_tok",
       "num_global_key_value_heads": "global_num_key_value_heads"})",
     .names = {.experts = "experts", .router = "router.proj"},
     .traits = OutputNorms | HeadNorms | ValueNorm | FullLastLayer |
               ParallelExperts | LayerScalar | InnerLanguageModel},
    {.modelType = "glm", .defaults = glm, .traits = PairedRope | JoinedGateUp},
    {.modelType = "glm4",
     .defaults = glm,
     .traits = PairedRope | JoinedGateUp | OutputNorms},
    {.modelType = "glm4_moe",
     .defaults = R"({
       "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944,
       "num_hidden_layers": 46, "num_attention_heads": 96,
       "num_key_value_heads": 8, "rms_norm_eps": 1e-05, "num_experts": 128,
       "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "n_group": 1,
       "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1,
       "n_shared_experts": 1, "first_k_dense_replace": 1,
       "partial_rotary_factor": 0.5, "use_qk_norm": false})",
     .fixed = biasedSigmoid},
    {.modelType = "glm4_moe_lite",
     .defaults = R"({
       "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240,
       "num_hidden_layers": 47, "num_attention_heads": 20,
       "num_key_value_heads": 20, "rms_norm_eps": 1e-05, "q_lora_rank": 768,
       "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
       "v_head_dim": 256, "num_experts": 64, "num_experts_per_tok": 4,
       "moe_intermediate_size": 1536, "n_group": 1, "topk_group": 1,
       "norm_topk_prob": true, "routed_scaling_factor": 1.8,
       "n_shared_experts": 1, "rope_interleave": true})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "first_k_dense_replace": 1})"},
    {.modelType = "glm_moe_dsa",
     .defaults = R"({
       "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288,
       "num_hidden_layers": 78, "num_attention_heads": 64,
       "num_key_value_heads": 64, "rms_norm_eps": 1e-05, "q_lora_rank": 2048,
       "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
       "v_head_dim": 256, "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 2048, "n_group": 1, "topk_group": 1,
       "norm_topk_prob": true, "routed_scaling_factor": 2.5,
       "n_shared_experts": 1, "first_k_dense_replace": 3, "index_topk": 2048,
       "index_head_dim": 128, "index_n_heads": 32})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "rope_interleave": true})",
     .unused = "indexer_rope_interleave indexer_types"},
    // Its softmax of the best logits is the renormalised softmax of them all.
    {.modelType = "gpt_oss",
     .defaults = R"({
       "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
       "num_hidden_layers": 36, "num_attention_heads": 64,
       "num_key_value_heads": 8, "head_dim": 64, "rms_norm_eps": 1e-05,
       "num_experts": 128, "num_experts_per_tok": 4, "sliding_window": 128,
       "swiglu_limit": 7})",
     .fixed = R"({
       "hidden_act": "silu", "swiglu_alpha": 1.702,
       "sliding_window_pattern": 2})",
     .names = {.router = "mlp.router"},
     .traits = OssExperts | Sinks},
    {.modelType = "granite",
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "attention_multiplier": 1, "residual_multiplier": 1,
       "logits_scaling": 1})",
     .unused = "mlp_bias"},
    {.modelType = "granitemoe",
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
       "num_experts": 8, "num_experts_per_tok": 2})",
     .names = {.experts = "block_sparse_moe",
               .router = "block_sparse_moe.router.layer",
               .loadedExperts = "block_sparse_moe.experts"}},
    {.modelType = "helium",
     .defaults = R"({
       "vocab_size": 48000, "hidden_size": 2560, "intermediate_size": 7040,
       "num_hidden_layers": 24, "num_attention_heads": 20,
       "num_key_value_heads": 20, "head_dim": 128, "rms_norm_eps": 1e-08})",
     .unused = "mlp_bias",
     .traits = PairedRope},
    {.modelType = "hunyuan_v1_dense",
     .defaults = R"({
       "vocab_size": 290943, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "rms_norm_eps": 1e-05})",
     .fixed = R"({
       "use_qk_norm": true, "use_cla": false, "norm_type": "rms",
       "use_rotary_pos_emb": true})",
     .unused = "attention_head_dim cla_share_factor eod_token_id",
     .traits = NormsAfterRope},
    {.modelType = "kimi_k2", .defaults = deepSeekV3, .fixed = biasedSigmoid},
    {.modelType = "kimi_linear",
     .defaults = R"({
       "vocab_size": 163840, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 27, "num_attention_heads": 32,
       "num_key_value_heads": 32, "rms_norm_eps": 1e-05, "q_lora_rank": null,
       "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
       "v_head_dim": 128, "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 1024, "n_group": 1, "topk_group": 1,
       "norm_topk_prob": true, "routed_scaling_factor": 2.446,
       "n_shared_experts": 1, "first_k_dense_replace": 1,
       "linear_attn_config": null, "linear_head_dim": 128,
       "linear_num_heads": 32, "linear_conv_kernel_dim": 4,
       "mla_use_output_gate": false,
       "routed_expert_hidden_size": null, "latent_moe_use_norm": false,
       "attn_res_block_size": null, "activation_situ_beta": null,
       "activation_situ_linear_beta": null})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "mla_use_nope": true, "use_grouped_topk": true})",
     .unused = "model_max_length",
     .spellings = R"({
       "moe_renormalize": "norm_topk_prob", "num_expert_group": "n_group",
       "num_experts_per_token": "num_experts_per_tok",
       "moe_router_activation_func": "scoring_func"})",
     .names = {.experts = "block_sparse_moe.experts",
               .shared = "block_sparse_moe.shared_experts",
               .router = "block_sparse_moe.gate",
               .matrices = {"w1", "w3", "w2"},
               .loadedExperts = "mlp.experts"},
     .traits = NoRope,
     .recurrence = Recurrence::KimiDelta},
    {.modelType = "llama",
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32})",
     // Models that were converted from Mistral's form keep sliding_window.
     .unused = "sliding_window mlp_bias"},
    {.modelType = "llama4_text",
     .defaults = R"({
       "vocab_size": 202048, "hidden_size": 5120, "intermediate_size": 8192,
       "num_hidden_layers": 48, "num_attention_heads": 40,
       "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-05,
       "num_experts": 16, "num_experts_per_tok": 1,
       "intermediate_size_mlp": 16384, "attention_chunk_size": 8192,
       "no_rope_layers": null, "no_rope_layer_interval": 4, "moe_layers": null,
       "interleave_moe_layer_step": 1, "use_qk_norm": true,
       "attn_temperature_tuning": true})",
     .fixed = R"({
       "scoring_func": "sigmoid", "norm_topk_prob": false,
       "n_shared_experts": 1})",
     // These scale q before attention.
     .unused = "attn_scale floor_scale",
     .names = {.experts = "feed_forward.experts",
               .shared = "feed_forward.shared_expert",
               .router = "feed_forward.router",
               .mlp = "feed_forward"},
     .traits = PairedRope | WeightOnInput},
    {.modelType = "mimo_v2_flash",
     .defaults = R"({
       "vocab_size": 152576, "hidden_size": 4096, "intermediate_size": 16384,
       "num_hidden_layers": 48, "num_attention_heads": 64,
       "num_key_value_heads": 4, "head_dim": 192, "rms_norm_eps": 1e-05,
       "v_head_dim": 128, "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 2048, "n_group": 1, "topk_group": 1,
       "norm_topk_prob": true, "routed_scaling_factor": 1,
       "moe_layer_freq": null, "sliding_window": 129,
       "sliding_window_size": null, "hybrid_layer_pattern": null,
       "swa_num_attention_heads": null, "swa_num_key_value_heads": null,
       "swa_head_dim": null, "swa_v_head_dim": null,
       "partial_rotary_factor": 0.334, "attention_value_scale": 0.707,
       "add_swa_attention_sink_bias": true})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "sliding_window_pattern": 6, "first_k_dense_replace": 1,
       "add_full_attention_sink_bias": false})",
     .unused = "attention_chunk_size swa_rope_theta",
     .spellings = R"({
       "layernorm_epsilon": "rms_norm_eps"})",
     .traits = FullFirstLayer},
    {.modelType = "minimax_m2",
     .defaults = R"({
       "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536,
       "num_hidden_layers": 62, "num_attention_heads": 48,
       "num_key_value_heads": 8, "head_dim": 128, "num_experts": 256,
       "num_experts_per_tok": 8, "partial_rotary_factor": 1,
       "rotary_dim": null})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "use_routing_bias": true, "use_qk_norm": true,
       "qk_norm_type": "per_layer"})",
     .unused = "use_mtp mtp_transformer_layers",
     .names = numberedExperts,
     .traits = RowNorms},
    {.modelType = "ministral", .defaults = mistral},
    {.modelType = "ministral3",
     .defaults = R"({
       "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336,
       "num_hidden_layers": 34, "num_attention_heads": 32,
       "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-05,
       "sliding_window": null})",
     .traits = PositionScale},
    {.modelType = "mistral", .defaults = mistral},
    {.modelType = "mixtral",
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 8, "rms_norm_eps": 1e-05, "sliding_window": null,
       "num_experts": 8, "num_experts_per_tok": 2})",
     .names = numberedExperts},
    {.modelType = "nemotron_h",
     .defaults = R"({
       "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 21504,
       "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
       "rms_norm_eps": 1e-05, "hidden_act": "relu2", "num_experts": 8,
       "num_experts_per_tok": 2, "moe_intermediate_size": 7688, "n_group": 1,
       "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1,
       "shared_expert_intermediate_size": 7688,
       "hybrid_override_pattern": "ME*-", "layers_block_type": null,
       "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8,
       "ssm_state_size": 128})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "n_shared_experts": 1, "residual_in_fp32": false})",
     .unused = R"(
       chunk_size conv_kernel expand mamba_hidden_act mamba_proj_bias
       mamba_ssm_cache_dtype moe_shared_expert_overlap mtp_layers_block_type
       norm_eps num_logits_to_keep rescale_prenorm_residual time_step_floor
       time_step_limit time_step_max time_step_min use_bias use_conv_bias
       use_mamba_kernels)",
     .spellings = R"({
       "mlp_hidden_act": "hidden_act", "layer_norm_epsilon": "rms_norm_eps",
       "moe_shared_expert_intermediate_size": "shared_expert_intermediate_size"})",
     .names = {.experts = "mixer.experts",
               .shared = "mixer.shared_experts",
               .router = "mixer.gate",
               .mlp = "mixer",
               .attention = "mixer",
               .root = "backbone"},
     .traits = NoRope | Ungated,
     .recurrence = Recurrence::Mamba2},
    {.modelType = "olmo2",
     .defaults = R"({
       "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "rms_norm_eps": 1e-05})",
     .traits = NoInputNorms | OutputNorms | RowNorms},
    {.modelType = "olmo3",
     .defaults = R"({
       "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "rms_norm_eps": 1e-05, "sliding_window": 4096})",
     .fixed = R"({
       "sliding_window_pattern": 4})",
     .traits = NoInputNorms | OutputNorms | RowNorms},
    {.modelType = "olmoe",
     .defaults = R"({
       "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048,
       "num_hidden_layers": 16, "num_attention_heads": 16,
       "rms_norm_eps": 1e-05, "num_experts": 64, "num_experts_per_tok": 8,
       "norm_topk_prob": false, "clip_qkv": null})",
     .traits = RowNorms},
    {.modelType = "phi3",
     .defaults = R"({
       "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "rms_norm_eps": 1e-05, "sliding_window": null,
       "partial_rotary_factor": 1})",
     .fixed = R"({
       "full_attn_mod": 1})",
     .traits = JoinedQkv | JoinedGateUp},
    {.modelType = "qwen2", .defaults = R"({
       "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "use_sliding_window": false,
       "sliding_window": 4096, "max_window_layers": 28})"},
    {.modelType = "qwen2_moe",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
       "num_hidden_layers": 24, "num_attention_heads": 16,
       "num_key_value_heads": 16, "num_experts": 60, "num_experts_per_tok": 4,
       "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
       "norm_topk_prob": false, "decoder_sparse_step": 1,
       "mlp_only_layers": null})",
     .fixed = R"({
       "use_sliding_window": false})",
     .unused = "sliding_window max_window_layers",
     .names = {.shared = "mlp.shared_expert"},
     .traits = SharedGate},
    {.modelType = "qwen3",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "head_dim": 128, "use_sliding_window": false,
       "sliding_window": 4096, "max_window_layers": 28})",
     .traits = HeadNorms},
    {.modelType = "qwen3_5_moe_text",
     .defaults = R"({
       "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
       "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
       "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
       "full_attention_interval": 4, "partial_rotary_factor": 0.25,
       "linear_key_head_dim": 128, "linear_value_head_dim": 128,
       "linear_num_key_heads": 16, "linear_num_value_heads": 32,
       "linear_conv_kernel_dim": 4})",
     .fixed = R"({
       "attn_output_gate": true})",
     .unused = "mamba_ssm_dtype mtp_use_dedicated_embeddings",
     .names = {.shared = "mlp.shared_expert"},
     .traits =
         UnitOffset | HeadNorms | QueryGate | SharedGate | InnerLanguageModel,
     .recurrence = Recurrence::GatedDelta},
    {.modelType = "qwen3_5_text",
     .defaults = R"({
       "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
       "num_hidden_layers": 32, "num_attention_heads": 16,
       "num_key_value_heads": 4, "head_dim": 256, "full_attention_interval": 4,
       "partial_rotary_factor": 0.25, "linear_key_head_dim": 128,
       "linear_value_head_dim": 128, "linear_num_key_heads": 16,
       "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4})",
     .fixed = R"({
       "attn_output_gate": true})",
     .unused = "mamba_ssm_dtype mtp_use_dedicated_embeddings",
     .traits = UnitOffset | HeadNorms | QueryGate | InnerLanguageModel,
     .recurrence = Recurrence::GatedDelta},
    {.modelType = "qwen3_moe",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
       "num_hidden_layers": 24, "num_attention_heads": 32,
       "num_key_value_heads": 4, "use_sliding_window": false,
       "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
       "moe_intermediate_size": 768, "norm_topk_prob": false,
       "decoder_sparse_step": 1, "mlp_only_layers": null})",
     .unused = "max_window_layers",
     .traits = HeadNorms},
    {.modelType = "qwen3_next",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
       "num_hidden_layers": 48, "num_attention_heads": 16,
       "num_key_value_heads": 2, "head_dim": 256, "num_experts": 512,
       "num_experts_per_tok": 10, "moe_intermediate_size": 512,
       "shared_expert_intermediate_size": 512, "norm_topk_prob": true,
       "decoder_sparse_step": 1, "mlp_only_layers": null,
       "full_attention_interval": 4, "partial_rotary_factor": 0.25,
       "linear_key_head_dim": 128, "linear_value_head_dim": 128,
       "linear_num_key_heads": 16, "linear_num_value_heads": 32,
       "linear_conv_kernel_dim": 4})",
     .unused = "mamba_ssm_dtype",
     .names = {.shared = "mlp.shared_expert"},
     .traits =
         UnitOffset | HeadNorms | QueryGate | SharedGate | JoinedDeltaInputs,
     .recurrence = Recurrence::GatedDelta},
    {.modelType = "qwen3_vl_moe_text",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
       "num_hidden_layers": 24, "num_attention_heads": 16,
       "num_key_value_heads": 16, "tie_word_embeddings": true,
       "num_experts": 60, "num_experts_per_tok": 4,
       "moe_intermediate_size": 1408, "decoder_sparse_step": 1,
       "mlp_only_layers": null})",
     .traits = HeadNorms | InnerLanguageModel},
    {.modelType = "qwen3_vl_text",
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32,
       "num_key_value_heads": 32, "head_dim": 128})",
     .traits = HeadNorms | InnerLanguageModel},
    {.modelType = "seed_oss",
     .defaults = R"({
       "vocab_size": 155136, "hidden_size": 4096, "intermediate_size": 27648,
       "num_hidden_layers": 64, "num_attention_heads": 80,
       "num_key_value_heads": 8, "head_dim": 128})",
     .unused = "mlp_bias attention_out_bias residual_dropout"},
    {.modelType = "smollm3",
     .defaults = R"({
       "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008,
       "num_hidden_layers": 36, "num_attention_heads": 16,
       "num_key_value_heads": 4, "tie_word_embeddings": true,
       "no_rope_layers": null, "no_rope_layer_interval": 4})",
     .fixed = R"({
       "use_sliding_window": false})",
     .unused = "mlp_bias max_window_layers sliding_window"},
    {.modelType = "step3p5",
     .defaults = R"({
       "vocab_size": 128815, "hidden_size": 4096, "intermediate_size": 11264,
       "num_hidden_layers": 45, "num_attention_heads": 64,
       "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-05,
       "num_experts": 288, "num_experts_per_tok": 8,
       "moe_intermediate_size": 1280, "shared_expert_intermediate_size": 1280,
       "routed_scaling_factor": 1, "first_k_dense_replace": 3,
       "sliding_window": null, "query_pre_attn_scalar": null,
       "swa_num_attention_heads": null, "per_layer_config": null,
       "partial_rotary_factor": 1, "partial_rotary_factors": null})",
     .fixed = R"({
       "scoring_func": "sigmoid", "topk_method": "noaux_tc",
       "n_shared_experts": 1, "use_moe_router_bias": true, "gating": true,
       "max_window_layers": 4096})",
     .unused = "mtp_layer_types mtp_mlp_layer_types",
     .spellings = R"({
       "share_expert_dim": "shared_expert_intermediate_size",
       "moe_router_scaling_factor": "routed_scaling_factor",
       "num_sliding_attention_heads": "swa_num_attention_heads",
       "num_attention_groups": "num_key_value_heads",
       "moe_num_experts": "num_experts", "moe_top_k": "num_experts_per_tok"})",
     .names = {.experts = "moe",
               .shared = "share_expert",
               .router = "moe.gate",
               .loadedExperts = "mlp.experts"},
     .traits = UnitOffset | HeadNorms | HeadGate},
});

constexpr auto textTypes =
    std::to_array<std::pair<std::string_view, std::string_view>>({
        {"gemma3", "gemma3_text"},
        {"gemma4", "gemma4_text"},
        {"kimi_k25", "deepseek_v3"},
        {"llama4", "llama4_text"},
        {"mistral3", "mistral"},
        {"qwen3_5", "qwen3_5_text"},
        {"qwen3_5_moe", "qwen3_5_moe_text"},
        {"qwen3_vl", "qwen3_vl_text"},
        {"qwen3_vl_moe", "qwen3_vl_moe_text"},
        {"step3p7", "step3p5"},
    });

} // namespace

bool Family::declares(std::string_view key) const {
  return defaults.find('"' + std::string(key) + "\":") != defaults.npos;
}

std::span<const Family> allFamilies() { return families; }

std::string_view textTypeOf(std::string_view outerType) {
  for (const auto &[outer, text] : textTypes)
    if (outer == outerType)
      return text;
  return "";
}

} // namespace kernelgen
