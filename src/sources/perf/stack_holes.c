/* Finds a stack's mapping and its absent pages in /proc, and reads a byte of each. */
#include "sources/perf/stack_holes.h"

#include <fcntl.h>
#include <unistd.h>

#include "target/clock.h"
#include "target/procfs.h"

/* Most of it is where the stack has yet to grow, since each new hole would cost samples again. */
enum { REACH_BELOW = 256 << 10, REACH_ABOVE = 128 << 10 };

#define PAGE_IS_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

/* Narrows the range to the private, anonymous mapping at `address`. False if there is none. */
static bool clip_to_stack(pid_t tid, uint64_t address, uint64_t *start, uint64_t *end)
{
    g_autofree char *maps = procfs_read(tid, "maps");
    struct mapped_file file;
    bool executable;
    for (char *rest = maps; rest && procfs_next_mapping(&rest, &file, &executable);) {
        if (address < file.start || address >= file.end)
            continue;
        *start = MAX(*start, file.start);
        *end = MIN(*end, file.end);
        return !file.inode && !file.shared;
    }
    return false;
}

static bool touch_absent_pages(pid_t tid, uint64_t start, uint64_t end)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/pagemap", tid);
    int pagemap = open(path, O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return false;
    uint64_t page = getpagesize(), entries[(REACH_BELOW + REACH_ABOVE) / 4096];
    ssize_t size = pread(pagemap, entries, (end - start) / page * sizeof *entries,
                         (off_t)(start / page * sizeof *entries));
    close(pagemap);
    bool touched = false;
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *entries; i++)
        if (!(entries[i] & PAGE_IS_PRESENT_OR_SWAPPED))
            touched |= process_read(tid, start + i * page, &(char){0}, 1);
    return touched;
}

void stack_holes_fill(struct stack_holes *holes, pid_t tid, uint64_t time_ns, uint64_t copy_end)
{
    uint64_t *next_try_ns = &holes->next_try_ns[(size_t)tid % G_N_ELEMENTS(holes->next_try_ns)];
    if (time_ns < *next_try_ns)
        return;
    uint64_t hole = copy_end & -(uint64_t)getpagesize();
    uint64_t start = hole - MIN(hole, REACH_BELOW), end = hole + REACH_ABOVE;
    bool helped = clip_to_stack(tid, hole, &start, &end) && touch_absent_pages(tid, start, end);
    /* Samples taken until now still have the hole. One that we can't fill is likely to stay. */
    *next_try_ns = monotonic_ns() + (helped ? 0 : 100 * NS_PER_MS);
}
