// A two-shot all-reduce in rank order, in one launch with the residual addition and RMSNorm after it. link.cuh has the
// protocol. A team of threads holds a row as the norm's own kernel does, so the bits are those of the separate
// operations.
#include "kernels/cuda/comm/link.cuh"
#include "kernels/cuda/core/prefetch.cuh"

#include <utility>

namespace ts_cuda {
namespace {

// A sum that overlaps other work takes whole multiprocessors: just enough of them to keep a PCIe 5 link busy.
constexpr int OVERLAPPING_BLOCKS = 12, OVERLAPPING_TEAMS = 2;
constexpr int PREFETCHING_BLOCKS = 64;
constexpr uint32_t EMPTY_WORD = 0x01010101U * EMPTY_BYTE;
constexpr int GIVEN_UP = -1; // in place of a channel's turn

struct sum_job {
    link_routes routes;
    float *values;
    ts_norm_params norm; // Its rows and width are always set, and its weight only if there is a norm.
    int channels, team_threads;
    uint64_t patience; // nanoseconds
    volatile int *late_rank;
    l2_prefetch ahead;
};

// A quad as it travels. Volatile accesses bypass every cache that the other end cannot see.
template <reach WIRE> struct wire_quad {
    static constexpr int WORDS = WIRE == reach::f32 ? 4 : 2;
    static constexpr int BYTES = WORDS * sizeof(uint32_t);
    uint32_t words[WORDS];

    // Rounding and adding both turn every NaN into one that is not all ones.
    __device__ static wire_quad of(const quad &values) {
        const float *at = values.at;
        if constexpr (WIRE == reach::f32) {
            const auto word = [](float value) { return __float_as_uint(__fadd_rn(value, 0.0F)); };
            return {{word(at[0]), word(at[1]), word(at[2]), word(at[3])}};
        } else {
            return {{bf16_pair(at[0], at[1]), bf16_pair(at[2], at[3])}};
        }
    }

    __device__ quad values() const {
        quad out;
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            out.at[i] = __uint_as_float(WIRE == reach::f32 ? words[i % WORDS]
                                        : i % 2 == 0       ? words[i / 2] << 16
                                                           : words[i / 2] & 0xffff0000U);
        }
        return out;
    }

    __device__ uint32_t highest_word() const {
        return WIRE == reach::f32 ? max(max(words[0], words[1]), max(words[2 % WORDS], words[3 % WORDS]))
                                  : max(words[0], words[1]);
    }

    // Without branches, so that several are under way at once.
    __device__ void store_if(bool wanted, char *to) const {
        if constexpr (WIRE == reach::f32) {
            asm volatile(
                "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.volatile.global.v4.b32 [%0], {%1, %2, %3, %4};}" ::"l"(to),
                "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(int{wanted}));
        } else {
            asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p st.volatile.global.v2.b32 [%0], {%1, %2};}" ::"l"(to),
                         "r"(words[0]), "r"(words[1]), "r"(int{wanted}));
        }
    }

    __device__ void load_if(bool wanted, const char *from) {
        if constexpr (WIRE == reach::f32) {
            asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.volatile.global.v4.b32 {%0, %1, %2, %3}, [%4];}"
                         : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                         : "l"(from), "r"(int{wanted}));
        } else {
            asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.volatile.global.v2.b32 {%0, %1}, [%2];}"
                         : "+r"(words[0]), "+r"(words[1])
                         : "l"(from), "r"(int{wanted}));
        }
    }
};

