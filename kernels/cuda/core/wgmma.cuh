// Hopper's warpgroup matrix instructions (wgmma), which exist only in code built for sm_90a. Four warps multiply 64
// rows, each warp holding 16 of them in the fragments that mma.cuh describes.
#pragma once

#include <cstdint>

namespace ts_cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WGMMA = true;
#else
constexpr bool HAS_WGMMA = false;
#endif

// An operand in shared memory, in panels of rows of 128 bytes whose octets are XORed with the row's number.
// `panel_bytes` matters only if it is read transposed.
__device__ inline uint64_t describe_operand(uint32_t address, uint32_t panel_bytes = 16) {
    constexpr uint64_t EIGHT_ROWS = 1024, SWIZZLE_128 = 1;
    return address >> 4 | (panel_bytes >> 4) << 16 | (EIGHT_ROWS >> 4) << 32 | SWIZZLE_128 << 62;
}

// Keeps the compiler from moving any use of these registers across this point.
template <int OCTETS> __device__ void pin(float4 (&sums)[OCTETS]) {
#pragma unroll
    for (float4 &sum : sums) {
        asm volatile("" : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)::"memory");
    }
}

template <int COUNT> __device__ void pin(uint4 (&fragments)[COUNT]) {
#pragma unroll
    for (uint4 &a : fragments) {
        asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
    }
}

// Before the first product, and whenever registers that products use have been changed.
__device__ inline void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most UNFINISHED groups are left.
template <int UNFINISHED = 0> __device__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED) : "memory");
}

#define TS_OCTET(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define TS_EIGHT_OCTETS(i)                                                                                             \
    TS_OCTET(i), TS_OCTET((i) + 1), TS_OCTET((i) + 2), TS_OCTET((i) + 3), TS_OCTET((i) + 4), TS_OCTET((i) + 5),        \
        TS_OCTET((i) + 6), TS_OCTET((i) + 7)
#define TS_TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#define TS_FIRST_SIXTY TS_TEN() TS_TEN(1) TS_TEN(2) TS_TEN(3) TS_TEN(4) TS_TEN(5)

// sums += A B^T, where A is 64 x 16 in registers and B has a row for each column. If TRANSPOSED, it is A B instead.
template <bool TRANSPOSED = false, int OCTETS> __device__ void wgmma(float4 (&sums)[OCTETS], uint4 a, uint64_t b) {
#define TS_WGMMA(n, operands, ...)                                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 " operands:__VA_ARGS__                      \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(int{TRANSPOSED}))
    if constexpr (OCTETS == 4) {
        TS_WGMMA(32, "{" TS_TEN() "%10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, 1, 1, 1, %21;",
                 TS_OCTET(0), TS_OCTET(1), TS_OCTET(2), TS_OCTET(3));
    } else if constexpr (OCTETS == 5) {
        TS_WGMMA(
            40,
            "{" TS_TEN() "%10, %11, %12, %13, %14, %15, %16, %17, %18, %19}, {%20, %21, %22, %23}, %24, 1, 1, 1, %25;",
            TS_OCTET(0), TS_OCTET(1), TS_OCTET(2), TS_OCTET(3), TS_OCTET(4));
    } else if constexpr (OCTETS == 8) {
        TS_WGMMA(64, "{" TS_TEN() TS_TEN(1) TS_TEN(2) "%30, %31}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;",
                 TS_EIGHT_OCTETS(0));
    } else if constexpr (OCTETS == 10) {
        TS_WGMMA(80,
                 "{" TS_TEN() TS_TEN(1) TS_TEN(
                     2) "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39}, {%40, %41, %42, %43}, %44, 1, 1, 1, %45;",
                 TS_EIGHT_OCTETS(0), TS_OCTET(8), TS_OCTET(9));
    } else if constexpr (OCTETS == 16) {
        TS_WGMMA(128, "{" TS_FIRST_SIXTY "%60, %61, %62, %63}, {%64, %65, %66, %67}, %68, 1, 1, 1, %69;",
                 TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8));
    } else if constexpr (OCTETS == 18) {
        TS_WGMMA(144, "{" TS_FIRST_SIXTY TS_TEN(6) "%70, %71}, {%72, %73, %74, %75}, %76, 1, 1, 1, %77;",
                 TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8), TS_OCTET(16), TS_OCTET(17));
    } else if constexpr (OCTETS == 20) {
        TS_WGMMA(160,
                 "{" TS_FIRST_SIXTY TS_TEN(
                     6) "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79}, {%80, %81, %82, %83}, %84, 1, 1, 1, %85;",
                 TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8), TS_OCTET(16), TS_OCTET(17), TS_OCTET(18), TS_OCTET(19));
    } else if constexpr (OCTETS == 24) {
        TS_WGMMA(192,
                 "{" TS_FIRST_SIXTY TS_TEN(6) TS_TEN(7)
                     TS_TEN(8) "%90, %91, %92, %93, %94, %95}, {%96, %97, %98, %99}, %100, 1, 1, 1, %101;",
                 TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8), TS_EIGHT_OCTETS(16));
    } else if constexpr (OCTETS == 32) {
        TS_WGMMA(256,
                 "{" TS_FIRST_SIXTY TS_TEN(6) TS_TEN(7) TS_TEN(8) TS_TEN(9) TS_TEN(10)
                     TS_TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127}, {%128, %129, %130, %131}, "
                                "%132, 1, 1, 1, %133;",
                 TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8), TS_EIGHT_OCTETS(16), TS_EIGHT_OCTETS(24));
    } else {
        static_assert(OCTETS == 0, "this width has no instruction yet");
    }
