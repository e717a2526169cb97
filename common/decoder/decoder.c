#include "common/decoder/decoder.h"

#include "common/decoder/convolution.h"
#include "common/decoder/gated_delta.h"
#include "common/decoder/gqa.h"
#include "common/decoder/mla.h"
#include "common/decoder/moe.h"
#include "kernels/base/arithmetic.h"

/* A layer's spec says which member of each union it has. */
typedef struct layer_weights {
    const ts_layer_spec *spec;
    int place; /* among the layers that attend, or among the recurrent ones */
    const float *mixer_norm, *ffn_norm;
    ts_conv_weights convs[2]; /* around each of the two, if the config has them */
    union {
        ts_gqa_weights gqa;
        ts_mla_weights mla;
        ts_gated_delta_weights delta;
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
    ts_gated_delta delta;
    ts_moe moe;
    ts_conv conv;

    layer_weights layers[];
};

/* A kind of sublayer. `run` queues it, from the part's normed rows to its update. */
typedef struct sublayer {
    void (*load)(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer);
    void (*allocate)(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits); /* may be NULL */
    void (*run)(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part, const ts_cache *cache);
    ts_upcoming (*first_weights)(const layer_weights *layer);            /* that it reads, whatever the rows are */
    int (*cache_width)(const ts_decoder_config *config, ts_ranks ranks); /* only mixers that attend have one */
} sublayer;

static void load_gqa(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->gqa = ts_gqa_load(loader, decoder->config, decoder->ranks);
}

static void allocate_gqa(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits) {
    decoder->gqa = ts_gqa_create(arena, decoder->config, &decoder->residual, decoder->rope, limits->max_rows);
}

static void run_gqa(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part,
                    const ts_cache *cache) {
    ts_gqa_run(&decoder->gqa, &layer->gqa, layer->spec, part, cache, layer->place);
}

static ts_upcoming first_of_gqa(const layer_weights *layer) {
    return (ts_upcoming){{layer->gqa.heads}};
}

static void load_mla(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->mla = ts_mla_load(loader, decoder->config, decoder->ranks);
}

static void allocate_mla(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits) {
    decoder->mla = ts_mla_create(arena, decoder->config, &decoder->residual, decoder->rope, limits->max_rows);
}

static void run_mla(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part,
                    const ts_cache *cache) {
    ts_mla_run(&decoder->mla, &layer->mla, layer->spec, part, cache, layer->place);
}

static ts_upcoming first_of_mla(const layer_weights *layer) {
    return (ts_upcoming){{layer->mla.compress, layer->mla.expand_query, layer->mla.absorb_keys}};
}

static void load_delta(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->delta = ts_gated_delta_load(loader, decoder->config, decoder->ranks);
}

static void allocate_delta(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits) {
    decoder->delta = ts_gated_delta_create(arena, decoder->config, &decoder->residual, limits);
    for (const layer_weights *layer = decoder->layers; layer < decoder->layers + decoder->config->layers; layer++) {
        if (layer->spec->mixer == TS_MIXER_DELTA) {
            ts_gated_delta_add_layer(&decoder->delta, layer->place, &layer->delta);
        }
    }
}

static void run_delta(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part,
                      const ts_cache *cache) {
    ts_gated_delta_run(&decoder->delta, &layer->delta, part, cache, layer->place);
}

static ts_upcoming first_of_delta(const layer_weights *layer) {
    return (ts_upcoming){{layer->delta.rates, layer->delta.heads}};
}

static void load_dense(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    const ts_decoder_config *config = decoder->config;
    ts_mlp_shape shape = {config->hidden, config->dense_width, decoder->ranks.rank, decoder->ranks.count};
    layer->dense = ts_mlp_load(loader, "mlp", &shape);
}

static void run_dense(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part,
                      const ts_cache *cache) {
    (void)cache;
    if (layer->dense.down == NULL) {
        ts_clear_update(decoder->device, part->update, part->rows);
    } else {
        ts_mlp_run(decoder->device, &layer->dense, part->update, part->normed, decoder->mlp_inner, part->rows);
    }
}

static ts_upcoming first_of_dense(const layer_weights *layer) {
    return (ts_upcoming){{layer->dense.gate_up}};
}

static void load_moe(ts_loader *loader, const ts_decoder *decoder, layer_weights *layer) {
    layer->moe = ts_moe_load(loader, decoder->config, decoder->ranks);
}

static void allocate_moe(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits) {
    decoder->moe =
        ts_moe_create(arena, &decoder->config->moe, &decoder->residual, decoder->mlp_inner, limits->max_rows);
}

static void run_moe(const ts_decoder *decoder, const layer_weights *layer, const ts_step_part *part,
                    const ts_cache *cache) {
    (void)cache;
    ts_moe_run(&decoder->moe, &layer->moe, part);
}

static ts_upcoming first_of_moe(const layer_weights *layer) {
    return (ts_upcoming){{layer->moe.router, layer->moe.shared.gate_up, layer->moe.shared.down}};
}

static const sublayer MIXERS[TS_MIXER_KINDS] = {
    [TS_MIXER_GQA] = {load_gqa, allocate_gqa, run_gqa, first_of_gqa, ts_gqa_cache_width},
    [TS_MIXER_MLA] = {load_mla, allocate_mla, run_mla, first_of_mla, ts_mla_cache_width},
    [TS_MIXER_DELTA] = {load_delta, allocate_delta, run_delta, first_of_delta, NULL},
};

static const sublayer FFNS[TS_FFN_KINDS] = {
    [TS_FFN_DENSE] = {.load = load_dense, .run = run_dense, .first_weights = first_of_dense},
    [TS_FFN_MOE] = {.load = load_moe, .allocate = allocate_moe, .run = run_moe, .first_weights = first_of_moe},
};

void ts_decoder_scope(ts_loader *loader, const char *prefix, const ts_decoder_config *config, int layer) {
    if (config->layer_name != NULL) {
        ts_loader_scope(loader, "%s.", config->layer_name);
    } else {
        ts_loader_scope(loader, "%slayers.%d.", prefix, layer);
    }
}

ts_decoder *ts_decoder_load(ts_loader *loader, const char *prefix, const ts_decoder_config *config, ts_ranks ranks) {
    ts_decoder *decoder =
        ts_arena_alloc_record(loader->arena, sizeof *decoder + config->layers * sizeof *decoder->layers);
    if (decoder == NULL) {
        return NULL;
    }
    *decoder = (ts_decoder){.device = loader->device, .config = config, .ranks = ranks};
    ts_loader_scope(loader, "%s", prefix);
    decoder->final_norm = ts_load_norm(loader, "norm.weight", config->hidden, config->norms_less_one);
    decoder->rope = ts_load_rope(loader, &config->rope);
    int recurrent = 0;
    for (int index = 0; index < config->layers && loader->status == TS_OK; index++) {
        layer_weights *layer = &decoder->layers[index];
        layer->spec = &config->layer[index];
        layer->place = layer->spec->mixer == TS_MIXER_DELTA ? recurrent++ : index - recurrent;
        ts_decoder_scope(loader, prefix, config, index);
        layer->mixer_norm = ts_load_norm(loader, "input_layernorm.weight", config->hidden, config->norms_less_one);
        layer->ffn_norm =
            ts_load_norm(loader, "post_attention_layernorm.weight", config->hidden, config->norms_less_one);
        if (config->conv.taps > 0) {
            layer->convs[0] = ts_conv_load(loader, "attention_conv", config);
            layer->convs[1] = ts_conv_load(loader, "mlp_conv", config);
        }
        MIXERS[layer->spec->mixer].load(loader, decoder, layer);
        FFNS[layer->spec->ffn].load(loader, decoder, layer);
    }
    return decoder;
}

ts_decoder *ts_decoder_load_model(ts_loader *loader, const ts_target_config *config, ts_ranks ranks) {
    ts_decoder *decoder = ts_decoder_load(loader, config->body_prefix, &config->decoder, ranks);
    ts_loader_scope(loader, "%slayers.", config->body_prefix);
    ts_require_no_layer(loader, config->decoder.layers + config->extra_layers);
    return decoder;
}

static void allocate_once(ts_decoder *decoder, const sublayer *kind, bool *done, ts_arena *arena,
                          const ts_model_limits *limits) {
    if (!*done && kind->allocate != NULL) {
        kind->allocate(decoder, arena, limits);
    }
    *done = true;
}

void ts_decoder_allocate(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits) {
    const ts_decoder_config *config = decoder->config;
    ts_dtype dtype = limits->dtype;
    int max_rows = limits->max_rows;
    decoder->scratch = (ts_scratch){0};
    decoder->residual = ts_residual_create(decoder->device, arena, &decoder->scratch, decoder->ranks, dtype, max_rows,
                                           config->hidden, config->norm_epsilon);
    int mlp_width = ts_max(ts_mlp_widest_slice(config->dense_width, decoder->ranks.count),
                           ts_mlp_widest_slice(config->moe.shared_width, decoder->ranks.count));
    decoder->mlp_inner = ts_arena_view(arena, dtype, max_rows, ts_round_up(mlp_width, TS_INT4_GROUP));
    bool has_mixer[TS_MIXER_KINDS] = {false};
    bool has_ffn[TS_FFN_KINDS] = {false};
    for (const ts_layer_spec *spec = config->layer; spec < config->layer + config->layers; spec++) {
        allocate_once(decoder, &MIXERS[spec->mixer], &has_mixer[spec->mixer], arena, limits);
        allocate_once(decoder, &FFNS[spec->ffn], &has_ffn[spec->ffn], arena, limits);
    }
    if (config->conv.taps > 0) {
        decoder->conv = ts_conv_create(arena, config, &decoder->residual, max_rows);
    }
    decoder->scratch.data = ts_arena_alloc(arena, decoder->scratch.bytes);
}

const ts_residual *ts_decoder_residual(const ts_decoder *decoder) {
    return &decoder->residual;
}

/* MLA's rotary keys pass through no norm, and can be much larger than its latents. */
ts_cache_shape ts_decoder_cache_shape(const ts_decoder_config *config, ts_ranks ranks) {
    int recurrent = ts_recurrent_layers(config);
    ts_cache_shape shape = {.layers = config->layers - recurrent, .is_recurrent = recurrent > 0};
    shape.state_floats = recurrent > 0 ? recurrent * ts_delta_state_floats(ts_gated_delta_share(config, ranks)) : 0;
    for (const ts_layer_spec *spec = config->layer; spec < config->layer + config->layers; spec++) {
        const sublayer *kind = &MIXERS[spec->mixer];
        shape.width = kind->cache_width != NULL ? ts_max(shape.width, kind->cache_width(config, ranks)) : shape.width;
        shape.sensitive = spec->mixer == TS_MIXER_MLA ? config->rope.width : shape.sensitive;
    }
    return shape;
}

/* Where the layer's output goes among the taps, or an empty view. */
static ts_view tap_for(const ts_decoder_pass *pass, int layer, int hidden) {
    for (int tap = 0; pass->taps != NULL && tap < pass->taps->count; tap++) {
        if (pass->taps->layers[tap] == layer) {
            return ts_view_from_column(pass->tapped, tap * hidden);
        }
    }
    return (ts_view){0};
}

/* A long piece of a prompt goes in halves, so that one's sums cross the bus during the other's products. No row sees a
 * later one, so the first half never needs the second. Each half reads the weights, which fewer rows would not repay.
 * A recurrent layer needs each span whole. */
static int cut_step(const ts_decoder *decoder, const ts_batch *batch, ts_step_part parts[2]) {
    enum {
        LEAST_HALF = 1024,
        ROW_MULTIPLE = 64
    };
    int rows = batch->row_count;
    int half = rows / 2 / ROW_MULTIPLE * ROW_MULTIPLE;
    bool is_halved = batch->chain_rows >= 2 * LEAST_HALF && decoder->ranks.count > 1 &&
                     ts_recurrent_layers(decoder->config) == 0 &&
                     ts_collective_can_overlap(decoder->ranks.collective, half);
    int first = is_halved ? half : rows;
    parts[0] = ts_residual_part(&decoder->residual, batch, (ts_range){0, first});
    parts[1] = ts_residual_part(&decoder->residual, batch, (ts_range){first, rows - first});
    return is_halved ? 2 : 1;
}

/* Sublayer 2i is layer i's mixer, and 2i + 1 its feed-forward one. */
static const sublayer *kind_of(const ts_decoder *decoder, int index) {
    const ts_layer_spec *spec = decoder->layers[index / 2].spec;
    return index % 2 == 0 ? &MIXERS[spec->mixer] : &FFNS[spec->ffn];
}

/* The one after the last sublayer is the final norm. */
static ts_residual_step step_before(const ts_decoder *decoder, int index) {
    if (index == 2 * decoder->config->layers) {
        return (ts_residual_step){.norm = decoder->final_norm};
    }
    const layer_weights *layer = &decoder->layers[index / 2];
    return (ts_residual_step){.norm = index % 2 == 0 ? layer->mixer_norm : layer->ffn_norm,
                              .upcoming = kind_of(decoder, index)->first_weights(layer)};
}

static void run_sublayer(const ts_decoder *decoder, int index, const ts_step_part *part, const ts_cache *cache) {
    const layer_weights *layer = &decoder->layers[index / 2];
    if (decoder->config->conv.taps == 0) {
        kind_of(decoder, index)->run(decoder, layer, part, cache);
        return;
    }
    ts_step_part inner = ts_conv_before(&decoder->conv, &layer->convs[index % 2], part);
    kind_of(decoder, index)->run(decoder, layer, &inner, cache);
    ts_conv_after(&decoder->conv, &layer->convs[index % 2], part);
}

void ts_decoder_run(const ts_decoder *decoder, const ts_batch *batch, const ts_cache *cache, ts_decoder_pass pass) {
    const ts_decoder_config *config = decoder->config;
    const ts_residual *residual = &decoder->residual;
    if (!config->joins_inputs) {
        ts_step_part whole = ts_residual_part(residual, batch, (ts_range){0, batch->row_count});
        ts_residual_step step = step_before(decoder, 0);
        ts_residual_start(residual, &whole, &step);
    }
    ts_step_part parts[2];
    int part_count = cut_step(decoder, batch, parts);
    int runs = 2 * config->layers * part_count;
    for (int done = 0; done < runs; done++) {
        int index = done / part_count;
        const ts_step_part *part = &parts[done % part_count];
        ts_step_part input = *part;
        input.normed = config->joins_inputs && index == 0 ? pass.joined : part->normed;
        input.only_stores = pass.only_stores && index == 2 * (config->layers - 1);
        input.span_states = pass.span_states;
        run_sublayer(decoder, index, &input, cache);
        if (input.only_stores) {
            return;
        }
        ts_view tap = index % 2 == 1 ? tap_for(&pass, index / 2, config->hidden) : (ts_view){0};
        ts_residual_step step = step_before(decoder, index + 1);
        step.copy = tap.data != NULL ? ts_view_from_row(tap, part->first_row) : tap;
        step.overlaps = part_count > 1 && done + 1 < runs;
        ts_residual_advance(residual, part, &step);
    }
}

void ts_decoder_replay(const ts_decoder *decoder, const ts_batch *batch, const ts_span_states *span_states,
                       const ts_cache *cache, ts_paths paths) {
    ts_gated_delta_replay(&decoder->delta, batch, span_states, cache, paths);
}

void ts_decoder_store(const ts_decoder *decoder, int layer, const ts_batch *batch, ts_view raw_heads,
                      const ts_cache *cache) {
    ts_gqa_store(&decoder->gqa, &decoder->layers[layer].gqa, batch, raw_heads, ts_cache_layer(cache, layer));
}