__device__ uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// One multiprocessor runs all of a row's warps, so every instruction here shows in a small sum's time.
template <reach WIRE, int QUADS, int TEAMS> struct row_team {
    using wired = wire_quad<WIRE>;
    static constexpr int SEGMENTS = 2 * QUADS; // of a warp
    static constexpr int SEGMENT_BYTES = SEGMENT_LANES * wired::BYTES;
    static constexpr int RANKS_AT_ONCE = 16 / wired::WORDS;

    const sum_job &job;
    const link_routes &routes = job.routes;
    const int team = int{TEAMS > 1 && threadIdx.x >= job.team_threads};
    int thread = threadIdx.x - team * job.team_threads;
    const int channel = blockIdx.x * TEAMS + team;

    // These are ready before the kernel begins. Offsets are in bytes, from the start of a slice.
    uint32_t places[QUADS]; // of each quad: its offset * TS_MAX_RANKS + its owner
    // The quads that the thread adds up. Each half of a warp takes every other one of the rank's segments.
    uint32_t first_owned, end_owned;

    __device__ explicit row_team(const sum_job &job) : job(job) {
        const int first = thread / WARP * SEGMENTS, half = thread % WARP / SEGMENT_LANES;
        const int lane = thread % SEGMENT_LANES;
        const auto offset_of = [&](int index) { return index * SEGMENT_BYTES + lane * wired::BYTES; };
        const auto owned_before = [&](int segment) { return ts_ceil_div(segment - routes.rank, routes.ranks); };
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            const int segment = first + 2 * i + half;
            places[i] = kept(offset_of(segment / routes.ranks) * TS_MAX_RANKS + segment % routes.ranks);
        }
        first_owned = kept(offset_of(owned_before(first) + half));
        end_owned = kept(
            offset_of(owned_before(ts_min(first + SEGMENTS, ts_ceil_div(width() - lane * QUAD, SEGMENT_COLUMNS)))));
        if (job.norm.weight != nullptr && threadIdx.x == 0) {
            prefetch(job.norm.weight, width() * sizeof(float));
        }
    }

    __device__ int width() const {
        return job.norm.width;
    }

    __device__ bool has_quad(int i) const {
        return first_column<QUADS>(thread) + i * QUAD_STEP < width();
    }

    template <typename Byte>
    __device__ Byte *place_in(Byte *const (&slices)[TS_MAX_RANKS], uint32_t slot, int i) const {
        return slices[places[i] % TS_MAX_RANKS] + (slot + places[i] / TS_MAX_RANKS);
    }

    __device__ uint32_t slot_of(uint32_t turn) const {
        return (channel * LINK_SLOTS + turn % LINK_SLOTS) * routes.slot_bytes;
    }

    // Sleeps for a small share of the wait so far, as polling may cross the bus. Returns whether to go on. A rank whose
    // own part is late is the cause, and in hop 1 its victims are late too.
    __device__ bool wait_longer(int hop, uint64_t &since, int late_rank) const {
        constexpr uint64_t LONGEST_NAP = 1000000, BEFORE_ASKING_THE_HOST = 10000000;
        const uint64_t now = nanoseconds();
        since = since == 0 ? now : since;
        __nanosleep(uint32_t(min((now - since) / 16, LONGEST_NAP)));
        if (now - since > BEFORE_ASKING_THE_HOST && *job.late_rank != 0) {
            return false;
        }
        if (now - since > job.patience + hop * (job.patience / 2)) {
            *job.late_rank = 1 + late_rank;
            return false;
        }
        return true;
    }

    // Calls load(i) for each of `got`, which starts as zeros, until all have arrived. Returns false if its patience, or
    // that of any other thread, runs out first.
    template <int COUNT, typename Load, typename Sender>
    __device__ bool receive(wired (&got)[COUNT], int hop, Load load, Sender sender_of) const {
        constexpr uint32_t EAGER_POLLS = 16;
        uint64_t since = 0;
#pragma unroll 1
        for (uint32_t polls = 1;; polls++) {
            uint32_t highest = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                load(i);
            }
#pragma unroll
            for (const wired &one : got) {
                highest = max(highest, one.highest_word());
            }
            if (highest != EMPTY_WORD) {
                return true;
            }
            if (polls > EAGER_POLLS) [[unlikely]] {
                int late = 0;
#pragma unroll
                for (int i = 0; i < COUNT; i++) {
                    late = got[i].highest_word() == EMPTY_WORD ? sender_of(i) : late;
                }
                if (!wait_longer(hop, since, late)) {
                    return false;
                }
            }
        }
    }

    // Adding +0 for a rank too many changes no sum that began from +0.
    __device__ bool add_parts(quad &sum, int first, uint32_t offset) const {
        wired parts[RANKS_AT_ONCE] = {};
        const auto load = [&](int i) {
            parts[i].load_if(first + i < routes.ranks, routes.parts_from[first + i] + offset);
        };
        const bool has_all = receive(parts, 0, load, [&](int i) { return first + i; });
#pragma unroll
        for (const wired &part : parts) {
            add_quad(sum, part.values());
        }
        return has_all;
    }

    __device__ bool reduce(uint32_t slot) const {
#pragma unroll 1
        for (uint32_t offset = slot + first_owned; offset < slot + end_owned; offset += 2 * SEGMENT_BYTES) {
            quad sum = {};
#pragma unroll
            for (int first = 0; first < TS_MAX_RANKS; first += RANKS_AT_ONCE) {
                if (first < routes.ranks && !add_parts(sum, first, offset)) {
                    return false;
                }
            }

            const wired whole = wired::of(sum);
#pragma unroll
            for (int copy = 0; copy < TS_MAX_RANKS && (copy % 8 > 0 || copy < routes.sum_copies); copy++) {
                whole.store_if(copy < routes.sum_copies, routes.sums_to[copy] + offset);
            }
        }
        return true;
    }

    __device__ void empty(uint32_t slot) const {
#pragma unroll 1
        for (int at = thread * sizeof(uint4); at < routes.slot_bytes; at += job.team_threads * sizeof(uint4)) {
            wire_quad<reach::f32>{{EMPTY_WORD, EMPTY_WORD, EMPTY_WORD, EMPTY_WORD}}.store_if(true,
                                                                                             routes.own + (slot + at));
        }
    }

    // Returns whether the whole team had its sums.
    __device__ bool gather_and_norm(int row, uint32_t slot, bool has_reduced) const {
        const ts_norm_params &norm = job.norm;
        const norm_cursors at = cursors_for<QUADS>(norm, row, thread, 0);
        quad values[QUADS];
        wired sums[QUADS] = {};
        load_quads<reach::f32>(values, {at.in.address, TS_F32, norm.addend != nullptr ? at.in.left : 0});
        quad weights[QUADS];
        load_quads<reach::f32>(weights, {at.weight.address, TS_F32, norm.weight != nullptr ? at.weight.left : 0});

        const auto load = [&](int i) { sums[i].load_if(has_quad(i), place_in(routes.sums_from, slot, i)); };
        const bool has_sums = has_reduced && receive(sums, 1, load, [&](int i) { return places[i] % TS_MAX_RANKS; });

#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            add_quad(values[i], sums[i].values());
        }
        store_quads<reach::f32>({at.in.address, TS_F32, at.in.left}, values);
        if (norm.copy.data != nullptr) {
            store_quads<reach::f32>(at.copy, values);
        }
        const float squares = sum_over_row(sum_of_squares(values), team, job.team_threads);

        if (norm.weight != nullptr) {
            normalize(values, ts_inverse_rms(squares, width(), norm.epsilon), weights);
            store_quads<reach::f32>(at.out, values);
        }
        return sync_and_agree(1 + team, job.team_threads, has_sums);
    }

    __device__ bool sum_row(int row, const quad (&values)[QUADS], int turn) const {
        const uint32_t slot = slot_of(turn);
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            wired::of(values[i]).store_if(has_quad(i), place_in(routes.parts_to, slot, i));
        }

        __syncwarp();
        empty(slot_of(turn + LINK_SLOTS - 2));

        const bool has_reduced = reduce(slot);
        __syncwarp();
        return gather_and_norm(row, slot, has_reduced);
    }

    // The channel is out of step for good, so every later sum fails too.
    __device__ void give_up() const {
        if (thread == 0) {
            routes.turns[channel] = GIVEN_UP;
            if (*job.late_rank == 0) {
                *job.late_rank = 1 + routes.rank;
            }
        }
    }

    // Otherwise every address that follows from these is kept from one row to the next, and the registers run out.
    __device__ void forget_addresses() {
        asm volatile("" : "+r"(thread), "+r"(first_owned));
#pragma unroll
        for (uint32_t &place : places) {
            asm volatile("" : "+r"(place));
        }
    }

    __device__ void run() {
        if (TEAMS > 1 && channel >= job.channels) {
            return;
        }
        int turn = routes.turns[channel];
        for (int row = channel;;) {
            forget_addresses();
            quad values[QUADS];
            load_quads<reach::f32>(values,
                                   cursor_at(f32_rows(job.values, width()), row, first_column<QUADS>(thread), width()));
            if (turn == GIVEN_UP || !sum_row(row, values, turn)) {
                give_up();
                return;
            }
            turn = (turn + 1) % LINK_SLOTS;
            row += job.channels;
            // The kernel's end is a fence too, but only for the GPU's own memory.
            const bool is_last = row >= job.norm.rows;
            if (turn % LINK_TURNS_A_FENCE == 0 && (!is_last || routes.is_in_host_memory)) {
                __threadfence_system();
            }
            if (is_last) {
                break;
            }
        }
        if (thread == 0) {
            routes.turns[channel] = turn;
        }
    }
};