#undef TS_WGMMA
}

// sums = A B^T.
template <int OCTETS> __device__ void wgmma_first(float4 (&sums)[OCTETS], uint4 a, uint64_t b) {
#define TS_RESULT(i) "=f"(sums[i].x), "=f"(sums[i].y), "=f"(sums[i].z), "=f"(sums[i].w)
#define TS_WGMMA(n, operands, ...)                                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 " operands ", 0, 1, 1, 0;"                  \
                 : __VA_ARGS__                                                                                         \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
    if constexpr (OCTETS == 4) {
        TS_WGMMA(32, "{" TS_TEN() "%10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20", TS_RESULT(0),
                 TS_RESULT(1), TS_RESULT(2), TS_RESULT(3));
    } else {
        static_assert(OCTETS == 8, "this width has no instruction yet");
        TS_WGMMA(64, "{" TS_TEN() TS_TEN(1) TS_TEN(2) "%30, %31}, {%32, %33, %34, %35}, %36", TS_RESULT(0),
                 TS_RESULT(1), TS_RESULT(2), TS_RESULT(3), TS_RESULT(4), TS_RESULT(5), TS_RESULT(6), TS_RESULT(7));
    }
#undef TS_WGMMA
#undef TS_RESULT
}

// sums += A B^T, with A in shared memory.
__device__ inline void wgmma(float4 (&sums)[8], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" TS_TEN() TS_TEN(1)
                     TS_TEN(2) "%30, %31}, "
                               "%32, %33, 1, 1, 1, 0, 0;"
                 : TS_EIGHT_OCTETS(0)
                 : "l"(a), "l"(b));
}

// sums += A B, where A is 64 x 16 and B has 16 rows: eight columns for each octet of the sums.
__device__ inline void wgmma_transposed(float4 (&sums)[16], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" TS_FIRST_SIXTY "%60, %61, %62, %63}, "
                 "%64, %65, 1, 1, 1, 0, 1;"
                 : TS_EIGHT_OCTETS(0), TS_EIGHT_OCTETS(8)
                 : "l"(a), "l"(b));
}

// The same for 24 octets, from `first` on.
__device__ inline void wgmma_transposed(float4 (&sums)[48], int first, uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 {" TS_FIRST_SIXTY TS_TEN(6) TS_TEN(7)
                     TS_TEN(8) "%90, %91, %92, %93, %94, %95}, %96, %97, 1, 1, 1, 0, 1;"
                 : TS_EIGHT_OCTETS(first), TS_EIGHT_OCTETS(first + 8), TS_EIGHT_OCTETS(first + 16)
                 : "l"(a), "l"(b));
}

#undef TS_FIRST_SIXTY
#undef TS_OCTET
#undef TS_EIGHT_OCTETS
#undef TS_TEN

// The reverse of load_matrices.
__device__ inline void store_matrices(uint32_t row, uint4 values) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(values.x),
                 "r"(values.y), "r"(values.z), "r"(values.w)
                 : "memory");
}

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
constexpr bool HAS_SETMAXNREG = true;
#else
constexpr bool HAS_SETMAXNREG = false;
#endif

// Changes each thread's registers, for a whole warpgroup. Code for other targets than sm_90a and sm_120f keeps them.
template <int REGISTERS> __device__ void take_registers() {
    if constexpr (HAS_SETMAXNREG) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    }
}

template <int REGISTERS> __device__ void give_up_registers() {
    if constexpr (HAS_SETMAXNREG) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    }
}

} // namespace ts_cuda
