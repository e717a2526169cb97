/* Takes every rank from its options to a loaded model. Whatever can fail quickly is tried before any weights load. */
#include "common/base/log.h"
#include "common/base/progress.h"
#include "common/decoder/config_digest.h"
#include "kernels/base/clock.h"
#include "kernels/profile/stopwatch.h"
#include "verifier_svc/ranks/compatibility.h"
#include "verifier_svc/ranks/state.h"

#include <poll.h>

static const double REDRAW_SECONDS = 0.1;

typedef struct starter {
    ts_tp_group *group;
    ts_engine_setup setup;
    ts_memory_plan plan;
    ts_compatibility profile;
    int hidden;
    uint64_t config_digest;
    bool dry_run; /* The checkpoints are only their configs, and nothing is loaded. */
    /* On rank 0. */
    ts_progress progress;
    size_t loaded_bytes; /* its own */
    size_t total_bytes;  /* of all ranks */
} starter;

static void show_progress(starter *self) {
    size_t done = self->loaded_bytes + ts_watchdog_others_loaded(self->group->watchdog);
    ts_progress_update(&self->progress, done, self->total_bytes);
}

static void on_progress(void *context, size_t done, size_t total) {
    (void)total;
    starter *self = context;
    self->loaded_bytes = done;
    if (self->group->rank == 0) {
        show_progress(self);
    } else {
        ts_watchdog_set_loaded(self->group->watchdog, done);
    }
}

static ts_status open_device(starter *self, int max_sequences) {
    ts_tp_group *group = self->group;
    ts_device *opened;
    TS_TRY(ts_tp_group_open_device(group, &opened));
    TS_TRY(ts_stopwatch_start(opened, &group->model.device_seconds));
    const ts_device_info *device = group->model.device;
    ts_dtype dtype = ts_engine_options_dtype(group->settings, device->natural_dtype);
    self->setup.limits = ts_engine_limits_for(group->settings, dtype, max_sequences);
    return TS_OK;
}

static ts_status identify(starter *self) {
    ts_tp_group_model *model = &self->group->model;
    const ts_engine_setup *setup = &self->setup;
    ts_target_config config;
    TS_TRY(ts_target_config_read(setup->target, &config));
    TS_TRY(self->dry_run ? TS_OK : ts_target_fingerprint(setup->target, &config, model->fingerprint));
    ts_projection_identity sampled = {0};
    if (setup->drafter != NULL && !self->dry_run) {
        TS_TRY(ts_projection_identify(setup->drafter, &config, true, &sampled));
        TS_TRY(self->group->rank == 0 ? ts_projection_identify(setup->drafter, &config, false, &model->projection)
                                      : TS_OK);
    }
    self->config_digest = ts_target_config_digest(&config);
    self->profile =
        ts_compatibility_of(model->fingerprint, self->config_digest, sampled.fingerprint, &setup->limits, model->device,
                            &self->group->device_options, (ts_sum_way)self->group->settings->all_reduce);
    self->hidden = config.decoder.hidden;
    return TS_OK;
}

/* A rank whose share of a tensor is empty never looks for it, so the digest's list is from a plan for one rank. */
static ts_status plan(starter *self) {
    const ts_tp_group *group = self->group;
    ts_engine_setup *setup = &self->setup;
    TS_TRY(ts_weights_digest_create(group->rank - group->options->first_rank, group->options->local_ranks,
                                    &setup->digest));
    ts_engine_setup share = *setup;
    share.digest = group->ranks == 1 ? setup->digest : NULL;
    TS_TRY(ts_engine_plan(&self->group->device_options, &share, &self->plan));
    ts_engine_setup whole = {
        .target = setup->target, .limits = setup->limits, .ranks = TS_SINGLE_RANK, .digest = setup->digest};
    return group->ranks > 1 ? ts_engine_plan(&(ts_device_options){.kind = TS_DEVICE_CPU}, &whole, &(ts_memory_plan){0})
                            : TS_OK;
}

