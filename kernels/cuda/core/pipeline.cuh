// Producer-consumer pipelines: rings of shared-memory slots, which some warps fill with asynchronous copies (cp.async
// or TMA) while others empty them, in step through mbarriers.
#pragma once

#include "kernels/cuda/core/elements.cuh"

namespace ts_cuda {

__device__ inline uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <typename T> __device__ T &shared_at(uint32_t address) {
    return *static_cast<T *>(__cvta_shared_to_generic(address));
}

template <typename T> __device__ T load_shared(uint32_t address) {
    return shared_at<T>(address);
}

// Keeps a value in a register, where the compiler would work it out again, slowly, inside a loop.
template <typename T> __device__ T kept(T value) {
    return __shfl_sync(ALL_LANES, value, threadIdx.x % WARP);
}

// The same for a value that all lanes share, which the compiler then knows.
template <typename T> __device__ T kept_uniform(T value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

// The block's dynamic shared memory, aligned as wgmma's swizzled operands must be.
template <typename Layout> __device__ Layout &dynamic_shared() {
    extern __shared__ __align__(1024) char bytes[];
    return *reinterpret_cast<Layout *>(bytes);
}

// Starts copying 16 bytes to shared memory; or, if not `wanted`, writes zeros there and reads nothing.
__device__ inline void start_copy(uint32_t shared, const void *global, bool wanted = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global), "r"(wanted ? 16 : 0)
                 : "memory");
}

// Starts copying 16 bytes, or does nothing, without a branch.
__device__ inline void start_copy_if(bool wanted, uint32_t shared, const void *global) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(shared),
                 "l"(global), "r"(int{wanted})
                 : "memory");
}

__device__ inline void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Starts bringing a multiple of 16 bytes into L2. It is only a hint, and so is allowed at any time.
__device__ inline void prefetch(const void *global, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
#endif
}

// Bulk copies and wgmma reach shared memory by a path of their own. This puts what the thread has read and written
// there before whatever they do later; a barrier alone does not, and a copy can then overtake a read that is still
// queued.
__device__ inline void fence_for_async_path() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// A named barrier, which waits for `threads` threads that give the same `name`, from 1 to 15.
__device__ inline void sync_named(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// The same, and returns whether `holds` in all of them.
__device__ inline bool sync_and_agree(int name, int threads, bool holds) {
    int all;
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.and.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
                 : "=r"(all)
                 : "r"(name), "r"(threads), "r"(int{holds})
                 : "memory");
    return all != 0;
}

// What a warp counts for at an mbarrier. One lane's arrival is enough, but racecheck understands only all of theirs:
// see tests/gpu/racecheck_limits.cu.
#ifdef TS_FOR_RACECHECK
constexpr int WARP_ARRIVALS = WARP;
#else
constexpr int WARP_ARRIVALS = 1;
#endif

// A barrier in shared memory. Each time that it has counted its arrivals, a phase ends, and it starts again.
struct mbarrier {
    uint64_t state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ void arrive_if(bool wanted) {
        asm volatile(
            "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" ::"r"(shared_address(this)),
            "r"(int{wanted})
            : "memory");
    }

    // WARP_ARRIVALS, for what all of a warp's lanes have done.
    __device__ void arrive_for_warp() {
        __syncwarp();
        arrive_if(threadIdx.x % WARP < WARP_ARRIVALS);
    }

    // One arrival, once this thread's copies so far have landed.
    __device__ void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // COUNT arrivals at once, from sm_90 on.
    template <int COUNT> __device__ void arrive_for() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "n"(COUNT) : "memory");
    }

    // Whether the phase with this parity has ended. On a new barrier that holds for parity 1.
    __device__ bool has_ended(int parity) const {
        int ended;
        asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                     : "=r"(ended)
                     : "r"(shared_address(this)), "r"(parity)
                     : "memory");
        return ended != 0;
    }

    __device__ void await(int parity) const {
#if __CUDA_ARCH__ >= 900
        asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(
                         shared_address(this)),
                     "r"(parity)
                     : "memory");
#else
        while (!has_ended(parity)) {
        }
#endif
    }
};

// True in one lane of the warp, from sm_90 on. A lane that is chosen any other way starts copies three times slower.
__device__ inline bool is_elected() {
    int is_chosen;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(is_chosen));
    return is_chosen != 0;
}

// `count` runs of bytes, evenly spaced on both sides. Everything is a multiple of 16 bytes.
struct bulk_copies {
    uint32_t to;
    int to_step;
    const char *from;
    uint32_t from_step;
    int count, bytes;
};

// On sm_120 only copies to the first of these are fast, and older compilers know only the second.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TS_OWN_SHARED "shared::cta"
#else
#define TS_OWN_SHARED "shared::cluster"
#endif

#if __CUDA_ARCH__ >= 900

constexpr bool HAS_TMA = true;
constexpr int BULK_COPY_ARRIVALS = 1;

// A whole warp calls this, and `done` gets BULK_COPY_ARRIVALS once the copies have landed. What is `read_once` is the
// first to leave L2.
__device__ inline void start_bulk_copies(bulk_copies copies, bool read_once, mbarrier &done) {
    uint64_t first_out;
    uint64_t normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first_out));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
    if (is_elected()) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&done)),
                     "r"(copies.count * copies.bytes)
                     : "memory");
#pragma unroll 4
        for (int i = 0; i < copies.count; i++, copies.to += copies.to_step, copies.from += copies.from_step) {
            asm volatile(
                "cp.async.bulk." TS_OWN_SHARED
                ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(copies.to),
                "l"(copies.from), "r"(copies.bytes), "r"(shared_address(&done)), "l"(read_once ? first_out : normal)
                : "memory");
        }
    }
    __syncwarp();
}

#else

constexpr bool HAS_TMA = false;
constexpr int BULK_COPY_ARRIVALS = WARP;

__device__ inline void start_bulk_copies(bulk_copies copies, bool, mbarrier &done) {
    for (int i = 0; i < copies.count; i++, copies.to += copies.to_step, copies.from += copies.from_step) {
        for (int at = threadIdx.x % WARP * 16; at < copies.bytes; at += WARP * 16) {
            start_copy(copies.to + at, copies.from + at);
        }
    }
    done.arrive_after_copies();
}

#endif

// A place in a ring. The filler awaits `emptied` with the opposite parity, so that its first lap does not wait.
struct ring_cursor {
    int slot = 0;
    int parity = 0;

    __device__ void advance(int slots) {
        slot++;
        parity ^= int{slot == slots};
        slot = slot == slots ? 0 : slot;
    }
};

} // namespace ts_cuda
