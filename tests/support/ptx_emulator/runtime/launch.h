// What the runtime's own files share.
#pragma once

#include "runtime.h"

// threads.cpp
extern u32 accesses_until_pause;
extern u64 thread_access_counts[];
void pause_thread(int line);

// memory.cpp
void map_memory(const Program &program, const Region *buffers);
void reset_shared();
