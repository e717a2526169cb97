// Exchanges between GPUs, through NCCL. It only moves bytes: the sums are in kernels/runtime/sums.c.
#include "kernels/runtime/transport.h"

#include "kernels/cuda/comm/link.cuh"
#include "kernels/cuda/comm/nccl_library.cuh"

#include <cstdio>
#include <cstdlib>
#include <unistd.h>

namespace ts_cuda {
namespace {

nccl_library nccl;

struct nccl_collective : ts_collective {
    nccl_communicator *communicator;
};

// NCCL refuses two ranks on one GPU unless it takes them for different hosts, between which it then uses sockets.
ts_status prepare(const ts_membership &membership) {
    if (membership.shares_gpu) {
        char host[32];
        snprintf(host, sizeof host, "treespec-rank-%d", membership.rank);
        setenv("NCCL_HOSTID", host, 1);
        setenv("NCCL_IB_DISABLE", "1", 0);
    }
    if (membership.one_host) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 0); // one host's ranks need listen on no other interface
    }
    return open_nccl(&nccl);
}

// NCCL greets on standard output, where a service's first line must be its address.
struct output_to_stderr {
    int saved;
    output_to_stderr() {
        fflush(stdout);
        saved = dup(STDOUT_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
    ~output_to_stderr() {
        fflush(stdout);
        dup2(saved, STDOUT_FILENO);
        close(saved);
    }
};

bool check_nccl(ts_device *device, nccl_result result, const char *doing) {
    if (result != NCCL_SUCCESS) {
        ts_device_fail(device, TS_UNAVAILABLE, "NCCL failed while %s: %.60s (%.300s)", doing,
                       nccl.GetErrorString(result), nccl.GetLastError(nullptr));
    }
    return result == NCCL_SUCCESS;
}

ts_status invite(ts_device *device, const ts_membership *membership, ts_ticket *out) {
    TS_TRY(prepare(*membership));
    output_to_stderr quiet;
    check_nccl(device, nccl.GetUniqueId(out), "starting");
    return ts_device_sync(device);
}

ts_status join(ts_device *device, const ts_membership *membership, const ts_ticket *ticket, ts_collective **out) {
    TS_TRY(prepare(*membership));
    auto *self = static_cast<nccl_collective *>(calloc(1, sizeof(nccl_collective)));
    if (self == nullptr) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->device = device;
    self->membership = *membership;
    output_to_stderr quiet;
    if (!check_nccl(device, nccl.CommInitRank(&self->communicator, membership->ranks, *ticket, membership->rank),
                    "joining")) {
        free(self);
        return ts_device_sync(device);
    }
    gpu_of(device)->collective = self;
    *out = self;
    return TS_OK;
}

void destroy(ts_collective *collective) {
    gpu *device = gpu_of(collective->device);
    forget_graphs(device); // NCCL waits for those that hold its calls
    if (!device->stranded) {
        nccl.CommDestroy(static_cast<nccl_collective *>(collective)->communicator);
    }
    device->collective = nullptr;
    free(collective);
}

void exchange(ts_collective *collective, char *out, const char *in, size_t in_step, size_t bytes) {
    ts_device *device = collective->device;
    nccl_communicator *communicator = static_cast<nccl_collective *>(collective)->communicator;
    cudaStream_t stream = serial_stream(device);
    if (in_step == 0) {
        check_nccl(device, nccl.AllGather(in, out, bytes, NCCL_CHAR, communicator, stream), "gathering");
        return;
    }
    check_nccl(device, nccl.GroupStart(), "exchanging");
    for (int rank = 0; rank < collective->membership.ranks; rank++) {
        check_nccl(device, nccl.Send(in + rank * in_step, bytes, NCCL_CHAR, rank, communicator, stream), "sending");
        check_nccl(device, nccl.Recv(out + rank * bytes, bytes, NCCL_CHAR, rank, communicator, stream), "receiving");
    }
    check_nccl(device, nccl.GroupEnd(), "exchanging");
}

void pass_on(ts_collective *collective, char *out, const char *in, size_t bytes) {
    ts_device *device = collective->device;
    nccl_communicator *communicator = static_cast<nccl_collective *>(collective)->communicator;
    cudaStream_t stream = serial_stream(device);
    const int rank = collective->membership.rank, ranks = collective->membership.ranks;
    check_nccl(device, nccl.GroupStart(), "passing on");
    check_nccl(device, nccl.Send(in, bytes, NCCL_CHAR, (rank + 1) % ranks, communicator, stream), "sending");
    check_nccl(device, nccl.Recv(out, bytes, NCCL_CHAR, (rank + ranks - 1) % ranks, communicator, stream), "receiving");
    check_nccl(device, nccl.GroupEnd(), "passing on");
}

const ts_link_operations LINKS = {open_link, open_local_links, close_link, sum_over_link};

} // namespace

bool is_connected(ts_collective *collective) {
    nccl_result state = NCCL_SUCCESS;
    nccl.CommGetAsyncError(static_cast<nccl_collective *>(collective)->communicator, &state);
    return state == NCCL_IN_PROGRESS || check_nccl(collective->device, state, "moving data");
}

const ts_transport NCCL_TRANSPORT = {invite, join, destroy, exchange, pass_on, &LINKS};

} // namespace ts_cuda
