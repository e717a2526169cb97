// Programmatic dependent launch (PDL): what a kernel may do while the one before it is still running.
//
// From sm_90 on, a kernel is launched before its predecessor ends, which hides the launch and lets it fetch weights
// ahead. So until wait() returns, a thread may read only what was there before the last launch whose trigger is `none`:
// weights, and the batch's layout and sampling parameters. It may write nothing to global memory. What other kernels
// write must never be read through __ldg or a __restrict__ pointer, as those loads can move above wait().
#pragma once

#include <cstdint>

namespace ts_cuda {

// When the next kernel may be launched.
enum class pdl_trigger {
    after_wait, // once this one has waited, so that every earlier one has ended
    at_start,   // for short kernels, so that a later GEMM fetches its weights during several of them
    none,       // only when this one has ended
};

struct pdl_state {
    uint64_t *stamp; // or null: gets the GPU's clock, in nanoseconds, when the wait ends
    bool triggers_at_start;
    bool beside_previous; // the kernel needs nothing from the one before it, and must call finish()

    // A kernel that has much to do before it waits calls this first, since the next one's launch takes a while too.
    __device__ void start() const {
        if (triggers_at_start) {
            allow_next();
        }
    }

    // Every thread that reads what earlier kernels wrote, or writes anything, calls this first.
    __device__ void wait() const {
        if (triggers_at_start) {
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
    __device__ void finish() const {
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
