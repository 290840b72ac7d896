// The address spaces, and the check of every access.
#include <algorithm>
#include <cstring>
#include <vector>

#include "launch.h"

namespace {

void check_alignment(u64 address, u32 size, int line) {
    if (address & (size - 1)) fault("misaligned access", line);
}

// The variables of the shared or the local space, in one or many copies.
struct Space {
    std::vector<Region> variables;
    std::vector<u64> words;
    u64 bytes_per_copy = 0;

    void lay_out(const u32 *sizes, u32 copies) {
        variables.clear();
        for (bytes_per_copy = 0; *sizes; sizes++) {
            const u32 size = *sizes == DYNAMIC_SIZE ? dynamic_shared_size : *sizes;
            variables.push_back({bytes_per_copy, size});
            bytes_per_copy += (size + 15) / 16 * 16;
        }
        words.resize(bytes_per_copy / 8 * copies);
    }

    void poison(u64 start, u64 size) {
        std::fill_n(words.data() + start / 8, (size + 7) / 8, POISON_u64);
    }

    u8 *at(u32 copy, u64 address, u32 size, const char *message, int line) {
        const u64 number = (u32(address) >> VARIABLE_SHIFT) - 1ul;
        const u64 offset = address & ((1ul << VARIABLE_SHIFT) - 1);
        if (number >= variables.size() || offset + size > variables[number].size)
            fault(message, line);
        check_alignment(offset, size, line);
        return (u8 *)words.data() + copy * bytes_per_copy + variables[number].start + offset;
    }
};

Space shared, local;
std::vector<Region> regions;

// The region that each PTX line touched last: a line nearly always accesses one array.
const u32 HINTS = 4096;
u8 hints[HINTS];

bool holds(const Region &region, u64 address, u32 size) {
    const u64 offset = address - region.start;
    return offset < region.size && offset + size <= region.size;
}

__attribute__((noinline)) u8 find_region(u64 address, u32 size, int line) {
    for (u32 number = 0; number < regions.size(); number++)
        if (holds(regions[number], address, size)) return number;
    fault("global access out of bounds", line);
}

// An asynchronous copy that has not been waited for. `age` counts the commits since its start.
struct Copy {
    u8 *target;
    const u8 *source;
    u32 size, age;
};
std::vector<std::vector<Copy>> pending_copies;

} // namespace

void map_memory(const Program &program, const Region *buffers) {
    regions.clear();
    for (const Region *list : {buffers, program.globals})
        for (; list->size; list++) regions.push_back(*list);
    shared.lay_out(program.shared_sizes, 1);
    local.lay_out(program.local_sizes, block_size);
}

void reset_shared() {
    shared.poison(0, shared.bytes_per_copy);
    pending_copies.resize(block_size);
    for (auto &copies : pending_copies) copies.clear();
}

void poison_local(u32 number) {
    const Region &variable = local.variables[number];
    local.poison(thread_index * local.bytes_per_copy + variable.start, variable.size);
}

u8 *global_at(u64 address, u32 size, int line) {
    u8 &hint = hints[line % HINTS];
    if (hint >= regions.size() || !holds(regions[hint], address, size))
        hint = find_region(address, size, line);
    check_alignment(address, size, line);
    thread_access_counts[thread_index]++;
    if (--accesses_until_pause == 0) pause_thread(line);
    return (u8 *)address;
}

u8 *shared_at(u64 address, u32 size, int line) {
    return shared.at(0, address, size, "shared access out of bounds", line);
}

u8 *local_at(u64 address, u32 size, int line) {
    return local.at(thread_index, address, size, "local access out of bounds", line);
}

u8 *generic_at(u64 address, u32 size, int line) {
    if ((address - SHARED_WINDOW) >> 32 == 0) return shared_at(address, size, line);
    if ((address - LOCAL_WINDOW) >> 32 == 0) return local_at(address, size, line);
    return global_at(address, size, line);
}

// The data is written only at the wait, and the target is poisoned until then. That exposes both a
// missing wait and a copy that starts while other threads still read the target.
void start_copy(u64 target, u64 source, u32 size, int line) {
    const Copy copy = {shared_at(target, size, line), global_at(source, size, line), size, 0};
    std::fill_n((u32 *)copy.target, size / 4, POISON_u32);
    pending_copies[thread_index].push_back(copy);
}

void commit_copies() {
    for (Copy &copy : pending_copies[thread_index]) copy.age++;
}

void wait_for_copies(u32 pending_group_count) {
    auto &copies = pending_copies[thread_index];
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->age > pending_group_count; ++copy)
        std::memcpy(copy->target, copy->source, copy->size);
    copies.erase(copies.begin(), copy);
}
