// Runs a grid, one block at a time, with a coroutine for each thread of the block.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

#include "launch.h"

u32 thread_index, block_index, block_size, grid_size, dynamic_shared_size, accesses_until_pause;
// Global memory accesses of each thread of the current block, and the last launch's maximum.
u64 thread_access_counts[1024], max_thread_accesses;

namespace {

const u32 MAX_THREADS = 1024, WARP_SIZE = 32;
// The odd remainder keeps the tops of the stacks out of each other's cache sets.
const u64 STACK_BYTES = 256 * 1024 + 1088;
// Even without interleaving a thread yields periodically, so that a spin-wait can end.
const u32 LONG_TIME_SLICE = 1 << 16;

enum State { READY, AT_BLOCK_BARRIER, AT_WARP_BARRIER, EXITED };

struct Thread {
    State state;
    bool has_coroutine, aligned;
    int line;
    u32 barrier_id;   // the barrier's number, or the mask of lanes
    u32 active_lanes; // the lanes of the mask that had not exited
    u128 payload, published;
    jmp_buf context;
};

Thread threads[MAX_THREADS];
jmp_buf scheduler, launcher;
VoteCounts block_votes;
const Program *program;
u8 *parameters, *stacks;
u32 time_slice;
std::time_t deadline;
char message[256];

// swapcontext makes a system call at every switch, so it only starts coroutines.
__attribute__((noinline)) void suspend(State state, int line) {
    Thread &thread = threads[thread_index];
    thread.state = state;
    thread.line = line;
    if (!_setjmp(thread.context)) _longjmp(scheduler, 1);
}

void run_blocks() {
    for (;;) {
        program->run(parameters);
        suspend(EXITED, 0);
    }
}

void start_coroutine() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks + thread_index * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&context, run_blocks, 0);
    threads[thread_index].has_coroutine = true;
    setcontext(&context);
}

__attribute__((noinline)) void resume(u32 index) {
    thread_index = index;
    accesses_until_pause = time_slice;
    if (_setjmp(scheduler)) return;
    if (threads[index].has_coroutine) _longjmp(threads[index].context, 1);
    start_coroutine();
}

[[noreturn]] void report_fault(const Thread &thread, const char *reason) {
    thread_index = &thread - threads;
    fault(reason, thread.line);
}

Thread *get_warp(u32 index) { return threads + index / WARP_SIZE * WARP_SIZE; }

// Lets a thread and the lanes that it names continue, if all of them have arrived.
bool release_lanes(u32 index) {
    Thread *warp = get_warp(index);
    const u32 mask = threads[index].barrier_id;
    const u32 lanes = std::min<u32>(WARP_SIZE, threads + block_size - warp);
    u32 active_lanes = 0;
    for (u32 lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == EXITED) continue;
        if (warp[lane].state != AT_WARP_BARRIER || warp[lane].barrier_id != mask) return false;
        active_lanes |= 1u << lane;
    }
    for (u32 lane = 0; lane < lanes; lane++) {
        if (!(active_lanes >> lane & 1)) continue;
        warp[lane].state = READY;
        warp[lane].active_lanes = active_lanes;
        warp[lane].published = warp[lane].payload;
    }
    return true;
}

// Called when no thread can run: they must all be at one barrier. Exited threads count as arrived.
bool release_block() {
    const Thread *previous = nullptr;
    block_votes = {0, 0};
    for (u32 index = 0; index < block_size; index++) {
        Thread &thread = threads[index];
        if (thread.state == EXITED) continue;
        if (thread.state != AT_BLOCK_BARRIER || (previous && previous->barrier_id != thread.barrier_id))
            report_fault(thread, "deadlock");
        if (previous >= get_warp(index) && thread.aligned && previous->line != thread.line)
            report_fault(thread, "deadlock: one warp waits at two barriers");
        ++(thread.payload ? block_votes.yes : block_votes.no);
        thread.state = READY;
        previous = &thread;
    }
    return previous != nullptr;
}

bool release_waiting_threads() {
    bool any_ready = false;
    for (u32 index = 0; index < block_size; index++) {
        const State state = threads[index].state;
        any_ready |= state == READY || (state == AT_WARP_BARRIER && release_lanes(index));
    }
    return any_ready || release_block();
}

void run_block(bool reverse) {
    reset_shared();
    for (u32 index = 0; index < block_size; index++) threads[index].state = READY;
    do {
        for (u32 step = 0; step < block_size; step++) {
            const u32 index = reverse ? block_size - 1 - step : step;
            if (threads[index].state == READY) resume(index);
        }
        if (std::time(nullptr) > deadline) report_fault(threads[thread_index], "time limit exceeded");
    } while (release_waiting_threads());
}

Thread &wait_at(State state, u32 barrier_id, u128 value, int line) {
    Thread &thread = threads[thread_index];
    if (state == AT_WARP_BARRIER && !(barrier_id >> thread_index % WARP_SIZE & 1))
        fault("lane is not in its own mask", line);
    thread.barrier_id = barrier_id;
    thread.payload = value;
    suspend(state, line);
    return thread;
}

} // namespace

void fault(const char *reason, int line) {
    std::snprintf(message, sizeof message, "%s in block %u, thread %u, at PTX line %d", reason,
                  block_index, thread_index, line);
    for (Thread &thread : threads) thread.has_coroutine = false;
    _longjmp(launcher, 1);
}

