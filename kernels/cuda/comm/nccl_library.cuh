// The part of NCCL's C interface that the transport calls. It is declared here and opened when first needed, so a build
// needs nothing of NCCL, and nor does a run on one GPU. The interface is the same in every 2.x from 2.13 on.
#pragma once

#include "kernels/collective.h"

#include <cuda_runtime.h>
#include <dlfcn.h>

namespace ts_cuda {

enum nccl_result : int {
    NCCL_SUCCESS = 0,
    NCCL_IN_PROGRESS = 7,
};

enum nccl_type : int {
    NCCL_CHAR = 0
};

struct nccl_communicator;

static_assert(sizeof(ts_ticket) == 128, "a ticket is NCCL's unique id, which is passed by value");

struct nccl_library {
    nccl_result (*GetUniqueId)(ts_ticket *out);
    nccl_result (*CommInitRank)(nccl_communicator **out, int ranks, ts_ticket id, int rank);
    nccl_result (*CommDestroy)(nccl_communicator *);
    nccl_result (*CommGetAsyncError)(nccl_communicator *, nccl_result *out);
    const char *(*GetErrorString)(nccl_result);
    const char *(*GetLastError)(nccl_communicator *);
    nccl_result (*AllGather)(const void *in, void *out, size_t count, nccl_type, nccl_communicator *, cudaStream_t);
    nccl_result (*GroupStart)();
    nccl_result (*GroupEnd)();
    nccl_result (*Send)(const void *in, size_t count, nccl_type, int peer, nccl_communicator *, cudaStream_t);
    nccl_result (*Recv)(void *out, size_t count, nccl_type, int peer, nccl_communicator *, cudaStream_t);
};

inline ts_status open_nccl(nccl_library *out) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
#define FIND(name) (out->name = reinterpret_cast<decltype(out->name)>(dlsym(library, "nccl" #name))) != nullptr
    bool complete = library != nullptr && FIND(GetUniqueId) && FIND(CommInitRank) && FIND(CommDestroy) &&
                    FIND(CommGetAsyncError) && FIND(GetErrorString) && FIND(GetLastError) && FIND(AllGather) &&
                    FIND(GroupStart) && FIND(GroupEnd) && FIND(Send) && FIND(Recv);
#undef FIND
    return complete ? TS_OK
                    : TS_FAIL(TS_UNAVAILABLE,
                              "several GPU ranks need NCCL 2.13 or later, such as NVIDIA's libnccl2: %s", dlerror());
}

} // namespace ts_cuda
