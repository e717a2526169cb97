// A tile of MLA's keys from an FP8 cache. Its rows are copied into a slot as they are stored, and expanded in place.
#pragma once

#include "kernels/cuda/attention/fp8_codes.cuh"
#include "kernels/cuda/attention/mla_tile.cuh"

namespace ts_cuda {

// A row is an odd number of octets, so neighbouring rows lie in different banks.
static_assert(MLA_FP8_ROW_BYTES % 32 == 16 && MLA_TILE_KEYS * MLA_FP8_ROW_BYTES <= sizeof(mla_tile));
constexpr int MLA_FP8_TILE_BYTES = MLA_TILE_KEYS * MLA_FP8_ROW_BYTES;

// These two are as in mla_tile.cuh. Keys that no query sees become zeros.
__device__ inline void start_fp8_rows(const attention_pass &pass, const mla_task &task, int index, mla_tile &to,
                                      int lane) {
    for_each_row(pass, task, index, lane, [&](int row, int slot, bool wanted) {
#pragma unroll 1
        for (int at = lane % 8 * 16; at < MLA_FP8_ROW_BYTES; at += 8 * 16) {
            start_copy(shared_address(&to) + row * MLA_FP8_ROW_BYTES + at, ts_fp8_row(&pass.fp8, slot) + at, wanted);
        }
    });
}

__device__ inline void start_fp8_tile(const attention_pass &pass, int slot, mla_tile &to, mbarrier &filled) {
    const auto *from = reinterpret_cast<const char *>(ts_fp8_row(&pass.fp8, slot));
    start_bulk_copies({shared_address(&to), 0, from, 0, 1, MLA_FP8_TILE_BYTES}, false, filled);
    if (threadIdx.x % WARP >= BULK_COPY_ARRIVALS) {
        filled.arrive_if(true);
    }
}

// By a warp group, with a named barrier of its own. A thread takes one key's group of codes, which is a panel's row,
// and an octet of its rotary part, which is BF16 already.
__device__ inline void expand_in_place(mla_tile &tile, int barrier) {
    constexpr int CODED = mla_head::VALUE, LOADS = TS_FP8_GROUP / 16;
    static_assert(MLA_TILE_KEYS * CODED == WARPGROUP_THREADS * TS_FP8_GROUP);
    const int key = threadIdx.x % MLA_TILE_KEYS, group = threadIdx.x % WARPGROUP_THREADS / MLA_TILE_KEYS;
    const uint32_t row = shared_address(&tile) + key * MLA_FP8_ROW_BYTES;
    const int scale = load_shared<uint8_t>(row + ts_fp8_scales_offset(mla_head::KEY, CODED) + group);
    const auto rotary = load_shared<uint4>(row + CODED + group * 16);
    uint4 codes[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        codes[i] = load_shared<uint4>(row + group * TS_FP8_GROUP + i * 16);
    }
    sync_named(barrier, WARPGROUP_THREADS);
    shared_at<uint4>(tile.address(key, CODED / 8 + group)) = rotary;
    const uint32_t first = tile.address(key, group * 8);
    const auto store_with = [&](const auto &factor) {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            shared_at<uint4>(first ^ i * 32) = expanded_octet(codes[i].x, codes[i].y, factor);
            shared_at<uint4>(first ^ (i * 32 + 16)) = expanded_octet(codes[i].z, codes[i].w, factor);
        }
    };
    if (scale > LARGEST_FOLDED_SCALE) [[unlikely]] {
        store_with(scale);
    } else {
        store_with(fp8_factor(scale));
    }
}

} // namespace ts_cuda
