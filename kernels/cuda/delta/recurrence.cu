// Gated DeltaNet's convolution and recurrence. The columns of a head's matrix are independent, so a block keeps some of
// them in registers through all of a sequence's tokens. It prepares a chunk of tokens side by side, and then takes them
// in turn. Where it can have a multiprocessor to itself, as many warps again help: they prepare each chunk while the
// one before is taken. In memory a matrix is [value, key].
//
// A token's output comes from the matrix as it was before the token. So both of its products are summed at once, and a
// tree's leaf needs no update.
#include "kernels/cuda/core/pipeline.cuh"
#include "kernels/cuda/delta/itinerary.cuh"

namespace ts_cuda {
namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int COLUMNS = 64; // of a block
constexpr int KEY_QUADS = TS_MAX_DELTA_WIDTH / QUAD;
constexpr int WARP_TOKENS = 4, CHUNK_TOKENS = WARPS * WARP_TOKENS;
constexpr int QUERY = 0, KEY = 1, VALUE = 2; // as in ts_part_of_head
static_assert(KEY_QUADS == WARP && 2 * COLUMNS == WARP * QUAD);

// Beyond the head's widths it holds zeros.
struct prepared_token {
    float4 query[KEY_QUADS], key[KEY_QUADS];
    float4 values[COLUMNS / QUAD]; // and later the outputs
    struct alignas(16) scalars {
        ts_delta_rates rates;
        float overlap; // of the query and the key
        visit at;
    } rest;
};

using prepared_chunk = prepared_token[CHUNK_TOKENS];

struct recurrence_memory {
    float4 kernels[2 * KEY_QUADS * QUAD + COLUMNS]; // [part][channel of a quad][quad]: its taps
    ts_delta_run run;
    int first_channel[3], channels[3]; // of the block's parts
    float log_rate, rate_bias;
    branch branches[TS_MAX_TREE_NODES];
    union {
        branch_planner planner;
        prepared_chunk chunks[2]; // A block without helpers has only the first.
    };
};

// Among the warps that prepare, or among those that take.
__device__ int own_warp() {
    return threadIdx.x / WARP % WARPS;
}

__device__ int lane() {
    return threadIdx.x % WARP;
}

__host__ __device__ constexpr int part_quads(int part) {
    return part == VALUE ? COLUMNS / QUAD : KEY_QUADS;
}

// By the whole block.
__device__ void load_weights(recurrence_memory &shared, const ts_delta_weights &weights, int head, int first_in_head) {
    const int own = threadIdx.x;
    const float log_rate = weights.log_rate[head], rate_bias = weights.rate_bias[head];
    float4 taps[VALUE + 1] = {};
#pragma unroll
    for (int part = QUERY; part <= VALUE; part++) {
        const auto *kernels =
            reinterpret_cast<const float4 *>(ts_part_of_head(shared.run.shape, &weights, head, part).kernels);
        if (own < shared.channels[part]) {
            taps[part] = kernels[(part == VALUE ? first_in_head : 0) + own];
        }
    }
#pragma unroll
    for (int part = QUERY; part <= VALUE; part++) {
        if (own < part_quads(part) * QUAD) {
            shared.kernels[part * KEY_QUADS * QUAD + own % QUAD * part_quads(part) + own / QUAD] = taps[part];
        }
    }
    if (own == 0) {
        shared.log_rate = log_rate;
        shared.rate_bias = rate_bias;
    }
}

// By one thread.
__device__ void note_channels(recurrence_memory &shared, ts_delta_shape shape, const ts_delta_weights &weights,
                              int head, int first_in_head) {
#pragma unroll
    for (int which = QUERY; which <= VALUE; which++) {
        const ts_head_part part = ts_part_of_head(shape, &weights, head, which);
        const int skipped = which == VALUE ? first_in_head : 0;
        shared.first_channel[which] = part.channel + skipped;
        shared.channels[which] = ts_min(part.width - skipped, part_quads(which) * QUAD);
    }
}

// A warp's tokens of one chunk, which lie WARPS apart. Eight lanes stand for each: they hold its visit, and the inputs
// of its taps, twice over.
template <reach HOW, bool HAS_OUTPUT> struct warp_tokens {
    static constexpr int TOKEN_LANES = WARP / WARP_TOKENS;

    itinerary route;
    visit at;
    ts_view inputs;
    int count; // of the warp's that exist

    __device__ static prepared_token &slot(prepared_chunk &chunk, int token) {
        return chunk[token * WARPS + own_warp()];
    }

    // A token that does not exist repeats the last that does.
    __device__ void find(const ts_batch &batch, const recurrence_memory &shared, int first, int total) {
        const int warp_first = first + kept_uniform(own_warp());
        count = ts_min(ts_ceil_div(total - warp_first, WARPS), WARP_TOKENS);
        at = route.find({batch, shared.run}, shared.branches,
                        ts_min(warp_first + lane() / TOKEN_LANES * WARPS, total - 1));
        int place = at.place;
        for (int tap = lane() % TS_DELTA_TAPS; tap < TS_DELTA_TAPS - 1; tap++) {
            place = ts_place_before(&shared.run, place);
        }
        inputs = ts_inputs_at(&shared.run, place);
        prefetch_inputs(shared);
    }

    __device__ void prefetch_inputs(const recurrence_memory &shared) const {
#pragma unroll
        for (int part = HAS_OUTPUT ? QUERY : KEY; part <= VALUE; part++) {
            const int first = shared.first_channel[part];
            const cursor from =
                inputs_cursor(inputs, first + lane() / TS_DELTA_TAPS % 2 * COLUMNS, first + shared.channels[part]);
            if (from.left > 0) {
                asm volatile("prefetch.global.L2 [%0];" ::"l"(from.address));
            }
        }
    }

    struct window {
        ts_view taps[TS_DELTA_TAPS];
    };

    __device__ window window_of(int token) const {
        window out;
#pragma unroll
        for (int tap = 0; tap < TS_DELTA_TAPS; tap++) {
            const auto address = reinterpret_cast<uintptr_t>(inputs.data);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes no pointer
            out.taps[tap] = {reinterpret_cast<void *>(__shfl_sync(ALL_LANES, address, token * TOKEN_LANES + tap)),
                             HOW == reach::elements ? inputs.dtype
                             : HOW == reach::f32    ? TS_F32
                                                    : TS_BF16};
        }
        return out;
    }

    // The lane's quad of one part, after the convolution and its activation.
    template <int PART> __device__ static quad convolve(const recurrence_memory &shared, const window &rows) {
        const int own = lane() % part_quads(PART), first = shared.first_channel[PART];
        quad taps[TS_DELTA_TAPS];
#pragma unroll
        for (int tap = 0; tap < TS_DELTA_TAPS; tap++) {
            taps[tap] =
                load_quad<HOW>(inputs_cursor(rows.taps[tap], first + own * QUAD, first + shared.channels[PART]));
        }
        quad out;
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            const float4 by = shared.kernels[PART * KEY_QUADS * QUAD + i * part_quads(PART) + own];
            out.at[i] = fast_silu(
                fmaf(by.w, taps[3].at[i], fmaf(by.z, taps[2].at[i], fmaf(by.y, taps[1].at[i], by.x * taps[0].at[i]))));
        }
        return out;
    }

