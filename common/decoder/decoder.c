#include "common/decoder/decoder.h"

#include "common/decoder/gqa.h"
#include "common/decoder/mla.h"
#include "common/decoder/moe.h"
#include "kernels/base/arithmetic.h"

/* A layer's spec says which member of each union it has. */
typedef struct layer_weights {
    const ts_layer_spec *spec;
    const float *mixer_norm, *ffn_norm;
    union {
        ts_gqa_weights gqa;
        ts_mla_weights mla;
    };
    union {
        ts_mlp dense;
        ts_moe_weights moe;
    };
} layer_weights;

struct ts_decoder {
    ts_device *device;
    const ts_decoder_config *config;
    ts_ranks ranks;
    ts_rope rope;
    const float *final_norm;

    /* The activations. Those of a kind of sublayer that no layer has stay zero. */
    ts_scratch scratch;
    ts_residual residual;
    ts_view mlp_inner; /* for dense layers and shared experts alike */
    ts_gqa gqa;
    ts_mla mla;
    ts_moe moe;

    layer_weights layers[];
};

/* A kind of sublayer. `run` queues it, from the residual's normed rows to its update. */
typedef struct sublayer {
    void (*load)(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer);
    void (*allocate)(ts_decoder *decoder, ts_arena *arena, int max_rows); /* may be NULL */
    void (*run)(const ts_decoder *decoder, const layer_weights *layer, const ts_batch *batch, ts_view cache);
    int (*cache_width)(const ts_decoder_config *config, ts_ranks ranks); /* only mixers have one */
} sublayer;

static void load_gqa(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->gqa = ts_gqa_load(loader, decoder->config, decoder->ranks);
}

static void allocate_gqa(ts_decoder *decoder, ts_arena *arena, int max_rows) {
    decoder->gqa = ts_gqa_create(arena, decoder->config, &decoder->residual, decoder->rope, max_rows);
}

static void run_gqa(const ts_decoder *decoder, const layer_weights *layer, const ts_batch *batch, ts_view cache) {
    ts_gqa_run(&decoder->gqa, &layer->gqa, layer->spec, batch, cache);
}

static void load_mla(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->mla = ts_mla_load(loader, decoder->config, decoder->ranks);
}

static void allocate_mla(ts_decoder *decoder, ts_arena *arena, int max_rows) {
    decoder->mla = ts_mla_create(arena, decoder->config, &decoder->residual, decoder->rope, max_rows);
}

static void run_mla(const ts_decoder *decoder, const layer_weights *layer, const ts_batch *batch, ts_view cache) {
    ts_mla_run(&decoder->mla, &layer->mla, layer->spec, batch, cache);
}

static void load_dense(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    const ts_decoder_config *config = decoder->config;
    ts_mlp_shape shape = {config->hidden, config->dense_width, decoder->ranks.rank, decoder->ranks.count};
    layer->dense = ts_mlp_load(loader, "mlp", &shape);
}

static void run_dense(const ts_decoder *decoder, const layer_weights *layer, const ts_batch *batch, ts_view cache) {
    (void)cache;
    const ts_residual *residual = &decoder->residual;
    if (layer->dense.down == NULL) {
        ts_residual_clear_update(residual, batch->row_count);
    } else {
        ts_mlp_run(decoder->device, &layer->dense, residual->update, residual->normed, decoder->mlp_inner,
                   batch->row_count);
    }
}

static void load_moe(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->moe = ts_moe_load(loader, decoder->config, decoder->ranks);
}

static void allocate_moe(ts_decoder *decoder, ts_arena *arena, int max_rows) {
    decoder->moe = ts_moe_create(arena, &decoder->config->moe, &decoder->residual, decoder->mlp_inner, max_rows);
}

static void run_moe(const ts_decoder *decoder, const layer_weights *layer, const ts_batch *batch, ts_view cache) {
    (void)cache;
    ts_moe_run(&decoder->moe, &layer->moe, batch);
}

static const sublayer MIXERS[TS_MIXER_KINDS] = {
    [TS_MIXER_GQA] = {load_gqa, allocate_gqa, run_gqa, ts_gqa_cache_width},
    [TS_MIXER_MLA] = {load_mla, allocate_mla, run_mla, ts_mla_cache_width},
};

static const sublayer FFNS[TS_FFN_KINDS] = {
    [TS_FFN_DENSE] = {.load = load_dense, .run = run_dense},
    [TS_FFN_MOE] = {.load = load_moe, .allocate = allocate_moe, .run = run_moe},
};