/* Each rank on its own. */
static ts_status prepare(starter *self, int max_sequences) {
    const ts_engine_options *settings = self->group->settings;
    TS_TRY(ts_checkpoint_open_as(settings->model, self->dry_run, &self->setup.target));
    TS_TRY(settings->drafter != NULL ? ts_checkpoint_open_as(settings->drafter, self->dry_run, &self->setup.drafter)
                                     : TS_OK);
    TS_TRY(open_device(self, max_sequences));
    TS_TRY(identify(self));
    if (self->dry_run) {
        return ts_engine_plan(&self->group->device_options, &self->setup, &self->plan);
    }
    TS_TRY(ts_read_ahead_create(on_progress, self, &self->setup.reading));
    return plan(self);
}

static ts_status compare_ranks(starter *self) {
    ts_tp_group *group = self->group;
    ts_compatibility profiles[TS_MAX_RANKS];
    TS_TRY(ts_tp_group_gather(group, profiles, &self->profile, sizeof self->profile));
    TS_TRY(group->rank == 0 ? ts_compatibility_check(profiles, group->ranks) : TS_OK);
    return ts_tp_group_locate(group);
}

/* No rank may be allocating meanwhile, as some may share a device. */
static ts_status size_cache(starter *self) {
    ts_tp_group *group = self->group;
    int *tokens = &self->setup.limits.cache_tokens;
    ts_memory_report reports[TS_MAX_RANKS];
    ts_memory_report own = ts_memory_report_of(group->device, group->settings, &self->plan);
    TS_TRY(ts_tp_group_gather(group, reports, &own, sizeof own));
    int large_step_rows = 0;
    if (group->rank == 0) {
        large_step_rows = ts_rank_placement_large_steps(group->places, reports, group->ranks,
                                                        group->options->keep_free_bytes, group->settings->cache_tokens);
        TS_TRY(ts_rank_placement_cache(group->places, reports, group->ranks, group->options->keep_free_bytes,
                                       group->settings->cache_tokens, tokens));
    }
    TS_TRY(ts_tp_group_broadcast(group, &large_step_rows, sizeof large_step_rows));
    self->setup.limits.max_rows = ts_max(self->setup.limits.max_rows, large_step_rows);
    ts_memory_add_large_steps(&self->plan, large_step_rows);
    return ts_tp_group_broadcast(group, tokens, sizeof *tokens);
}

/* Keeps the bar moving until each of the other ranks has something to say. */
static void watch_others_load(starter *self) {
    const ts_tp_group *group = self->group;
    for (int rank = 1; rank < group->ranks; rank++) {
        int socket = group->links.sockets[rank][TS_COMMANDS];
        while (ts_tp_group_check(group) == TS_OK &&
               ts_socket_wait(socket, POLLIN, ts_patience_for(REDRAW_SECONDS)) != TS_OK) {
            show_progress(self);
        }
    }
}

/* Each host has its own copy of the files, and its ranks check all of that between them. */
static ts_status compare_weights(starter *self, uint64_t own_part) {
    ts_tp_group *group = self->group;
    uint64_t own[] = {(uint64_t)group->options->first_rank, own_part};
    uint64_t all[TS_MAX_RANKS][2];
    TS_TRY(ts_tp_group_gather(group, all, own, sizeof own));
    if (group->rank > 0) {
        return TS_OK;
    }
    uint64_t sums[TS_MAX_RANKS] = {0}; /* by a host's first rank */
    for (int rank = 0; rank < group->ranks; rank++) {
        sums[all[rank][0] % TS_MAX_RANKS] += all[rank][1];
    }
    for (int rank = 1; rank < group->ranks; rank++) {
        if (all[rank][0] == (uint64_t)rank && sums[rank] != sums[0]) {
            return TS_FAIL(
                TS_MISMATCH,
                "rank %d's host has other weights than rank 0's; one copy of the checkpoint is changed or damaged",
                rank);
        }
    }
    /* An FP8 cache gives other tokens, so no request may move between it and another. */
    ts_digest_print(sums[0] + self->config_digest + self->setup.limits.fp8_cache, group->model.weights_digest);
    return TS_OK;
}