    __device__ static float dot(const quad &left, const quad &right) {
        float sum = left.at[0] * right.at[0];
#pragma unroll
        for (int i = 1; i < QUAD; i++) {
            sum = fmaf(left.at[i], right.at[i], sum);
        }
        return reduce_lanes(sum, add{});
    }

    __device__ static float4 times(const quad &values, float scale) {
        return {values.at[0] * scale, values.at[1] * scale, values.at[2] * scale, values.at[3] * scale};
    }

    // Two tokens go together, so that their loads and reductions overlap.
    __device__ void prepare_pair(const recurrence_memory &shared, prepared_chunk &chunk, int first) const {
        const int own = first + lane() / part_quads(VALUE);
        const quad values = convolve<VALUE>(shared, window_of(own));
        quad keys[2], queries[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const window rows = window_of(first + i);
            keys[i] = convolve<KEY>(shared, rows);
            queries[i] = HAS_OUTPUT ? convolve<QUERY>(shared, rows) : quad{};
        }
        slot(chunk, own).values[lane() % part_quads(VALUE)] = times(values, 1.0F);
        const float shortening = rsqrtf(float(shared.run.shape.key_width));
#pragma unroll
        for (int i = 0; i < 2; i++) {
            prepared_token &out = slot(chunk, first + i);
            const float key_scale = rsqrtf(dot(keys[i], keys[i]) + TS_DELTA_EPSILON);
            out.key[lane()] = times(keys[i], key_scale);
            if constexpr (HAS_OUTPUT) {
                const float query_scale = rsqrtf(dot(queries[i], queries[i]) + TS_DELTA_EPSILON) * shortening;
                const float overlap = dot(queries[i], keys[i]) * key_scale * query_scale;
                out.query[lane()] = times(queries[i], query_scale);
                if (lane() == 0) {
                    out.rest.overlap = overlap;
                }
            }
        }
    }