ts_decoder *ts_decoder_load(ts_loader *loader, const char *prefix, const ts_decoder_config *config, ts_ranks ranks) {
    ts_decoder *decoder =
        ts_arena_alloc_record(loader->arena, sizeof *decoder + config->layers * sizeof *decoder->layers);
    if (decoder == NULL) {
        return NULL;
    }
    *decoder = (ts_decoder){.device = loader->device, .config = config, .ranks = ranks};
    ts_loader_scope(loader, "%s", prefix);
    decoder->final_norm = ts_load_vector(loader, "norm.weight", config->hidden);
    decoder->rope = ts_load_rope(loader, &config->rope);
    for (int index = 0; index < config->layers && loader->status == TS_OK; index++) {
        layer_weights *layer = &decoder->layers[index];
        layer->spec = &config->layer[index];
        ts_loader_scope(loader, "%slayers.%d.", prefix, index);
        layer->mixer_norm = ts_load_vector(loader, "input_layernorm.weight", config->hidden);
        layer->ffn_norm = ts_load_vector(loader, "post_attention_layernorm.weight", config->hidden);
        MIXERS[layer->spec->mixer].load(loader, decoder, layer);
        FFNS[layer->spec->ffn].load(loader, decoder, layer);
    }
    return decoder;
}

static void allocate_once(ts_decoder *decoder, const sublayer *kind, bool *done, ts_arena *arena, int max_rows) {
    if (!*done && kind->allocate != NULL) {
        kind->allocate(decoder, arena, max_rows);
    }
    *done = true;
}

void ts_decoder_allocate(ts_decoder *decoder, ts_arena *arena, ts_dtype dtype, int max_rows) {
    const ts_decoder_config *config = decoder->config;
    decoder->scratch = (ts_scratch){0};
    decoder->residual = ts_residual_create(decoder->device, arena, &decoder->scratch, decoder->ranks, dtype, max_rows,
                                           config->hidden, config->norm_epsilon);
    int mlp_width = ts_max(ts_mlp_widest_slice(config->dense_width, decoder->ranks.count),
                           ts_mlp_widest_slice(config->moe.shared_width, decoder->ranks.count));
    decoder->mlp_inner = ts_arena_view(arena, dtype, max_rows, ts_round_up(mlp_width, TS_INT4_GROUP));
    bool has_mixer[TS_MIXER_KINDS] = {false};
    bool has_ffn[TS_FFN_KINDS] = {false};
    for (const ts_layer_spec *spec = config->layer; spec < config->layer + config->layers; spec++) {
        allocate_once(decoder, &MIXERS[spec->mixer], &has_mixer[spec->mixer], arena, max_rows);
        allocate_once(decoder, &FFNS[spec->ffn], &has_ffn[spec->ffn], arena, max_rows);
    }
    decoder->scratch.data = ts_arena_alloc(arena, decoder->scratch.bytes);
}

const ts_residual *ts_decoder_residual(const ts_decoder *decoder) {
    return &decoder->residual;
}

int ts_decoder_cache_width(const ts_decoder_config *config, ts_ranks ranks) {
    int widest = 0;
    for (int index = 0; index < config->layers; index++) {
        widest = ts_max(widest, MIXERS[config->layer[index].mixer].cache_width(config, ranks));
    }
    return widest;
}

/* Where the layer's output goes among the taps, or an empty view. */
static ts_view tap_for(ts_tap_outputs outputs, int layer, int hidden) {
    for (int tap = 0; outputs.taps != NULL && tap < outputs.taps->count; tap++) {
        if (outputs.taps->layers[tap] == layer) {
            return ts_view_from_column(outputs.rows, tap * hidden);
        }
    }
    return (ts_view){0};
}

void ts_decoder_run(const ts_decoder *decoder, const ts_batch *batch, const ts_cache *cache, ts_tap_outputs taps) {
    const ts_decoder_config *config = decoder->config;
    const ts_residual *residual = &decoder->residual;
    ts_residual_start(residual, batch->row_count, decoder->layers[0].mixer_norm);
    for (int index = 0; index < config->layers; index++) {
        const layer_weights *layer = &decoder->layers[index];
        const float *next_norm = index + 1 < config->layers ? layer[1].mixer_norm : decoder->final_norm;
        ts_view layer_cache = ts_cache_layer(cache, index);
        MIXERS[layer->spec->mixer].run(decoder, layer, batch, layer_cache);
        ts_residual_advance(residual, batch->row_count, layer->ffn_norm, (ts_view){0});
        FFNS[layer->spec->ffn].run(decoder, layer, batch, layer_cache);
        ts_residual_advance(residual, batch->row_count, next_norm, tap_for(taps, index, config->hidden));
    }
}

void ts_decoder_store(const ts_decoder *decoder, int layer, const ts_batch *batch, ts_view raw_heads,
                      const ts_cache *cache) {
    ts_gqa_store(&decoder->gqa, &decoder->layers[layer].gqa, batch, raw_heads, ts_cache_layer(cache, layer));
}