void exit_thread() {
    threads[thread_index].state = EXITED;
    threads[thread_index].has_coroutine = false;
    _longjmp(scheduler, 1);
}

void pause_thread(int line) { suspend(READY, line); }

VoteCounts sync_block(u32 barrier, bool vote, bool aligned, int line) {
    threads[thread_index].aligned = aligned;
    wait_at(AT_BLOCK_BARRIER, barrier, vote, line);
    return block_votes;
}

u32 matching_lanes(u32 mask, u64 value, int line) {
    const Thread &thread = wait_at(AT_WARP_BARRIER, mask, value, line);
    const Thread *warp = get_warp(thread_index);
    u32 matching = 0;
    for (u32 lane = 0; lane < WARP_SIZE; lane++) matching |= u32(warp[lane].published == value) << lane;
    return matching & thread.active_lanes;
}

VoteCounts ballot(u32 mask, bool vote, int line) {
    const u32 agreeing = matching_lanes(mask, vote, line);
    const u32 others = threads[thread_index].active_lanes & ~agreeing;
    return vote ? VoteCounts{agreeing, others} : VoteCounts{others, agreeing};
}

Shuffled shuffle(ShuffleMode mode, u32 value, u32 lane_operand, u32 limits, u32 mask, int line) {
    const Thread &thread = wait_at(AT_WARP_BARRIER, mask, value, line);
    const int lane = thread_index % WARP_SIZE, operand = lane_operand & 31;
    const int segment_mask = limits >> 8 & 31, first_lane = lane & segment_mask;
    const int bound = first_lane | (limits & 31 & ~segment_mask);
    const int sources[] = {lane - operand, lane + operand, lane ^ operand,
                           first_lane | (operand & ~segment_mask)};
    const int source = sources[mode];
    if (mode == UP ? source < bound : source > bound) return {value, false};
    const bool defined = thread.active_lanes >> source & 1;
    return {defined ? u32(get_warp(thread_index)[source].published) : POISON_u32, true};
}

// A lane holds one word of rows `lane / 4` and `lane / 4 + 8` of A and of column `lane / 4` of B.
// Each addition is truncated, which is at least as coarse as tensor cores are.
void multiply_f16(u32 upper, u32 lower, u32 column, f32 *sums, int line) {
    static const auto widened = [] {
        static f32 table[1 << 16];
        for (u32 bits = 0; bits < 1 << 16; bits++) table[bits] = widen_half(bits);
        return table;
    }();
    const Thread &thread = wait_at(AT_WARP_BARRIER, ~0u, (u128)column << 64 | (u64)lower << 32 | upper, line);
    if (thread.active_lanes != ~0u) fault("a matrix product needs the whole warp", line);
    const Thread *warp = get_warp(thread_index);
    const u32 lane = thread_index % WARP_SIZE;
    for (u32 index = 0; index < 4; index++) {
        const Thread *row = warp + lane / 4 * 4, *column_lanes = warp + (lane % 4 * 2 + index % 2) * 4;
        f64 total = sums[index];
        for (u32 word = 0; word < 4; word++) {
            const u32 x = row[word].published >> 32 * (index / 2), y = column_lanes[word].published >> 64;
            for (u32 shift : {0, 16}) {
                total += widened[u16(x >> shift)] * widened[u16(y >> shift)];
                total = BIT_CAST(f64, BIT_CAST(u64, total) >> 29 << 29);
            }
        }
        sums[index] = total;
    }
}

// Lanes 8 m to 8 m + 7 name the 16-byte rows of matrix m. A lane receives one word of each matrix.
void load_matrices(u64 row_address, u32 *words, int line) {
    const u128 row = *(u128 *)shared_at(row_address, sizeof row, line);
    const Thread &thread = wait_at(AT_WARP_BARRIER, ~0u, row, line);
    if (thread.active_lanes != ~0u) fault("a matrix load needs the whole warp", line);
    const u32 lane = thread_index % WARP_SIZE;
    for (u32 matrix = 0; matrix < 4; matrix++)
        words[matrix] = get_warp(thread_index)[8 * matrix + lane / 4].published >> 32 * (lane % 4);
}

// Returns null, or a fault message. The state above is global: callers hold a lock.
extern "C" const char *launch(const Program *kernel, u8 *packed_parameters, const Region *buffers,
                              u32 blocks, u32 threads_per_block, bool reverse, bool interleave,
                              u32 seconds, u32 dynamic_shared_bytes) {
    static void *const reserved = mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED) return "no memory for the threads' stacks";
    stacks = (u8 *)reserved;
    program = kernel;
    parameters = packed_parameters;
    grid_size = blocks;
    dynamic_shared_size = dynamic_shared_bytes;
    block_size = threads_per_block;
    time_slice = interleave ? 1 : LONG_TIME_SLICE;
    deadline = std::time(nullptr) + seconds;
    max_thread_accesses = 0;
    map_memory(*kernel, buffers);
    if (_setjmp(launcher)) return message;
    for (u32 step = 0; step < blocks; step++) {
        block_index = reverse ? blocks - 1 - step : step;
        std::fill_n(thread_access_counts, block_size, 0);
        run_block(reverse);
        max_thread_accesses = std::max(
            max_thread_accesses, *std::max_element(thread_access_counts, thread_access_counts + block_size));
    }
    return nullptr;
}
