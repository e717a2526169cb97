// What the kernels of tensor-core attention share. It is split-KV attention, as in Flash-Decoding: one kernel turns
// splits of the far keys into partials (splits.cuh), and a second combines those with each row's near keys. A query is
// one head of one row.
#pragma once

#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/splits.cuh"
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/pipeline.cuh"

#include <type_traits>

namespace ts_cuda {

constexpr int WARPGROUP_WARPS = 4; // each scores a quarter of a key's width, and sums a quarter of a value's
constexpr int WARPGROUP_THREADS = WARPGROUP_WARPS * WARP;
constexpr int FRAGMENT_QUERIES = 16;

template <int KEY_WIDTH, int VALUE_WIDTH, int VALUE_START> struct head_sizes {
    static constexpr int KEY = KEY_WIDTH, VALUE = VALUE_WIDTH, VALUE_OFFSET = VALUE_START;
    static constexpr int CACHED = KEY > VALUE_OFFSET + VALUE ? KEY : VALUE_OFFSET + VALUE;
    static constexpr bool IS_LATENT = VALUE_OFFSET == 0; // MLA's, whose values are the first columns of its keys
    static constexpr bool IS_BROAD =
        !IS_LATENT && KEY > 128; // A warp's registers hold little else than its queries and sums.
    static constexpr int QUARTER_OCTETS = VALUE / WARPGROUP_WARPS / 8;

    // A partial's sums are BF16, in the order of the fragments: what one thread holds of PACK_OCTETS octets lies
    // together.
    static constexpr int PACK_OCTETS = QUARTER_OCTETS < 4 ? QUARTER_OCTETS : 4;

    struct alignas(4 * PACK_OCTETS) pack {
        uint32_t pairs[PACK_OCTETS];
    };

    static bool match(const ts_attention_shape &shape) {
        return shape.key_width == KEY && shape.value_width == VALUE && shape.value_offset == VALUE_OFFSET;
    }
};

using mla_head = head_sizes<576, 512, 0>;
constexpr int MLA_FP8_ROW_BYTES = 656; // as ts_fp8_row_bytes gives
using broad_head = head_sizes<256, 256, 256>;

// Calls use(head_sizes<...>{}) if the kernels are built for the shape's heads, and returns whether they are.
template <typename Use> bool with_head(const ts_attention_shape &shape, Use use) {
#define OR_USE(key, value, offset)                                                                                     \
    || (head_sizes<key, value, offset>::match(shape) && (use(head_sizes<key, value, offset>{}), true))
    return false TS_TUNED_HEADS(OR_USE);
#undef OR_USE
}

// Where the partials of a thread's two queries go. The lower one is eight after the upper.
struct partial_place {
    int split, upper_query;
    bool has_upper, has_lower;
};

// Attention for the rows from `first_row` to before `end_row`: as many as the scratch memory has partials for. Its
// views begin at the batch's row 0. If `fp8` has rows, `cache` holds only the near keys.
struct attention_pass : ts_attention_params {
    int end_row;
    int heads_per_kv;
    int splits;          // the most that a query has
    int queries;         // of the pass: [KV head][row][head]
    int task_queries;    // the most in one
    int top_grade;       // of any key
    bool has_many_tasks; // more than blocks, perhaps
    // A task takes all of its queries' splits, and folds them as the combine kernel would. It leaves one partial.
    bool folds;
    bool heads_in_turn; // Tasks go through the KV heads one at a time, since L2 cannot hold the keys of all.
    float scale_in_bits;
    // A partial is what one query has of one split. Neighbouring queries lie together, as a warp holds eight of them.
    void *sums;            // [split][pack of columns][query][thread: 4], not divided by the total
    softmax_state *states; // [split][query]
    int *tasks_taken;      // 0 between passes

    // `query_index` counts the pass's queries of that KV head.
    __device__ int query_number(int kv_head, int query_index) const {
        return kv_head * (end_row - first_row) * heads_per_kv + query_index;
    }

    template <typename Head> __device__ typename Head::pack *packs(int split, int number, int first_octet) const {
        const int pack = split * (Head::VALUE / 8 / Head::PACK_OCTETS) + first_octet / Head::PACK_OCTETS;
        return static_cast<typename Head::pack *>(sums) + (pack * queries + number) * 4;
    }

