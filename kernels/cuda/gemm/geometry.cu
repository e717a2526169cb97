// A cost model that chooses a GEMM's tiling, by estimating the time that each candidate would take.
#include "kernels/cuda/gemm/geometry.cuh"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace ts_cuda {
namespace {

int splits_for(const ts_matrix &matrix) {
    constexpr int ENOUGH_WARPS = 1536;
    constexpr int TYPICAL_MEMBERS = 8; // of a stack that one row uses
    const tile_format format = format_of(matrix.shape);
    const int warps = matrix.full.rows / format.band_rows() * ts_min(matrix.shape.count, TYPICAL_MEMBERS);
    int splits = 1;
    while (splits < CONSUMER_WARPS && warps * splits < ENOUGH_WARPS &&
           matrix.shape.inputs / CHUNK >= 2 * splits * format.run_chunks()) {
        splits *= 2;
    }
    return splits;
}

// What is known of a GEMM before it runs. For routed rows these are means, under uniform routing.
struct workload {
    float members;
    float rows;  // of each
    bool varies; // from one routing to the next

    explicit workload(const gemm &job)
        : members(float(job.matrix.shape.count)), rows(float(job.rows)), varies(job.is_routed() && job.rows > 1) {
        if (job.is_routed()) {
            const float picks = float(job.rows * job.picks_per_row);
            members *= 1.0F - std::pow(1.0F - float(job.picks_per_row) / members, float(job.rows));
            rows = picks / members;
        }
    }
};

// Such a GEMM is bound by memory alone, so it matters most how its blocks lie among the multiprocessors.
bool is_dense_decoding(const gemm &job) {
    constexpr int MOST_ROWS = 64;
    return !job.is_routed() && job.rows <= MOST_ROWS && job.matrix.shape.format.encoding == TS_PLAIN;
}

// A little is left for the small kernels that run beside a GEMM. On Hopper, a block that has no twin on its
// multiprocessor takes about two thirds, so that more of its weights arrive while the kernel before it is running.
int shared_room(const gpu &device, const gemm_kind &kind, const gemm_geometry &shape) {
    constexpr int WITHOUT_TWIN = 146 * 1024;
    if (!device.info.hopper_paths) {
        return ts_min((device.block_shared_bytes - 1024) / shape.resident - 512, GEMM_SHARED_BYTES);
    }
    const int share = (device.block_shared_bytes - 7168) / kind.resident;
    return shape.blocks <= device.multiprocessors ? ts_max(share, WITHOUT_TWIN) : share;
}

// Fills in all that follows from the first six fields. Returns false if they do not fit the GPU.
bool complete(gemm_geometry &shape, const gpu &device, const gemm &job) {
    const gemm_kind &kind = GEMM_KINDS[shape.kind];
    const tile_format format = {kind.encoding};
    shape.task_units = shape.strips * kind.units;
    shape.task_rows = kind.octets * OCTET;
    shape.groups = ts_ceil_div(job.matrix.full.rows, shape.task_units * UNIT_ROWS);
    shape.works =
        job.is_routed() ? job.experts.max_works : ts_ceil_div(job.rows, shape.task_rows) * job.matrix.shape.count;
    shape.tasks_per_work = shape.groups * (shape.is_spread ? shape.splits : 1);

    const int sums_bytes = CONSUMER_WARPS * kind.fragments() * FRAGMENT_BYTES;
    shape.input_rows = kind.octets == 1 ? ts_min(job.rows, OCTET) : shape.task_rows;
    shape.band_bytes = shape.sharers * format.run_chunks() * format.tile_bytes();
    shape.weight_bytes =
        ts_round_up(shape.task_units * UNIT_ROWS / format.band_rows() * shape.band_bytes, kind.uses_wgmma ? 1024 : 128);
    shape.slot_bytes = shape.weight_bytes + shape.input_rows * shape.sharers * format.run_chunks() * CHUNK_BYTES;
    shape.first_slot =
        ts_round_up(GEMM_HEADER_BYTES + (shape.sharers > 1 ? sums_bytes : 0), kind.uses_wgmma ? 1024 : 128);

    const size_t tasks = size_t(shape.works) * shape.tasks_per_work;
    const int runs = ts_ceil_div(job.matrix.shape.inputs / CHUNK, format.run_chunks());
    const int task_fills = ts_ceil_div(runs, shape.is_spread ? shape.splits : shape.sharers);
    // A short GEMM leaves room on the multiprocessors for the next kernel, or for one beside it.
    const bool is_short = tasks * task_fills <= 4U * device.multiprocessors;
    shape.blocks = int(std::min(tasks, size_t(is_short ? 1 : shape.resident) * device.multiprocessors));

    // Short tasks are better off with neighbouring ones, as a change of work has to look its rows up.
    constexpr int LONG_TASK_INPUTS = 1024, ROWS_TOGETHER = 2048;
    if (tasks > size_t(shape.blocks) && kind.octets >= LEAST_OCTETS_TOGETHER &&
        job.matrix.shape.inputs >= LONG_TASK_INPUTS) {
        shape.works_together = job.is_routed() ? 1 : ROWS_TOGETHER / shape.task_rows;
    }

    const size_t block_fills = (tasks + shape.blocks - 1) / shape.blocks * task_fills;
    const int room = shared_room(device, kind, shape);
    const int most_slots = ts_min((room - shape.first_slot) / shape.slot_bytes, MOST_SLOTS);
    shape.slots = int(std::min(block_fills, size_t(most_slots)));
    shape.shared_bytes = shape.first_slot + shape.slots * shape.slot_bytes;
    // Blocks that start early would otherwise pair up on the first multiprocessors to come free.
    if (device.info.hopper_paths && !is_short && is_dense_decoding(job) && !job.beside_previous &&
        shape.blocks <= device.multiprocessors) {
        shape.shared_bytes = ts_max(shape.shared_bytes, device.block_shared_bytes / 2);
    }
    return most_slots >= 2 &&
           (!shape.is_spread || tasks * sums_bytes <= (kind.takes_pairs() ? SPREAD_BYTES : WORKSPACE_BYTES));
}

// What a dense GEMM for decoding loses, in nanoseconds, if its tasks take a few waves. A last wave of few cannot use
// all of memory's rate, and twins on a multiprocessor end at different times.
float unevenness(const gemm_geometry &shape, const gemm &job, float task_bytes, float all_waves, float memory_rate) {
    constexpr int MOST_WAVES = 3;                   // of more, the last hardly counts
    constexpr float LONE_RATE = 100, TWINS = 0.08F; // bytes a ns; a part of the time
    const int tasks = shape.works * shape.tasks_per_work;
    if (!is_dense_decoding(job) || tasks <= shape.blocks || tasks > MOST_WAVES * shape.blocks) {
        return 0.0F;
    }
    const int last = tasks % shape.blocks;
    const float tail = last > 0 ? task_bytes * std::max(1 / LONE_RATE - float(last) / memory_rate, 0.0F) : 0.0F;
    return tail + (shape.resident > 1 ? TWINS * all_waves : 0.0F);
}

// In nanoseconds, apart from what every geometry costs. Memory's rate is the device's. The other constants are for one
// multiprocessor, and are fitted to an H200's times for Kimi's and Qwen3's shapes. Only the order of the estimates
// matters.
float estimate(const gemm_geometry &shape, const gpu &device, const gemm &job, const workload &load) {
    constexpr float L2_SHARE = 82, MULTIPROCESSOR_RATE = 128, SPREAD_SHARE = 17.6F; // bytes a ns
    constexpr float FILL = 165, LATENCY = 906, INPUT_BYTE = 0.03F, COPIED_BYTE = 0.003F;
    constexpr float DEQUANTISING = 38, MMA = 8.9F, WGMMA = 5.3F, WGMMA_WAIT = 3; // for a chunk
    constexpr float MEETING = 154, FRAGMENT = 34, FRAGMENT_SPLIT = 10, SECOND_KERNEL = 1520;
    constexpr float CROWDING = 1.7F, STRAGGLING = 0.2F, BUNCHING = 1.2F;
    // Blocks that are only a few more than the multiprocessors, or than half of them, tend to pair up in part of the
    // GPU.
    const float occupancy = float(shape.blocks) / float(device.multiprocessors);
    const bool bunches =
        (occupancy > 1.0F && occupancy < 1.5F) || (is_dense_decoding(job) && occupancy > 0.5F && occupancy < 0.75F);
    const float memory_rate = device.memory_rate / (bunches ? BUNCHING : 1.0F);
    const gemm_kind &kind = GEMM_KINDS[shape.kind];
    const int run = tile_format{kind.encoding}.run_chunks();
    const float row_groups = std::ceil(load.rows / float(shape.task_rows));
    const float rows = load.rows / row_groups;
    const float tasks = load.members * row_groups * float(shape.tasks_per_work);
    const float fills =
        float(job.matrix.shape.inputs) / float(CHUNK * run * (shape.is_spread ? shape.splits : shape.sharers));
    const float input_bytes = rows * float(shape.sharers * run * CHUNK_BYTES);
    const float task_bytes = fills * (float(shape.weight_bytes) + input_bytes);

    const float products = kind.uses_wgmma ? WGMMA * float(kind.fragments()) + WGMMA_WAIT
                                           : MMA * std::ceil(rows / OCTET) * float(kind.units + 1) *
                                                 float(shape.strips * shape.sharers) / CONSUMER_WARPS;
    const float fill_work = float(run) * (products + (kind.encoding != TS_PLAIN ? DEQUANTISING : 0.0F));
    const float meetings = shape.sharers > 1 ? float(shape.splits) / float(shape.sharers) : 0.0F;
    const float own_splits = shape.is_spread || kind.has_one_split ? 0.0F : float(shape.splits) / float(shape.sharers);
    const float ending = meetings * MEETING * std::sqrt(float(kind.fragments())) +
                         (FRAGMENT + FRAGMENT_SPLIT * own_splits) * float(kind.fragments());
    const float refill = (LATENCY + INPUT_BYTE * input_bytes + fill_work) / float(ts_max(shape.slots, 2));
    const float copying = kind.uses_tma ? 0.0F : COPIED_BYTE * input_bytes;
    const float task_alone = fills * std::max(FILL + fill_work + copying, refill) + ending;

    const auto most_tasks_among = [&](int takers) {
        const float each = tasks / float(takers);
        return load.varies ? std::max(each + 0.5F, 1.0F) : std::ceil(each);
    };
    const float waves = most_tasks_among(device.multiprocessors);
    const float limits[] = {
        load.members * float(job.matrix.full.rows) * float(job.matrix.full.value_row_bytes) / memory_rate,
        tasks * task_bytes / (L2_SHARE * float(device.multiprocessors)), waves * task_bytes / MULTIPROCESSOR_RATE,
        most_tasks_among(shape.resident * device.multiprocessors) * task_alone,
        waves * (fills * fill_work + ending) * CROWDING};
    float fourth_powers = 0.0F; // a limit starts to be felt before it is reached
    for (const float limit : limits) {
        fourth_powers += limit * limit * limit * limit;
    }
    const float spreading = SECOND_KERNEL + tasks * float(CONSUMER_WARPS * kind.fragments() * FRAGMENT_BYTES) /
                                                (SPREAD_SHARE * float(device.multiprocessors));
    const float all_waves = std::sqrt(std::sqrt(fourth_powers));
    return all_waves + unevenness(shape, job, task_bytes, all_waves, memory_rate) +
           (shape.is_spread ? spreading : 0.0F) + (load.varies ? STRAGGLING * task_alone : 0.0F);
}

// Cutting a few rows among tasks is never worth reading the weights again.
bool suits(const gemm_kind &kind, const gpu &device, const gemm &job) {
    const int few_rows = kind.encoding == TS_PLAIN && job.rows <= 40 ? 40 : 32;
    const int rows = kind.octets * OCTET;
    const bool suits_rows = job.is_routed()
                                ? rows == job.experts.work_rows
                                : rows >= ts_min(job.rows, few_rows) && (kind.octets == 1 || rows < 2 * job.rows);
    const bool suits_tma = !job.is_routed() && job.in_rows == nullptr && job.in_step % 64 == 0 &&
                           job.matrix.shape.inputs % 64 == 0 && job.matrix.shape.narrow.period == 0;
    return suits_rows && (!kind.uses_tma || suits_tma) && kind.encoding == job.matrix.shape.format.encoding &&
           (!kind.uses_wgmma || device.info.hopper_paths);
}

} // namespace