    __device__ void prepare(const recurrence_memory &shared, prepared_chunk &chunk, int head) const {
        if (count <= 0) {
            return;
        }
        const ts_delta_rates rates = ts_rates_at(&shared.run, at.place, head, shared.log_rate, shared.rate_bias);
#pragma unroll 1
        for (int first = 0; first < count; first += 2) {
            prepare_pair(shared, chunk, first);
        }
        if (lane() % TOKEN_LANES == 0) {
            slot(chunk, lane() / TOKEN_LANES).rest.rates = rates;
            slot(chunk, lane() / TOKEN_LANES).rest.at = at;
        }
    }
};

// A warp stores the columns that it has taken, with two lanes for each token.
template <reach HOW>
__device__ void store_outputs(const recurrence_memory &shared, const prepared_chunk &chunk, ts_view out,
                              int first_column, int count) {
    static_assert(COLUMNS / WARPS == 2 * QUAD);
    const int own = own_warp() * 2 + lane() % 2;
    __syncwarp();
    for (int token = lane() / 2; token < count; token += WARP / 2) {
        const float4 held = chunk[token].values[own];
        const quad outputs[] = {{{held.x, held.y, held.z, held.w}}};
        const size_t row = shared.run.first_row + chunk[token].rest.at.place;
        store_quads<HOW>(cursor_at(out, row, first_column + own * QUAD, first_column + shared.channels[VALUE]),
                         outputs);
    }
}

// A thread's share of two columns of the matrix. Eight lanes, four apart, take turns at their quads of keys. Those in
// the warp's second half hold the two columns the other way round, and each lane finishes the sums of its first.
struct column_share {
    static constexpr int KEY_LANES = 8, QUADS = KEY_QUADS / KEY_LANES;
    float4 held[2][QUADS];

    __device__ static int column(int which) {
        return own_warp() * (COLUMNS / WARPS) + lane() % 4 * 2 + (which ^ lane() / (WARP / 2));
    }

    __device__ static int quad_at(int i) {
        return i * KEY_LANES + lane() / 4;
    }

    // Calls use(a quad of the state, the register for it) for those that the head has. Columns count through the heads.
    template <typename State, typename Use>
    __device__ void for_each_quad(const recurrence_memory &shared, State *state, int first_column, Use use) {
        const int quads = ts_ceil_div(shared.run.shape.key_width, QUAD);
#pragma unroll
        for (int i = 0; i < 2 * QUADS; i++) {
            if (column(i / QUADS) < shared.channels[VALUE] && quad_at(i % QUADS) < quads) {
                use(state[(first_column + column(i / QUADS)) * quads + quad_at(i % QUADS)], held[i / QUADS][i % QUADS]);
            }
        }
    }

    __device__ void read(const recurrence_memory &shared, const float *state, int first_column) {
        for_each_quad(shared, reinterpret_cast<const float4 *>(state), first_column,
                      [](const float4 &stored, float4 &own) { own = stored; });
    }

    __device__ void write(const recurrence_memory &shared, float *state, int first_column) {
        for_each_quad(shared, reinterpret_cast<float4 *>(state), first_column,
                      [](float4 &stored, const float4 &own) { stored = own; });
    }