    // Leaves zeros in `held`.
    template <typename Head, int OCTETS>
    __device__ void move_sums(partial_place place, int first_octet, float4 (&held)[OCTETS]) const {
        typename Head::pack *out = packs<Head>(place.split, place.upper_query, first_octet) + threadIdx.x % 4;
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet += Head::PACK_OCTETS, out += 4 * queries) {
            typename Head::pack upper;
            typename Head::pack lower;
#pragma unroll
            for (int i = 0; i < Head::PACK_OCTETS; i++) {
                upper.pairs[i] = pack_bf16(held[octet + i].x, held[octet + i].y);
                lower.pairs[i] = pack_bf16(held[octet + i].z, held[octet + i].w);
                held[octet + i] = {};
            }
            if (place.has_upper) {
                out[0] = upper;
            }
            if (place.has_lower) {
                out[8 * 4] = lower;
            }
        }
    }

    __device__ void store_states(partial_place place, const running_softmax &finished) const {
        const int thread = threadIdx.x % 4;
        if (thread == 0 ? place.has_upper : thread == 1 && place.has_lower) {
            states[place.split * queries + place.upper_query + thread * 8] =
                thread == 0 ? finished.upper : finished.lower;
        }
    }

    // `head` counts among those of the KV head.
    template <typename Head> __device__ const uint16_t *query_at(int row, int kv_head, int head) const {
        return static_cast<const uint16_t *>(query.data) + size_t(row) * query.stride +
               (kv_head * heads_per_kv + head) * Head::KEY;
    }

    template <typename Head> __device__ const uint16_t *key_at(int slot, int kv_head) const {
        return static_cast<const uint16_t *>(cache.data) + size_t(slot) * cache.stride + kv_head * Head::CACHED;
    }
};

// ROWS keys or queries in shared memory, in panels of 64 columns. Within a panel's row the 16-byte octets are shuffled
// by the row's number, which keeps ldmatrix free of bank conflicts and is what wgmma calls the 128-byte swizzle.
template <int ROWS, int WIDTH> struct alignas(1024) panels {
    static constexpr int PANEL_BYTES = ROWS * 128;
    char bytes[WIDTH / 64 * PANEL_BYTES];

    __device__ uint32_t address(int row, int octet) const {
        return shared_address(bytes) + (octet >> 3) * PANEL_BYTES + row * 128 + ((octet ^ row) & 7) * 16;
    }

    // Bytes from the start to the 16 columns of this number, before the swizzle.
    __device__ static constexpr int step_offset(int step) {
        return step / 4 * PANEL_BYTES + step % 4 * 32;
    }

    // Eight neighbouring threads copy a row, in whole 128-byte lines. One that is not wanted becomes zeros.
    template <int COLUMNS> __device__ void start_row(int row, const uint16_t *from, bool wanted, int first_panel = 0) {
        const uint32_t to = address(row, first_panel * 8 + threadIdx.x % 8);
#pragma unroll
        for (int panel = 0; panel < COLUMNS / 64; panel++) {
            start_copy(to + panel * PANEL_BYTES, from + panel * 64 + threadIdx.x % 8 * 8, wanted);
        }
    }
};

// A kernel for far keys.
struct far_kernel {
    int task_queries; // at most
    int resident;     // blocks on a multiprocessor
    void (*launch)(ts_device *device, const attention_pass &pass, int blocks);
};

// Those with wgmma need `hopper_paths`. Those for grouped-query attention give the same bits, and so do the two
// for MLA with mma.sync. WIDE_GQA_WITH_WGMMA always folds, and no other does.
extern const far_kernel MLA_WITH_WGMMA, MLA_WITH_MMA, DECODING_MLA_WITH_MMA;
extern const far_kernel NARROW_GQA_WITH_WGMMA, WIDE_GQA_WITH_WGMMA, GQA_WITH_MMA;
extern const far_kernel BROAD_GQA_WITH_WGMMA, BROAD_GQA_WITH_MMA; // the only ones for such heads

void combine_attention(ts_device *device, const attention_pass &pass);
void combine_folded(ts_device *device, const attention_pass &pass); // if the pass folds

} // namespace ts_cuda