// A lone team gets 72 registers a thread, which leaves a block of the next GEMM room beside it.
template <reach WIRE, int QUADS, int TEAMS>
__global__ void __launch_bounds__(TEAMS > 1 ? 1024 : 896)
    sum_kernel(const __grid_constant__ sum_job job, const pdl_state pdl) {
    pdl.start();
    if (job.ahead.has_block()) {
        pdl.wait();
        job.ahead.fetch_share();
        return;
    }
    row_team<WIRE, QUADS, TEAMS> mine(job);
    pdl.wait();

    mine.run();
}

// ---- Overlap ----

void order(gpu *device, cudaStream_t later, cudaStream_t earlier) {
    check(device, cudaEventRecord(device->overlap.mark, earlier), "overlapping a sum");
    check(device, cudaStreamWaitEvent(later, device->overlap.mark), "overlapping a sum");
}

void swap_streams(gpu *device) {
    serial_stream(device);
    std::swap(device->stream, device->overlap.other);
    device->overlap.is_swapped = !device->overlap.is_swapped;
}

// Both the sum and what follows it wait for all that was queued so far. The sum stays on the stream of the work before
// it, which starts it sooner, so it finds whole multiprocessors free.
void begin_overlap(gpu *device, int multiprocessors) {
    sum_overlap &overlap = device->overlap;
    if (overlap.other == nullptr) {
        check(device, cudaStreamCreateWithFlags(&overlap.other, cudaStreamNonBlocking), "overlapping a sum");
        check(device, cudaEventCreateWithFlags(&overlap.mark, cudaEventDisableTiming), "overlapping a sum");
    }
    if (overlap.multiprocessors > 0) {
        order(device, device->stream, overlap.other);
    }
    order(device, overlap.other, serial_stream(device));
    device->multiprocessors += overlap.multiprocessors - multiprocessors;
    overlap.multiprocessors = multiprocessors;
}

