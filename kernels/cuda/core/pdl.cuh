// How a kernel takes its turn on the stream.
//
// From sm_90 on, a kernel is launched while the one before it still runs (programmatic dependent launch), which hides
// the launch and lets it fetch weights ahead. So until begin() returns, a thread may read only what was there before
// the last launch that `settles`: weights, and the batch's layout and rules. It may write nothing to global memory.
// What other kernels write must never be read through __ldg or a __restrict__ pointer, as those loads can move above
// begin().
#pragma once

#include <cstdint>

namespace ts_cuda {

// When the next kernel may be launched.
enum class handover {
    once_begun, // when this one has begun, and so every earlier one has ended
    at_once,    // for short kernels, so that a later product fetches its weights during several of them
    settles,    // only when this one has ended
};

struct turn {
    uint64_t *stamp; // or null: gets the GPU's clock, in nanoseconds, when the kernel begins
    bool hands_over_at_once;
    bool beside_previous; // the kernel needs nothing from the one before it, and must call end()

    // Every thread that reads what earlier kernels wrote, or writes anything, calls this first.
    __device__ void begin() const {
        if (hands_over_at_once) {
            allow_next();
        }
        if (!beside_previous) {
            await_previous();
        }
        allow_next();
        if (stamp != nullptr && is_first_thread()) {
            uint64_t now;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
            *stamp = now;
        }
    }

    // The next kernel waits only for this one, which therefore must outlast the one that it ran beside.
    __device__ void end() const {
        if (beside_previous && is_first_thread()) {
            await_previous();
        }
    }

  private:
    __device__ static bool is_first_thread() {
        return (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
    }

    __device__ static void await_previous() {
#if __CUDA_ARCH__ >= 900
        asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    }

    __device__ static void allow_next() {
#if __CUDA_ARCH__ >= 900
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
    }
};

} // namespace ts_cuda
