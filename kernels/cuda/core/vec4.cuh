// Vectorised loads and stores, which move a quad of four columns at a time, as floats. A kernel is written once, and
// built for each way of reaching a quad.
#pragma once

#include "kernels/cuda/core/elements.cuh"

#include <type_traits>

namespace ts_cuda {

constexpr int QUAD = 4;

struct quad {
    float at[QUAD];
};

// How a kernel reads its main input. With the first two, every quad of every view is whole and aligned.
enum class reach {
    f32,
    bf16,
    elements, // any type, width and alignment
};

// The same for the kernel's float32 inputs.
template <reach HOW> constexpr reach AS_F32 = HOW == reach::elements ? reach::elements : reach::f32;

__host__ __device__ inline ts_view f32_rows(const float *data, int stride) {
    return {const_cast<float *>(data), TS_F32, stride};
}

inline bool has_aligned_quads(ts_view view) {
    return view.data == nullptr || (reinterpret_cast<uintptr_t>(view.data) % (QUAD * ts_dtype_size(view.dtype)) == 0 &&
                                    view.stride % QUAD == 0);
}

template <typename... Views> reach reach_of(int width, ts_view in, Views... others) {
    if (width % QUAD != 0 || in.dtype == TS_F16 || !(has_aligned_quads(in) && ... && has_aligned_quads(others))) {
        return reach::elements;
    }
    return in.dtype == TS_F32 ? reach::f32 : reach::bf16;
}

// Calls `run` with an argument whose `value` is `how` as a constant.
template <typename Run> void with_reach(reach how, Run run) {
    if (how == reach::f32) {
        run(std::integral_constant<reach, reach::f32>{});
    } else if (how == reach::bf16) {
        run(std::integral_constant<reach, reach::bf16>{});
    } else {
        run(std::integral_constant<reach, reach::elements>{});
    }
}

// A thread's place in a view. Quads at fixed distances from it share its address, which can be ready before the
// kernel's PDL wait.
struct cursor {
    char *address;
    ts_dtype dtype;
    int left; // columns from here to the row's end; those beyond read as zeros and are not written
};

__device__ inline cursor cursor_at(ts_view view, size_t row, int column, int end) {
    const size_t index = row * view.stride + column;
    return {static_cast<char *>(view.data) + index * (view.dtype == TS_F32 ? 4 : 2), view.dtype, end - column};
}

// A whole quad takes no branch, so that several loads overlap.
template <reach HOW> __device__ quad load_quad(const cursor &from, int ahead = 0) {
    if constexpr (HOW == reach::f32) {
        float4 values = {};
        if (ahead < from.left) {
            values = *reinterpret_cast<const float4 *>(reinterpret_cast<const float *>(from.address) + ahead);
        }
        return {{values.x, values.y, values.z, values.w}};
    } else if constexpr (HOW == reach::bf16) {
        uint2 bits = {};
        if (ahead < from.left) {
            bits = *reinterpret_cast<const uint2 *>(reinterpret_cast<const uint16_t *>(from.address) + ahead);
        }
        return {{__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xffff0000U), __uint_as_float(bits.y << 16),
                 __uint_as_float(bits.y & 0xffff0000U)}};
    } else {
        quad values;
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            values.at[i] = ahead + i < from.left ? load(from.address, from.dtype, ahead + i) : 0.0F;
        }
        return values;
    }
}

// A thread's several quads lie this far apart, so that a warp covers a run of columns.
constexpr int QUAD_STEP = WARP * QUAD;

template <reach HOW, int QUADS> __device__ void load_quads(quad (&values)[QUADS], const cursor &from) {
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
        values[i] = load_quad<HOW>(from, i * QUAD_STEP);
    }
}

__device__ inline uint32_t bf16_pair(float low, float high) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
}

// The cursor's type is TS_F32 or TS_BF16, whatever the kernel reads.
template <reach HOW, int QUADS> __device__ void store_quads(const cursor &to, const quad (&values)[QUADS]) {
    if constexpr (HOW == reach::elements) {
#pragma unroll
        for (int i = 0; i < QUADS * QUAD; i++) {
            const int ahead = i / QUAD * QUAD_STEP + i % QUAD;
            if (ahead < to.left) {
                store({to.address, to.dtype, 0}, 0, ahead, values[i / QUAD].at[i % QUAD]);
            }
        }
    } else if (to.dtype == TS_F32) {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            const float *at = values[i].at;
            if (i * QUAD_STEP < to.left) {
                reinterpret_cast<float4 *>(to.address)[i * WARP] = {at[0], at[1], at[2], at[3]};
            }
        }
    } else {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            const float *at = values[i].at;
            const uint2 bits = {bf16_pair(at[0], at[1]), bf16_pair(at[2], at[3])};
            if (i * QUAD_STEP < to.left) {
                reinterpret_cast<uint2 *>(to.address)[i * WARP] = bits;
            }
        }
    }
}

// The same place in a later row, which reads as zeros unless it exists.
__device__ inline cursor rows_down(cursor from, int rows, int stride, bool exists) {
    const size_t row_bytes = size_t(stride) * (from.dtype == TS_F32 ? 4 : 2);
    return {from.address + rows * row_bytes, from.dtype, exists ? from.left : 0};
}

__device__ inline void add_quad(quad &sum, const quad &term) {
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        sum.at[i] += term.at[i];
    }
}

template <int QUADS> __device__ float sum_of_squares(const quad (&values)[QUADS]) {
    float sum = 0.0F;
#pragma unroll
    for (const quad &held : values) {
        const float *at = held.at;
        sum += fmaf(at[3], at[3], fmaf(at[2], at[2], fmaf(at[1], at[1], at[0] * at[0])));
    }
    return sum;
}

template <int QUADS> __device__ void normalize(quad (&values)[QUADS], float scale, const quad (&weights)[QUADS]) {
#pragma unroll
    for (int i = 0; i < QUADS * QUAD; i++) {
        float &value = values[i / QUAD].at[i % QUAD];
        value = value * scale * weights[i / QUAD].at[i % QUAD];
    }
}

} // namespace ts_cuda