template <int TEAMS> void launch_sum(gpu *device, const sum_job &job, const ts_link &link) {
    // Kernels that were launched ahead, only to wait, could keep another rank's sum off the GPU.
    const launch_options options = {link.shares_gpu ? pdl_trigger::none : pdl_trigger::at_start};
    const int blocks = job.ahead.first_block + job.ahead.blocks;
    const auto with_wire = [&]<reach WIRE> {
        if (norm_quads(link.width) == FEW_QUADS) {
            launch<sum_kernel<WIRE, FEW_QUADS, TEAMS>>(device, blocks, TEAMS * job.team_threads, job, options);
        } else {
            launch<sum_kernel<WIRE, MANY_QUADS, TEAMS>>(device, blocks, TEAMS * job.team_threads, job, options);
        }
    };
    if (link.wire == TS_F32) {
        with_wire.template operator()<reach::f32>();
    } else {
        with_wire.template operator()<reach::bf16>();
    }
}

} // namespace

void end_overlap(gpu *device) {
    sum_overlap &overlap = device->overlap;
    if (overlap.multiprocessors > 0) {
        if (overlap.is_swapped) {
            swap_streams(device);
        }
        order(device, serial_stream(device), overlap.other);
        device->multiprocessors += std::exchange(overlap.multiprocessors, 0);
    }
}

void sum_over_link(ts_collective *collective, const ts_link *link, const ts_sum_params *sum,
                   const ts_norm_params *norm) {
    gpu *device = gpu_of(collective->device);
    const ts_norm_params none = {.in = f32_rows(sum->values, sum->width), .rows = sum->rows, .width = sum->width};
    sum_job job = {.routes = link->routes,
                   .values = sum->values,
                   .norm = norm != nullptr ? *norm : none,
                   .patience = uint64_t(collective->patience_seconds * 1e9),
                   .late_rank = device->late_rank};
    if (sum->width != link->width || sum->wire != link->wire || reach_of(job.norm) != reach::f32) {
        ts_device_fail(device, TS_INVALID,
                       "a sum over a link needs aligned rows of the width and type that it was made for");
        return;
    }
    job.team_threads = norm_threads(sum->width, norm_quads(sum->width));
    if (!sum->overlaps) {
        end_overlap(device);
        // Ranks that share a GPU must all fit on it, and a multiprocessor is sure to take only one block. A block that
        // waits for room holds up every later kernel, and so the ranks that the running blocks wait for.
        const int room = link->shares_gpu ? ts_max(device->multiprocessors / link->routes.ranks, 1) : LINK_CHANNELS;
        job.channels = ts_min(sum->rows, ts_min(room, LINK_CHANNELS));
        job.ahead = plan_prefetch(*device, sum->upcoming, job.channels, PREFETCHING_BLOCKS);
        launch_sum<1>(device, job, *link);
        return;
    }
    job.channels = ts_min(sum->rows, OVERLAPPING_TEAMS * OVERLAPPING_BLOCKS);
    job.ahead.first_block = ts_ceil_div(job.channels, OVERLAPPING_TEAMS);
    begin_overlap(device, job.ahead.first_block);
    launch_sum<OVERLAPPING_TEAMS>(device, job, *link);
    swap_streams(device);
}

} // namespace ts_cuda