static ts_status load(starter *self) {
    ts_tp_group *group = self->group;
    size_t own_bytes = ts_read_ahead_total_bytes(self->setup.reading);
    size_t bytes[TS_MAX_RANKS] = {0};
    TS_TRY(ts_tp_group_gather(group, bytes, &own_bytes, sizeof own_bytes));
    for (int rank = 0; rank < group->ranks; rank++) {
        self->total_bytes += bytes[rank];
    }
    self->progress = ts_progress_start();
    TS_TRY(ts_engine_create(group->device, &self->setup, &group->model.engine));
    uint64_t own_part = ts_weights_digest_finish(self->setup.digest);
    if (group->rank == 0) {
        watch_others_load(self);
    }
    TS_TRY(compare_weights(self, own_part));
    TS_TRY(ts_tp_group_meet(group));
    if (group->rank > 0) {
        return TS_OK;
    }
    double seconds = ts_clock_seconds() - self->progress.start_time;
    double gigabytes = (double)self->total_bytes / 1e9;
    ts_log_info("loaded %.2f GB in %.2f s (%.2f GB/s)", gigabytes, seconds, gigabytes / seconds);
    ts_log_info("the weights' digest is %s", group->model.weights_digest);
    return TS_OK;
}

static ts_status warm_up(ts_tp_group *group) {
    static const ts_section WARM_UP = {.name = "the first step", .needs_advice = true};
    ts_watchdog_enter(group->watchdog, &WARM_UP);
    TS_TRY(ts_engine_warm_up(group->model.engine, &group->model.kernels));
    ts_prefetch_choice prefetch = {0};
    if (group->ranks > 1 && !group->membership.shares_gpu) {
        TS_TRY(ts_engine_choose_prefetch(group->model.engine, &prefetch));
    }
    ts_watchdog_enter(group->watchdog, NULL);
    if (group->rank == 0 && prefetch.seconds > 0) {
        ts_log_info("a trial step takes %.2f ms with %.0f MB fetched into L2 ahead, and %.2f ms with none",
                    prefetch.seconds * 1e3, (double)prefetch.bytes / 1e6, prefetch.seconds_without * 1e3);
    }
    return ts_tp_group_meet(group);
}

static void log_memory(const starter *self, size_t free_before) {
    const ts_tp_group *group = self->group;
    size_t planned = ts_memory_total_bytes(&self->plan, group->model.limits.cache_tokens);
    ts_log_info("rank 0 uses %.3f GB; %.3f GB were planned", (double)ts_engine_device_bytes(group->model.engine) / 1e9,
                (double)planned / 1e9);
    /* The driver's own account includes what it takes for itself, but also what other programs did meanwhile. */
    if (group->model.device->kind == TS_DEVICE_CUDA && !group->membership.shares_gpu) {
        ts_log_info("the free memory of its GPU went from %.3f GB to %.3f GB", (double)free_before / 1e9,
                    (double)ts_device_free_bytes(group->device) / 1e9);
    }
}

static ts_status start(starter *self, int max_sequences) {
    ts_tp_group *group = self->group;
    TS_TRY(prepare(self, max_sequences));
    TS_TRY(compare_ranks(self));
    TS_TRY(size_cache(self));
    if (group->ranks > 1) {
        TS_TRY(ts_tp_group_connect(group, self->hidden, self->setup.limits.dtype, &self->setup.ranks));
        TS_TRY(ts_tp_group_meet(group));
        TS_TRY(size_cache(self)); /* the connections have taken memory */
    }
    group->model.limits = self->setup.limits;
    if (self->dry_run) {
        return ts_tp_group_meet(group);
    }
    size_t free_before = ts_device_free_bytes(group->device);
    TS_TRY(load(self));
    TS_TRY(warm_up(group));
    if (group->rank == 0) {
        log_memory(self, free_before);
        ts_watchdog_serve(group->watchdog);
    }
    return TS_OK;
}

ts_status ts_tp_group_start(ts_tp_group *group, int max_sequences, bool dry_run, const ts_tp_group_model **out) {
    starter self = {.group = group, .setup.ranks = {.rank = group->rank, .count = group->ranks}, .dry_run = dry_run};
    ts_status status = start(&self, max_sequences);
    ts_weights_digest_destroy(self.setup.digest);
    ts_read_ahead_destroy(self.setup.reading);
    ts_checkpoint_close(self.setup.drafter);
    ts_checkpoint_close(self.setup.target);
    *out = &group->model;
    return status;
}
