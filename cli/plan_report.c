#include "cli/plan_report.h"

#include "cli/json_output.h"
#include "cli/process.h"

#include <stdlib.h>

static double gigabytes(size_t bytes) {
    return (double)bytes / 1e9;
}

static void print_row(FILE *out, const char *name, const ts_device_plan *device) {
    fprintf(out, "%-8s %9.3f %9.3f %9.3f %9.3f %9.3f\n", name, gigabytes(device->model.weight_bytes),
            gigabytes(device->model.scratch_bytes), gigabytes(device->runtime_bytes), gigabytes(device->cache_bytes),
            gigabytes(device->total_bytes));
}

static void print_verdict(FILE *out, const char *name, const ts_service_plan *plan) {
    if (plan->cache_tokens > 0) {
        fprintf(out, "The %s fits, and would take a cache of %d tokens.\n", name, plan->cache_tokens);
    } else {
        fprintf(out, "The %s does not fit: its fullest device is %.4g GB short.\n", name,
                gigabytes(plan->missing_bytes));
    }
    fprintf(out, "  There is room for %d tokens of cache, at up to %zu bytes a token on each device.\n",
            plan->kv_tokens, plan->devices[0].model.token_bytes);
}

static void print_table(FILE *out, const ts_plan_report *report) {
    fprintf(out, "In GB, on devices of %.3f GB, computing in %s:\n\n", gigabytes(report->device_bytes),
            ts_dtype_name(report->dtype));
    fprintf(out, "%-8s %9s %9s %9s %9s %9s\n", "", "weights", "scratch", "runtime", "cache", "total");
    for (int rank = 0; rank < report->verifier.count; rank++) {
        char name[32];
        snprintf(name, sizeof name, "rank %d", rank);
        print_row(out, name, &report->verifier.devices[rank]);
    }
    if (report->drafter.count > 0) {
        print_row(out, "drafter", &report->drafter.devices[0]);
    }
    fputc('\n', out);
    print_verdict(out, "verifier", &report->verifier);
    if (report->fewest_ranks > 0) {
        fprintf(out, "  It would fit with %d ranks.\n", report->fewest_ranks);
    } else if (report->verifier.cache_tokens == 0) {
        fprintf(out, "  More ranks, up to %d, would not be enough.\n", TS_MAX_RANKS);
    }
    if (report->drafter.count > 0) {
        print_verdict(out, "drafter, on a device of its own,", &report->drafter);
    }
}

ts_status ts_plan_print_table(const ts_plan_report *report) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (out != NULL) {
        print_table(out, report);
    }
    bool written = out != NULL && fclose(out) == 0;
    ts_status status = written ? ts_process_write(text, bytes) : TS_FAIL(TS_EXHAUSTED, "out of memory for the table");
    free(text);
    return status;
}

/* These give NULL if memory runs out. */

static json_t *device_json(const ts_device_plan *device) {
    // clang-format off
    return json_pack("{sI sI sI sI sI}",
        "weight_bytes", (json_int_t)device->model.weight_bytes,
        "scratch_bytes", (json_int_t)device->model.scratch_bytes,
        "runtime_bytes", (json_int_t)device->runtime_bytes,
        "cache_bytes", (json_int_t)device->cache_bytes,
        "total_bytes", (json_int_t)device->total_bytes);
    // clang-format on
}

/* Takes over `details`, whose keys follow those that both services have. */
static json_t *service_json(const ts_service_plan *plan, bool fits, json_t *details) {
    // clang-format off
    json_t *object = json_pack("{sb si si sI sI}",
        "fits", fits,
        "kv_tokens", plan->kv_tokens,
        "cache_tokens", plan->cache_tokens,
        "token_bytes", (json_int_t)plan->devices[0].model.token_bytes,
        "missing_bytes", (json_int_t)plan->missing_bytes);
    // clang-format on
    if (json_object_update_new(object, details) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

ts_status ts_plan_print_json(const ts_plan_report *report) {
    json_t *ranks = json_array();
    for (int rank = 0; rank < report->verifier.count; rank++) {
        ranks = ts_json_appended(ranks, device_json(&report->verifier.devices[rank]));
    }
    const ts_service_plan *draft = &report->drafter;
    bool draft_fits = draft->count == 0 || draft->cache_tokens > 0;
    // clang-format off
    json_t *details = json_pack("{so sI so so}",
        "fewest_ranks", report->fewest_ranks > 0 ? json_integer(report->fewest_ranks) : json_null(),
        "device_bytes", (json_int_t)report->device_bytes,
        "ranks", ranks,
        "drafter", draft->count > 0 ? service_json(draft, draft_fits, device_json(&draft->devices[0])) : json_null());
    // clang-format on
    return ts_json_print(service_json(&report->verifier, report->verifier.cache_tokens > 0 && draft_fits, details));
}
