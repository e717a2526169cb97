// Sixteen queries against a tile of keys, by a warp group with mma.sync. Each warp scores a quarter of the
// key's width, all four add the quarters in order, and each then sums a quarter of the value's width.
#pragma once

#include "kernels/cuda/attention/attention.cuh"

namespace ts_cuda {

template <typename Head, int KEYS> struct quarter_warp {
    static constexpr int KEY_OCTETS = KEYS / 8;
    static constexpr int KEY_STEPS = Head::KEY / 64; // one of each panel's four
    using tile = panels<KEYS, Head::CACHED>;
    using quarter_scores = float4[WARPGROUP_WARPS][KEY_OCTETS][WARP];

    uint4 queries[KEY_STEPS];
    uint4 weights[KEYS / 16];
    running_softmax softmax;

    __device__ static int warp() {
        return threadIdx.x / WARP % WARPGROUP_WARPS;
    }

    __device__ static int first_octet() {
        return warp() * Head::QUARTER_OCTETS;
    }

    template <typename Panels> __device__ quarter_warp(const Panels &from, int first_query) {
        const int lane = threadIdx.x % WARP;
        const uint32_t address = from.address(first_query + lane % 16, 2 * warp() + lane / 16);
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            queries[step] = load_matrices(address + step * Panels::PANEL_BYTES);
        }
    }

    __device__ void score(const tile &keys, float4 (&scores)[KEY_OCTETS]) const {
        const int lane = threadIdx.x % WARP;
        const uint32_t address = keys.address(lane / 16 * 8 + lane % 8, 2 * warp() + lane / 8 % 2);
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
#pragma unroll
            for (int octet = 0; octet < KEY_OCTETS; octet += 2) {
                const uint4 both = load_matrices(address + step * tile::PANEL_BYTES + octet * 8 * 128);
                mma(scores[octet], queries[step], both.x, both.y);
                mma(scores[octet + 1], queries[step], both.z, both.w);
            }
        }
    }

    // Sets `weights`, and returns the factors for the earlier sums. `barrier` names a barrier of the warp group's own.
    __device__ float2 weigh(const tile &keys, quarter_scores &quarters, int barrier, ts_key_range upper,
                            ts_key_range lower, float scale) {
        const int lane = threadIdx.x % WARP;
        float4 scores[KEY_OCTETS] = {};
        score(keys, scores);
        sync_named(barrier, WARPGROUP_THREADS); // the last tile's quarters have been read
#pragma unroll
        for (int octet = 0; octet < KEY_OCTETS; octet++) {
            quarters[warp()][octet][lane] = scores[octet];
        }
        sync_named(barrier, WARPGROUP_THREADS);
#pragma unroll
        for (int octet = 0; octet < KEY_OCTETS; octet++) {
            scores[octet] = (quarters[0][octet][lane] + quarters[1][octet][lane]) +
                            (quarters[2][octet][lane] + quarters[3][octet][lane]);
        }
        hide_unseen<0>(scores, upper);
        hide_unseen<1>(scores, lower);
        const float2 decay = softmax.weigh(scores, scale);
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            weights[step] = pack_weights(scores[2 * step], scores[2 * step + 1]);
        }
        return decay;
    }

    // Adds the weighted values of OCTETS octets, from octet `first` on, which is a multiple of OCTETS.
    template <int OCTETS> __device__ void add_values(const tile &keys, int first, float4 (&sums)[OCTETS]) const {
        const int lane = threadIdx.x % WARP;
        const uint32_t address = keys.address(lane % 16, Head::VALUE_OFFSET / 8 + first + lane / 16);
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet += 2) {
                const uint4 both = load_matrices_transposed((address ^ octet % 8 * 16) + octet / 8 * tile::PANEL_BYTES +
                                                            step * 16 * 128);
                mma(sums[octet], weights[step], both.x, both.y);
                mma(sums[octet + 1], weights[step], both.z, both.w);
            }
        }
    }
};

} // namespace ts_cuda
