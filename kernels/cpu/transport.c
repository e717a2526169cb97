/* Exchanges between the CPU ranks of one host, through shared memory.
 *
 * Data goes in rounds. In each, a rank fills its own outbox, counts the round, waits for the others' counts, and reads
 * their outboxes. Rounds alternate between two outboxes, so that one wait a round is enough: nobody can be two ahead.
 */
#include "kernels/runtime/transport.h"

#include "kernels/cpu/cpu.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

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
    uint64_t name;
    if (!membership->one_host) {
        return TS_FAIL(TS_UNSUPPORTED, "CPU ranks must be on one host; only GPU ranks can span hosts");
    }
    if (getrandom(&name, sizeof name, 0) != sizeof name) {
        return TS_FAIL(TS_INTERNAL, "cannot name the ranks' shared memory: %s", strerror(errno));
    }
    snprintf(out->bytes, sizeof out->bytes, "/treespec-%016" PRIx64, name);
    return TS_OK;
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

/* Whichever rank comes first makes the file. Reserving its pages now turns a full /dev/shm into an error, where
 * touching them later would be a SIGBUS. */
static ts_status map_mailboxes(const char *name, size_t bytes, mailbox **out) {
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    int error = file >= 0 ? posix_fallocate(file, 0, (off_t)bytes) : errno;
    if (error == 0) {
        *out = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        error = *out == MAP_FAILED ? errno : 0;
    }
    if (file >= 0) {
        close(file);
    }
    return error == 0 ? TS_OK
                      : TS_FAIL(TS_EXHAUSTED, "cannot share %.1f MB among the ranks: %s", (double)bytes / 1e6,
                                strerror(error));
}

static ts_status join(ts_device *device, const ts_membership *membership, const ts_ticket *ticket,
                      ts_collective **out) {
    char name[sizeof ticket->bytes + 1] = {0};
    memcpy(name, ticket->bytes, sizeof ticket->bytes);
    if (strncmp(name, "/treespec-", strlen("/treespec-")) != 0) {
        return TS_FAIL(TS_INVALID, "the ticket is not one for CPU ranks");
    }
    shared_collective *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->base = (ts_collective){device, *membership};
    ts_status status = map_mailboxes(name, membership->ranks * sizeof(mailbox), &self->mailboxes);
    if (status != TS_OK) {
        free(self);
    } else if (!finish_round(self)) {
        status = ts_device_sync(device);
        destroy(&self->base);
    } else {
        *out = &self->base;
    }
    shm_unlink(name); /* all have mapped it, or never will */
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

const ts_transport TS_SHARED_MEMORY_TRANSPORT = {invite, join, destroy, exchange, .all_reduce_norm = NULL};