    // With the lane's first column.
    __device__ float dot(const float4 (&by)[QUADS]) const {
        float sums[2] = {};
#pragma unroll
        for (int i = 0; i < 2 * QUADS; i++) {
            const float4 own = held[i % 2][i / 2], other = by[i / 2];
            float &sum = sums[i % 2];
            sum = fmaf(own.w, other.w, fmaf(own.z, other.z, fmaf(own.y, other.y, fmaf(own.x, other.x, sum))));
        }
        float sum = sums[0] + __shfl_xor_sync(ALL_LANES, sums[1], 16);
        sum += __shfl_xor_sync(ALL_LANES, sum, 8);
        return sum + __shfl_xor_sync(ALL_LANES, sum, 4);
    }

    template <bool HAS_OUTPUT, bool UPDATES>
    __device__ void take(prepared_token &token, const prepared_token::scalars rest) {
        float4 key[QUADS], query[QUADS];
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            key[i] = token.key[quad_at(i)];
            query[i] = HAS_OUTPUT ? token.query[quad_at(i)] : float4{};
        }
        float &value = reinterpret_cast<float *>(token.values)[column(0)];
        const float decay = rest.rates.decay;
        float changes[2] = {ts_correction(rest.rates, value, dot(key))};
        const float output = HAS_OUTPUT ? fmaf(rest.overlap, changes[0], decay * dot(query)) : 0.0F;
        if constexpr (UPDATES) {
            changes[1] = __shfl_xor_sync(ALL_LANES, changes[0], 16);
#pragma unroll
            for (int i = 0; i < 2 * QUADS; i++) {
                float4 &own = held[i / QUADS][i % QUADS];
                const float4 by = key[i % QUADS];
                const float change = changes[i / QUADS];
                own = {fmaf(by.x, change, decay * own.x), fmaf(by.y, change, decay * own.y),
                       fmaf(by.z, change, decay * own.z), fmaf(by.w, change, decay * own.w)};
            }
        }
        if constexpr (HAS_OUTPUT) {
            __syncwarp();
            if (lane() % (WARP / 2) < 4) {
                value = output;
            }
        }
    }
};

template <bool HAS_OUTPUT>
__device__ void take_with_duties(const recurrence_memory &shared, prepared_chunk &chunk, column_share &share,
                                 column_share &fork, int first_column, int count) {
#pragma unroll 1
    for (prepared_token *token = chunk; token < chunk + count; token++) {
        const prepared_token::scalars rest = token->rest;
        if (HAS_OUTPUT && (rest.at.duties & RETURNS_TO_FORK) != 0) {
            share = fork;
        }
        if (HAS_OUTPUT && (rest.at.duties & SKIPS_UPDATE) != 0) {
            share.take<HAS_OUTPUT, false>(*token, rest);
            continue;
        }
        share.take<HAS_OUTPUT, true>(*token, rest);
        if ((rest.at.duties & WRITES_SAVED) != 0) [[unlikely]] {
            share.write(shared, shared.run.saved, first_column);
        }
        if ((rest.at.duties & WRITES_OWN) != 0) [[unlikely]] {
            share.write(shared, shared.run.own, first_column);
        }
        if (HAS_OUTPUT && (rest.at.duties & KEEPS_FORK) != 0) [[unlikely]] {
            fork = share;
        }
    }
}

