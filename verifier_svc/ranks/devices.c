/* Opens each rank's device, and connects them. */
#include "common/base/log.h"
#include "verifier_svc/ranks/state.h"

#include <stdio.h>

/* Some twenty times what a sum of 8 rows takes between GPUs on PCIe. */
static const double SLOW_SECONDS = 1e-3;

ts_status ts_tp_group_open_device(ts_tp_group *group, ts_device **out) {
    TS_TRY(ts_rank_placement_choose(group->settings, group->options, group->rank, &group->device_options));
    TS_TRY(ts_device_create(&group->device_options, &group->device));
    ts_watchdog_guard(group->watchdog, group->device);
    group->model.device = ts_device_describe(group->device);
    group->device_options.kind = group->model.device->kind;
    *out = group->device;
    return TS_OK;
}

ts_status ts_tp_group_locate(ts_tp_group *group) {
    ts_place place = ts_place_of(group->model.device);
    TS_TRY(ts_tp_group_gather(group, group->places, &place, sizeof place));
    if (group->rank == 0) {
        group->membership = ts_rank_placement_membership(group->places, group->ranks);
    }
    TS_TRY(ts_tp_group_broadcast(group, &group->membership, sizeof group->membership));
    group->membership.rank = group->rank;
    group->model.shares_gpu = group->membership.shares_gpu;
    return TS_OK;
}

static void log_size(const ts_tp_group *group, const ts_sum_survey *survey, int size) {
    char others[TS_SUM_WAYS * 64] = "";
    ts_sum_way chosen = survey->chosen[size];
    for (int way = TS_SUM_PUSH, used = 0; way < TS_SUM_WAYS; way++) {
        if (way != (int)chosen && survey->ways[way].seconds[size] > 0) {
            used += snprintf(others + used, sizeof others - used, "%s %s %.0f", used == 0 ? ";" : ",",
                             TS_SUM_WAY_NAMES[way], survey->ways[way].seconds[size] * 1e6);
        }
    }
    ts_log_info("a sum over %d ranks takes %.0f us for %d rows by %s%s", group->ranks,
                survey->ways[chosen].seconds[size] * 1e6, survey->rows[size], TS_SUM_WAY_NAMES[chosen], others);
}

static void log_survey(const ts_tp_group *group, const ts_sum_survey *survey) {
    bool on_gpus = group->model.device->kind == TS_DEVICE_CUDA;
    for (int way = TS_SUM_PUSH; way < TS_SUM_WAYS && on_gpus; way++) {
        if (survey->ways[way].failure[0] != '\0') {
            ts_log_info("sums cannot go by %s: %s", TS_SUM_WAY_NAMES[way], survey->ways[way].failure);
        }
    }
    for (int size = 0; size < survey->sizes; size++) {
        log_size(group, survey, size);
    }
    if (group->membership.shares_gpu) {
        ts_log_info("warning: ranks share a GPU, which is very slow and only good for checking results");
    } else if (on_gpus && survey->ways[survey->chosen[0]].seconds[0] > SLOW_SECONDS) {
        char advice[TS_ADVICE_BYTES];
        ts_collective_advice(TS_DEVICE_CUDA, group->ranks, advice);
        ts_log_info("warning: that is very slow, and every layer of a step waits for two; %s", advice);
    }
}

ts_status ts_tp_group_connect(ts_tp_group *group, int width, ts_dtype wire, ts_ranks *out) {
    static const ts_section JOIN = {.name = "connecting the ranks' devices", .needs_advice = true};
    static const ts_section PROBE = {.name = "a trial sum over the ranks", .needs_advice = true};
    TS_TRY(group->membership.ranks == 0 ? ts_tp_group_locate(group) : TS_OK);
    ts_ticket ticket = {0};
    ts_watchdog_enter(group->watchdog, &JOIN);
    TS_TRY(group->rank == 0 ? ts_collective_invite(group->device, &group->membership, &ticket) : TS_OK);
    TS_TRY(ts_tp_group_broadcast(group, &ticket, sizeof ticket));
    TS_TRY(ts_collective_join(group->device, &group->membership, &ticket, &group->collective));
    *out = (ts_ranks){group->rank, group->ranks, group->collective};

    /* The watchdog knows more of why a rank is late, so it speaks before a sum gives up. */
    ts_sum_setup setup = {width, wire, (ts_sum_way)group->settings->all_reduce, 2.0 * group->settings->rank_timeout};
    ts_sum_survey survey;
    ts_watchdog_enter(group->watchdog, &PROBE);
    TS_TRY(ts_collective_probe(group->collective, &setup, &survey));
    ts_watchdog_enter(group->watchdog, NULL);
    if (group->rank == 0) {
        log_survey(group, &survey);
    }
    return TS_OK;
}
