/* Exchanges between the CPU ranks of one host, through shared memory.
 *
 * Data goes in rounds. In each, a rank fills its own outbox, counts the round, waits for the others' counts, and reads
 * their outboxes. Rounds alternate between two outboxes, so that one wait a round is enough: nobody can be two ahead.
 */
#include "kernels/runtime/transport.h"

#include "kernels/base/shared_memory.h"
#include "kernels/cpu/cpu.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum {
    OUTBOX_BYTES = 256 << 10,
    YIELDS_BEFORE_NAPS = 2000,
    NAP_NANOSECONDS = 50000,
};

typedef struct mailbox {
    _Alignas(64) atomic_ullong rounds; /* that this rank has posted */
    _Alignas(64) char outboxes[2][OUTBOX_BYTES];
} mailbox;

typedef struct shared_collective {
    ts_collective base;
    mailbox *mailboxes; /* [ranks] */
    unsigned long long rounds;
} shared_collective;

static ts_status invite(ts_device *device, const ts_membership *membership, ts_ticket *out) {
    (void)device;
    if (!membership->one_host) {
        return TS_FAIL(TS_UNSUPPORTED, "CPU ranks must be on one host; only GPU ranks can span hosts");
    }
    return ts_shared_memory_name(out->bytes, sizeof out->bytes);
}

/* Returns false, having failed the queue, if the device is abandoned first. */
static bool finish_round(shared_collective *self) {
    const ts_membership *membership = &self->base.membership;
    atomic_store(&self->mailboxes[membership->rank].rounds, ++self->rounds);
    int waits = 0;
    for (int rank = 0; rank < membership->ranks; rank++) {
        while (atomic_load(&self->mailboxes[rank].rounds) < self->rounds) {
            if (ts_device_is_abandoned(self->base.device)) {
                return false;
            }
            if (waits < YIELDS_BEFORE_NAPS) {
                waits++;
                sched_yield();
            } else {
                nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
            }
        }
    }
    return true;
}

static void destroy(ts_collective *collective) {
    munmap(((shared_collective *)collective)->mailboxes, collective->membership.ranks * sizeof(mailbox));
    free(collective);
}

static ts_status join(ts_device *device, const ts_membership *membership, const ts_ticket *ticket,
                      ts_collective **out) {
    char name[sizeof ticket->bytes + 1] = {0};
    memcpy(name, ticket->bytes, sizeof ticket->bytes);
    shared_collective *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->base = (ts_collective){.device = device, .membership = *membership};
    void *mapped = NULL;
    ts_status status = ts_shared_memory_map(name, membership->ranks * sizeof(mailbox), &mapped);
    self->mailboxes = mapped;
    if (status != TS_OK) {
        free(self);
    } else if (!finish_round(self)) {
        status = ts_device_sync(device);
        destroy(&self->base);
    } else {
        *out = &self->base;
    }
    ts_shared_memory_unlink(name); /* all have mapped it, or never will */
    return status;
}

static void exchange(ts_collective *collective, char *out, const char *in, size_t in_step, size_t bytes) {
    shared_collective *self = (shared_collective *)collective;
    size_t own = collective->membership.rank;
    size_t ranks = collective->membership.ranks;
    size_t pieces = in_step > 0 ? ranks : 1; /* in an outbox: one for each rank, or one for all */
    size_t room = OUTBOX_BYTES / pieces;
    for (size_t done = 0; done < bytes; done += room) {
        size_t length = bytes - done < room ? bytes - done : room;
        size_t turn = self->rounds % 2;
        for (size_t piece = 0; piece < pieces; piece++) {
            memcpy(self->mailboxes[own].outboxes[turn] + piece * room, in + piece * in_step + done, length);
        }
        if (!finish_round(self)) {
            return;
        }
        for (size_t rank = 0; rank < ranks; rank++) {
            memcpy(out + rank * bytes + done, self->mailboxes[rank].outboxes[turn] + own % pieces * room, length);
        }
    }
}

static void pass_on(ts_collective *collective, char *out, const char *in, size_t bytes) {
    shared_collective *self = (shared_collective *)collective;
    int own = collective->membership.rank;
    int previous = (own + collective->membership.ranks - 1) % collective->membership.ranks;
    for (size_t done = 0; done < bytes; done += OUTBOX_BYTES) {
        size_t length = bytes - done < OUTBOX_BYTES ? bytes - done : OUTBOX_BYTES;
        size_t turn = self->rounds % 2;
        memcpy(self->mailboxes[own].outboxes[turn], in + done, length);
        if (!finish_round(self)) {
            return;
        }
        memcpy(out + done, self->mailboxes[previous].outboxes[turn], length);
    }
}

const ts_transport TS_SHARED_MEMORY_TRANSPORT = {invite, join, destroy, exchange, pass_on, .links = NULL};
