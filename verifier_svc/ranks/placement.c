#include "verifier_svc/ranks/placement.h"

#include "kernels/base/arithmetic.h"
#include "kernels/base/host.h"

#include <string.h>
#include <unistd.h>

ts_status ts_rank_placement_choose(const ts_engine_options *engine, const ts_tp_group_options *options, int rank,
                                   ts_device_options *out) {
    *out = ts_engine_options_device(engine);
    int local_ranks = options->local_ranks;
    if (local_ranks == 1) {
        return TS_OK;
    }
    if (out->threads == 0) {
        out->threads = ts_max(1, ts_host_processors() / local_ranks);
    }
    int gpus = out->kind == TS_DEVICE_CPU ? 0 : ts_gpu_count();
    if (gpus == 0 || (gpus == 1 && out->gpu == 0)) {
        return TS_OK;
    }
    if (out->gpu + local_ranks > gpus) {
        return TS_FAIL(TS_UNAVAILABLE, "%d ranks on this host need GPUs %d to %d, but CUDA shows %d", local_ranks,
                       out->gpu, out->gpu + local_ranks - 1, gpus);
    }
    out->gpu += rank - options->first_rank;
    return TS_OK;
}

ts_place ts_place_of(const ts_device_info *device) {
    ts_place place = {0};
    /* Host names repeat among containers, and differ between those of one machine. */
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "r");
    if (boot == NULL || fgets(place.host, sizeof place.host, boot) == NULL) {
        gethostname(place.host, sizeof place.host - 1);
    }
    if (boot != NULL) {
        fclose(boot);
    }
    snprintf(place.gpu, sizeof place.gpu, "%s", device->uuid);
    return place;
}

static bool same_host(const ts_place *a, const ts_place *b) {
    return memcmp(a->host, b->host, sizeof a->host) == 0;
}

static bool same_device(const ts_place *a, const ts_place *b) {
    return a->gpu[0] != '\0' ? memcmp(a->gpu, b->gpu, sizeof a->gpu) == 0 : same_host(a, b);
}

/* The ranks on this one's device, itself included. */
static int sharers(const ts_place *places, int ranks, int rank) {
    int count = 1;
    for (int other = 0; other < ranks; other++) {
        count += other != rank && same_device(&places[rank], &places[other]);
    }
    return count;
}

ts_membership ts_rank_placement_membership(const ts_place *places, int ranks) {
    ts_membership membership = {.ranks = ranks, .one_host = true};
    for (int rank = 0; rank < ranks; rank++) {
        membership.one_host &= same_host(&places[0], &places[rank]);
        membership.shares_gpu |= places[rank].gpu[0] != '\0' && sharers(places, ranks, rank) > 1;
    }
    return membership;
}

ts_memory_report ts_memory_report_of(ts_device *device, const ts_engine_options *engine, const ts_memory_plan *plan) {
    size_t runtime = ts_runtime_bytes(ts_device_describe(device)->kind, engine->ranks);
    return (ts_memory_report){.plan = *plan,
                              .free_bytes = ts_device_free_bytes(device),
                              .limit_bytes = ts_engine_options_available(engine, SIZE_MAX, runtime)};
}

/* What a rank's plan may take, and why. */
typedef struct rank_room {
    size_t bytes;
    size_t kept;  /* of its device, for the drafter */
    int sharing;  /* ranks on that device */
    bool limited; /* by --memory */
} rank_room;

static rank_room room_of(const ts_place *places, const ts_memory_report *reports, int ranks, size_t keep_free_bytes,
                         int rank) {
    const ts_memory_report *report = &reports[rank];
    size_t kept = same_device(&places[0], &places[rank]) ? keep_free_bytes : 0;
    int sharing = sharers(places, ranks, rank);
    size_t share = report->free_bytes > kept ? (report->free_bytes - kept) / (size_t)sharing : 0;
    bool limited = report->limit_bytes < share;
    return (rank_room){limited ? report->limit_bytes : share, kept, sharing, limited};
}

int ts_rank_placement_large_steps(const ts_place *places, ts_memory_report *reports, int ranks, size_t keep_free_bytes,
                                  int wanted) {
    int rows = TS_LARGE_STEP_ROWS;
    for (int rank = 0; rank < ranks; rank++) {
        rank_room room = room_of(places, reports, ranks, keep_free_bytes, rank);
        rows = ts_min(rows, ts_memory_large_step_rows(&reports[rank].plan, room.bytes, wanted));
    }
    for (int rank = 0; rank < ranks; rank++) {
        ts_memory_add_large_steps(&reports[rank].plan, rows);
    }
    return rows;
}

static ts_status choose_for_rank(const ts_memory_plan *plan, rank_room room, int wanted, int *tokens) {
    ts_status status = ts_memory_choose_cache(plan, room.bytes, wanted, tokens);
    if (status == TS_OK) {
        return TS_OK;
    }
    if (room.limited) {
        return TS_FAIL(status, "%s; --memory sets that limit", ts_error_message());
    }
    if (room.kept > 0) {
        ts_error_set("%s; %.2f GB are kept for the drafter", ts_error_message(), (double)room.kept / 1e9);
    }
    return room.sharing > 1 ? TS_FAIL(status, "%s; %d ranks share the device", ts_error_message(), room.sharing)
                            : status;
}

ts_status ts_rank_placement_cache(const ts_place *places, const ts_memory_report *reports, int ranks,
                                  size_t keep_free_bytes, int wanted, int *tokens) {
    *tokens = TS_MAX_CACHE_TOKENS;
    for (int rank = 0; rank < ranks; rank++) {
        rank_room room = room_of(places, reports, ranks, keep_free_bytes, rank);
        int own = 0;
        ts_status status = choose_for_rank(&reports[rank].plan, room, wanted, &own);
        if (status != TS_OK) {
            return rank > 0 ? TS_FAIL(status, "rank %d: %s", rank, ts_error_message()) : status;
        }
        *tokens = ts_min(*tokens, own);
    }
    return TS_OK;
}