// The grid's x is a value head and some of its columns, and y is the span.
template <typename Params, reach HOW, bool HAS_HELPERS>
__global__ void __launch_bounds__(HAS_HELPERS ? 2 * THREADS : THREADS, HAS_HELPERS ? 1 : 2)
    recurrence_kernel(const __grid_constant__ Params params, const pdl_state pdl) {
    // A replay must wait for its paths. A step's states were written before its layout.
    constexpr bool HAS_OUTPUT = std::is_same_v<Params, ts_delta_params>;
    auto &shared = dynamic_shared<recurrence_memory>();
    if constexpr (!HAS_OUTPUT) {
        pdl.wait();
    }
    const ts_batch &batch = params.step.batch;
    const ts_delta_shape shape = params.step.shape;
    const int head = blockIdx.x % shape.value_heads, first_in_head = blockIdx.x / shape.value_heads * COLUMNS;
    const int first_column = head * shape.value_width + first_in_head;
    const ts_delta_weights weights = params.step.weights[layer_of(params)];
    if (threadIdx.x == 0) {
        shared.run = run_of(params, blockIdx.y);
    } else if (threadIdx.x == WARP) {
        note_channels(shared, shape, weights, head, first_in_head);
    }
    __syncthreads();
    if (shared.run.steps <= 0) {
        pdl.wait();
        return;
    }
    const bool is_helper = HAS_HELPERS && kept_uniform(threadIdx.x) >= THREADS;
    column_share share = {}, fork = {};
    if (!is_helper && shared.run.start != nullptr) {
        share.read(shared, shared.run.start, first_column);
    }
    load_weights(shared, weights, head, first_in_head);
    const int total = shared.planner.plan({batch, shared.run}, shared.branches);
    __syncthreads();

    warp_tokens<HOW, HAS_OUTPUT> mine;
    const auto chunk_at = [&](int first) -> prepared_chunk & {
        return shared.chunks[HAS_HELPERS ? first / CHUNK_TOKENS % 2 : 0];
    };
    // Returns whether any token of the chunk has duties, as the last of all always has.
    const auto hand_over = [&](int own_duties) {
        constexpr int PREPARED = 1;
        return !sync_and_agree(PREPARED, HAS_HELPERS ? 2 * THREADS : THREADS, own_duties == 0);
    };
    const auto prepare = [&](int first) {
        mine.prepare(shared, chunk_at(first), head);
        const int duties = mine.at.duties;
        if (first + CHUNK_TOKENS < total) {
            mine.find(batch, shared, first + CHUNK_TOKENS, total);
        }
        return hand_over(duties);
    };
    const auto take = [&](int first, bool has_duties) {
        prepared_chunk &chunk = chunk_at(first);
        const int count = ts_min(CHUNK_TOKENS, total - first);
        if (has_duties) {
            take_with_duties<HAS_OUTPUT>(shared, chunk, share, fork, first_column, count);
        } else {
#pragma unroll 4
            for (prepared_token &token : chunk) {
                share.take<HAS_OUTPUT, true>(token, token.rest);
            }
        }
        if constexpr (HAS_OUTPUT) {
            store_outputs<HOW>(shared, chunk, params.out, first_column, count);
        }
    };

    if (HAS_HELPERS && !is_helper) {
        pdl.wait();
        for (int first = 0; first < total; first += CHUNK_TOKENS) {
            take(first, hand_over(0));
        }
        return;
    }
    mine.find(batch, shared, 0, total);
    if constexpr (HAS_OUTPUT) {
        pdl.wait();
    }
    for (int first = 0; first < total; first += CHUNK_TOKENS) {
        const bool has_duties = prepare(first);
        if constexpr (!HAS_HELPERS) {
            take(first, has_duties);
            __syncthreads();
        }
    }
}

template <bool HAS_HELPERS, typename Params>
void launch_kernel(ts_device *device, const Params &params, reach how, dim3 grid) {
    constexpr int BYTES = sizeof(recurrence_memory) - (HAS_HELPERS ? 0 : sizeof(prepared_chunk));
    with_reach(how, [&](auto known) {
        launch<recurrence_kernel<Params, known.value, HAS_HELPERS>, BYTES>(device, grid,
                                                                           HAS_HELPERS ? 2 * THREADS : THREADS, params);
    });
}

dim3 grid_for(const ts_delta_step &step, int layers) {
    return dim3(step.shape.value_heads * ts_ceil_div(step.shape.value_width, COLUMNS), step.batch.span_count, layers);
}

} // namespace

void run_recurrence(ts_device *device, const ts_delta_params &params, reach how) {
    constexpr int LONG_PROMPT_ROWS = 256; // which outlasts whatever else the batch holds
    const dim3 grid = grid_for(params.step, 1);
    if (int(grid.x * grid.y) <= gpu_of(device)->multiprocessors || params.step.batch.chain_rows > LONG_PROMPT_ROWS) {
        launch_kernel<true>(device, params, how, grid);
    } else {
        launch_kernel<false>(device, params, how, grid);
    }
}

void run_recurrence(ts_device *device, const ts_replay_paths_params &params, reach how) {
    launch_kernel<false>(device, params, how, grid_for(params.step, params.step.layers));
}

} // namespace ts_cuda
