/* A direct-mapped cache of pages of JIT code, which outlasts their processes. */
#include "sampler/jit_pages.h"

#include "target/clock.h"
#include "target/procfs.h"

/* A JIT uses its memory again, so an older copy says too little of what ran. */
#define OLDEST_COPY_NS (250 * NS_PER_MS)

static bool fetch(pid_t pid, uint64_t address, uint8_t *out)
{
    return process_read(pid, address, out, JIT_PAGE_BYTES) ||
           process_read(procfs_live_thread(pid), address, out, JIT_PAGE_BYTES);
}

/* Room that a JIT has yet to use is filled with one byte. */
static bool is_filler(const uint8_t *bytes, size_t size)
{
    enum { LEAST_RUN = 4 };
    return size < LEAST_RUN || memcmp(bytes, bytes + 1, LEAST_RUN - 1) == 0;
}

/* The bytes from `address` to the end of its page, or NULL. */
static const uint8_t *find(struct jit_pages *kept, const struct layout *layout, uint64_t time_ns,
                           uint64_t address)
{
    const struct mapping *mapping = layout_find(layout, address);
    if (!mapping)
        return NULL;
    size_t within = address % JIT_PAGE_BYTES;
    size_t slot = (address / JIT_PAGE_BYTES + mapping->generation * 37) % JIT_PAGES;
    struct jit_page *page = &kept->pages[slot];
    uint8_t *bytes = kept->bytes[slot];
    bool is_kept = page->pid == layout->pid && page->address == address - within &&
                   page->generation == mapping->generation;
    if (is_kept && page->read_ns >= time_ns)
        return bytes + within;
    struct jit_page fresh = {layout->pid, address - within, mapping->generation, monotonic_ns()};
    if (fetch(fresh.pid, fresh.address, bytes)) {
        *page = fresh;
        return bytes + within;
    }
    bool serves = is_kept && time_ns - page->read_ns <= OLDEST_COPY_NS &&
                  !is_filler(bytes + within, JIT_PAGE_BYTES - within);
    return serves ? bytes + within : NULL;
}

bool jit_pages_read(struct jit_pages *kept, const struct layout *layout, uint64_t time_ns,
                    uint64_t address, void *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        const uint8_t *bytes = find(kept, layout, time_ns, address + done);
        if (!bytes)
            return false;
        part = MIN(size - done, JIT_PAGE_BYTES - (address + done) % JIT_PAGE_BYTES);
        memcpy((uint8_t *)out + done, bytes, part);
    }
    return true;
}