gemm_geometry choose_geometry(const gpu &device, const gemm &job, int only_kind) {
    const workload load(job);
    const int splits = splits_for(job.matrix);
    gemm_geometry best = {};
    float best_time = INFINITY;
    const auto consider = [&](gemm_geometry shape) {
        const float time = complete(shape, device, job) ? estimate(shape, device, job, load) : INFINITY;
        if (time < best_time) {
            best = shape;
            best_time = time;
        }
    };
    for (int index = 0; index < int(std::size(GEMM_KINDS)); index++) {
        const gemm_kind &kind = GEMM_KINDS[index];
        if (!suits(kind, device, job) || (only_kind != ANY_KIND && index != only_kind)) {
            continue;
        }
        // One block with a deep ring may beat two.
        for (int resident = kind.resident;
             resident >= (device.info.hopper_paths && job.is_routed() ? kind.resident : 1); resident--) {
            for (int sharers = 1; sharers <= ts_min(splits, kind.most_sharers()); sharers *= 2) {
                if (splits == 1 || !kind.has_one_split) {
                    consider({index, splits, sharers, false, resident, CONSUMER_WARPS / sharers});
                }
            }
            if (splits == 1 && resident == 1 && kind.may_rest_warps() && is_dense_decoding(job)) {
                consider({index, splits, 1, false, resident, FEWER_STRIPS});
            }
            if (splits > 1 && !job.is_routed()) {
                consider({index, splits, 1, true, resident, CONSUMER_WARPS});
            }
        }
    }
    return best;
}

} // namespace ts_cuda
