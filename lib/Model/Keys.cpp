//===- Keys.cpp - The keys of a config, and what they bear on -------------===//

#include "Keys.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace kernelgen {

const LayerKeys moeKeys{
    .common = R"({
      "hidden_size": null, "num_hidden_layers": null, "hidden_act": "silu",
      "intermediate_size": null, "mlp_layer_types": null, "dtype": null,
      "torch_dtype": null, "expert_dtype": null, "store_dtype": null,
      "quantization_config": null, "compression_config": null,
      "quantization": null})",
    .particular = R"({
      "num_experts": null, "num_experts_per_tok": null,
      "moe_intermediate_size": null, "scoring_func": "softmax",
      "topk_method": "greedy", "norm_topk_prob": true, "n_group": 1,
      "topk_group": 1, "routed_scaling_factor": 1, "n_shared_experts": 0,
      "shared_expert_intermediate_size": 0, "shared_intermediate_size": 0,
      "swiglu_limit": 0, "swiglu_alpha": null, "mlp_bias": false,
      "first_k_dense_replace": 0, "moe_layer_freq": 1, "decoder_sparse_step": 1,
      "interleave_moe_layer_step": 1, "moe_layers": null,
      "mlp_only_layers": null, "num_hash_layers": 0,
      "per_layer_config": null})",
    .stems = "act clamp dtype expert ffn fp4 fp8 gat glu intermediate mlp moe "
             "quant rout scoring share swiglu topk",
    .isBuiltFor =
        [](const Family &family) { return family.declares("num_experts"); },
    .advice = ". To describe the layer yourself, pass --hidden, --inter, "
              "--experts, --topk and the like"};

const LayerKeys attentionKeys{
    .common = R"({
      "hidden_size": null, "num_hidden_layers": null, "head_dim": null,
      "num_attention_heads": null, "num_key_value_heads": null,
      "layer_types": null, "use_sliding_window": null, "is_causal": true,
      "rope_scaling": null, "rope_parameters": null, "dtype": null,
      "torch_dtype": null})",
    .particular = R"({
      "qk_nope_head_dim": null, "qk_rope_head_dim": null, "v_head_dim": null,
      "attention_multiplier": null, "query_pre_attn_scalar": null,
      "sliding_window": null, "sliding_window_pattern": null,
      "max_window_layers": 0, "attention_chunk_size": null,
      "no_rope_layers": null, "no_rope_layer_interval": null,
      "attn_logit_softcapping": null, "use_bidirectional_attention": false,
      "index_topk": null, "index_head_dim": null, "index_n_heads": null,
      "full_attn_mod": null, "add_cross_attention": false,
      "is_encoder_decoder": false, "pruned_heads": null,
      "per_layer_config": null})",
    .stems = "alibi attention attn bidirectional blocksparse causal head kv "
             "qk sink sliding softcap softmax swa window",
    .isBuiltFor =
        [](const Family &family) {
          return !family.declares("index_topk") && !family.declares("o_groups");
        },
    .advice = ". For plain attention of the same shape, pass --heads, "
              "--kv-heads and --head-dim"};

const LayerKeys decoderKeys{
    .common = R"({
      "hidden_size": null, "num_hidden_layers": null, "vocab_size": null,
      "intermediate_size": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
      "tie_word_embeddings": false, "rope_scaling": null,
      "rope_parameters": null})",
    .particular = R"({
      "intermediate_size_mlp": null, "hidden_activation": null,
      "residual_multiplier": 1, "logits_scaling": 1,
      "final_logit_softcapping": null, "use_qk_norm": false, "clip_qkv": null,
      "q_lora_rank": null, "kv_lora_rank": null, "rope_interleave": false,
      "rope_interleaved": false, "partial_rotary_factor": 1})",
    .stems = "hidden layer logit lora multiplier norm parallel residual rope "
             "rotary scal",
    .isBuiltFor = [](const Family &) { return true; },
    .advice = ""};

