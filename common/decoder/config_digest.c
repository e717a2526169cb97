#include "common/decoder/config_digest.h"

#include "kernels/math/noise.h"

#include <stddef.h>
#include <string.h>

_Static_assert(offsetof(ts_decoder_config, layer) == 184 && sizeof(ts_layer_spec) == 16,
               "a new setting of the decoder belongs in the digest");

static uint64_t fold(uint64_t hash, const double *values, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *values; i++) {
        uint64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        hash = ts_mix64(hash + 1) ^ bits;
    }
    return ts_mix64(hash);
}

uint64_t ts_target_config_digest(const ts_target_config *config) {
    const ts_decoder_config *decoder = &config->decoder;
    const ts_rope_config *rope = &decoder->rope;
    const ts_gqa_config *gqa = &decoder->gqa;
    const ts_mla_config *mla = &decoder->mla;
    const ts_moe_config *moe = &decoder->moe;
    const double settings[] = {
        config->vocabulary,
        decoder->hidden,
        decoder->layers,
        decoder->heads,
        decoder->norm_epsilon,
        decoder->dense_width,
        rope->width,
        rope->interleaved,
        rope->theta,
        rope->factor,
        rope->ramp_start,
        rope->ramp_end,
        rope->amplitude,
        rope->score_scale,
        rope->ramp_context,
        gqa->kv_heads,
        gqa->qk_norm,
        mla->query_rank,
        mla->latent_rank,
        mla->nope_width,
        mla->value_width,
        mla->norm_epsilon,
        mla->softmax_scale,
        moe->experts,
        moe->experts_per_token,
        moe->expert_width,
        moe->shared_width,
        moe->expert_groups,
        moe->kept_groups,
        moe->softmax_routing,
        moe->normalize_routing,
        moe->routing_scale,
        gqa->qkv_bias,
        gqa->query_gain.strength,
        gqa->query_gain.period,
        gqa->unrotated_width,
        gqa->gates_output,
        moe->gates_shared,
        decoder->delta.key_heads,
        decoder->delta.value_heads,
        decoder->delta.key_width,
        decoder->delta.value_width,
        decoder->norms_less_one,
    };
    uint64_t hash = fold(0, settings, sizeof settings);
    for (const ts_layer_spec *layer = decoder->layer; layer < decoder->layer + decoder->layers; layer++) {
        const double kinds[] = {layer->mixer, layer->ffn, layer->window, layer->bidirectional};
        hash = fold(hash, kinds, sizeof kinds);
    }
    return hash;
}
