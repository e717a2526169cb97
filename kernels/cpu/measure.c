/* What benchmarks need of the CPU: random data, a clock and a plain read. */
#include "kernels/base/clock.h"
#include "kernels/cpu/cpu.h"

enum {
    TASK_WORDS = 1 << 14,
    WORD_WORK = 32 /* about the multiply-adds that a random word costs */
};

static void fill_words(const void *context, int task) {
    const ts_random_job job = *(const ts_random_job *)context;
    size_t first = (size_t)task * TASK_WORDS;
    size_t words = job.rows * ts_random_row_words(&job);
    for (size_t index = first; index < words && index < first + TASK_WORDS; index++) {
        ts_write_random_word(&job, index);
    }
}

void ts_cpu_fill_random(ts_device *device, const ts_random_job *job) {
    size_t words = job->rows * ts_random_row_words(job);
    ts_threads_run(ts_cpu(device)->threads, (int)((words + TASK_WORDS - 1) / TASK_WORDS), (double)words * WORD_WORK,
                   fill_words, job);
}

void ts_cpu_time_each(ts_device *device, void (*queue)(void *), void *context, int count, double *seconds) {
    (void)device;
    for (int i = 0; i < count; i++) {
        double start = ts_clock_seconds();
        queue(context);
        seconds[i] = ts_clock_seconds() - start;
    }
}

static void read_unit(const void *data, int unit) {
    const uint64_t *words = (const uint64_t *)((const char *)data + (size_t)unit * TS_READ_UNIT_BYTES);
    uint64_t digest = 0;
    for (size_t i = 0; i < TS_READ_UNIT_BYTES / sizeof *words; i++) {
        digest ^= words[i];
    }
    volatile uint64_t kept = digest;
    (void)kept;
}

void ts_cpu_read_through(ts_device *device, const void *data, int units) {
    ts_threads_run(ts_cpu(device)->threads, units, (double)units * TS_READ_UNIT_BYTES, read_unit, data);
}