namespace {

constexpr auto spellings =
    std::to_array<std::pair<std::string_view, std::string_view>>({
        {"num_local_experts", "num_experts"},
        {"n_routed_experts", "num_experts"},
        {"experts_per_token", "num_experts_per_tok"},
        {"num_shared_experts", "n_shared_experts"},
    });

constexpr auto keysWithoutBearing = std::to_array<std::string_view>({
    // What wrote the model, and how to load it.
    R"(model_type architectures auto_map transformers_version _name_or_path
       _commit_hash _attn_implementation _attn_implementation_autoset
       attn_implementation _experts_implementation _flash_attn_2_enabled
       use_flash_attn use_cache cache_implementation pretraining_tp ep_size
       chunk_size_feed_forward torchscript use_bfloat16 tf_legacy_loss
       return_dict output_attentions output_hidden_states output_router_logits
       is_decoder cross_attention_hidden_size tie_encoder_decoder
       for_llm_compressor unsloth_fixed unsloth_version transformers.js_config)",
    // Training.
    R"(initializer_range attention_dropout hidden_dropout resid_pdrop embd_pdrop
       router_aux_loss_coef router_jitter_noise aux_loss_alpha seq_aux
       gradient_checkpointing finetuning_task problem_type id2label label2id)",
    // Tokens, and generating them.
    R"(tokenizer_class bos_token_id eos_token_id pad_token_id
       sep_token_id decoder_start_token_id forced_bos_token_id
       forced_eos_token_id bad_words_ids suppress_tokens begin_suppress_tokens
       do_sample temperature top_k top_p typical_p max_length min_length
       num_beams num_beam_groups num_return_sequences early_stopping prefix
       length_penalty diversity_penalty repetition_penalty no_repeat_ngram_size
       encoder_no_repeat_ngram_size exponential_decay_length_penalty
       remove_invalid_values output_scores return_dict_in_generate
       task_specific_params)",
    // The embedding, and the layers that draft tokens.
    R"(embedding_multiplier num_nextn_predict_layers num_mtp_layers
       num_mtp_modules mtp_num_hidden_layers)",
    // What a call brings: any gemm's bias, and the table of angles.
    R"(attention_bias qkv_bias lm_head_bias rope_theta rope_local_base_freq
       use_mrope max_position_embeddings initial_context_length
       original_max_position_embeddings interpolate_factor)",
    // Transformers works these out from other keys, and then saves them.
    "qk_head_dim _sliding_window_pattern",
});

template <typename Predicate>
bool anyWord(std::string_view text, std::string_view gaps, Predicate holds) {
  for (size_t end = 0, start = 0;
       (start = text.find_first_not_of(gaps, end)) != text.npos;) {
    end = text.find_first_of(gaps, start);
    if (holds(text.substr(start, end - start)))
      return true;
  }
  return false;
}

} // namespace

std::span<const LayerKeys *const> allLayerKeys() {
  static constexpr std::array all{&moeKeys, &attentionKeys, &decoderKeys};
  return all;
}

std::string_view usualSpelling(std::string_view key) {
  for (const auto &[other, usual] : spellings)
    if (other == key)
      return usual;
  return key;
}

bool hasNoBearing(std::string_view key) {
  return std::ranges::any_of(keysWithoutBearing, [&](std::string_view list) {
    return isListed(key, list);
  });
}

bool isListed(std::string_view word, std::string_view list) {
  return anyWord(list, " \n", [&](auto listed) { return listed == word; });
}

bool hasStem(std::string_view key, std::string_view stems) {
  std::string lower(key);
  for (char &letter : lower)
    letter = std::tolower(static_cast<unsigned char>(letter));
  return anyWord(lower, "_-. ", [&](std::string_view word) {
    return anyWord(stems, " ", [&](std::string_view stem) {
      return word.starts_with(stem);
    });
  });
}

} // namespace kernelgen
