/* The sums: each thread's rows in the shared table, and the process's peak. */
#pragma once

#include "capture/capture.h"
#include "heap/lock.h"
#include "heap/process.h"

/* Threads add to the shared total only this much at a time. The peak is then missed by at most
 * twice as much a thread: once at the true peak, and once at the moment that is taken for it. */
enum { MOST_UNSHARED_BYTES = 32 << 10 };

/* Readies a new ledger, and leaves a used one alone. False if there is no room. */
bool usp_heap_ledger_open(struct ledger *ledger);

/* The ledger's row for the stack from `caller` outwards. `flags` is 0 or HEAP_STACK_MAPPED. */
uint32_t usp_heap_row_at(struct ledger *ledger, const struct caller *caller, uint32_t flags);

uint32_t usp_heap_row_like(struct ledger *ledger, uint32_t row);

/* The ledger's row for the same stack as `row`, which may be any thread's. */
static inline uint32_t own_row_like(struct ledger *ledger, uint32_t row)
{
    return usp_heap_process->batch_owners[row / ROWS_PER_BATCH] == ledger
               ? row
               : usp_heap_row_like(ledger, row);
}

void usp_heap_share_bytes(struct ledger *ledger);
uint64_t usp_heap_now_ns(void);

enum change { CHANGE_ALLOCATED, CHANGE_FREED, CHANGE_TEMPORARY /* freed, at once */ };

static inline void row_change(struct heap_row *row, uint32_t peak_number, enum change change,
                              struct heap_amount amount)
{
    if (row->peak_number != peak_number) {
        row->at_peak = row->live;
        atomic_thread_fence(memory_order_release);
        row->peak_number = peak_number;
    }
    if (change == CHANGE_ALLOCATED) {
        row->allocated.objects += amount.objects;
        row->allocated.bytes += amount.bytes;
        row->live.objects += amount.objects;
        row->live.bytes += amount.bytes;
    } else {
        row->live.objects -= amount.objects;
        row->live.bytes -= amount.bytes;
        row->temporary += change == CHANGE_TEMPORARY ? amount.objects : 0;
    }
}

/* `row` is the ledger's own. When sampling, objects are in HEAP_OBJECT_SCALE. */
static inline __attribute__((always_inline)) void
ledger_change(struct ledger *ledger, uint32_t row, enum change change, struct heap_amount amount)
{
    struct heap_table *table = usp_heap_process->table;
    uint32_t peak_number = atomic_load_explicit(&table->peak_number, memory_order_relaxed);
    row_change(&table->rows[row], peak_number, change, amount);
    if (usp_heap_settings.sample_bytes)
        row_change(&table->rows[row + 1], peak_number, change,
                   (struct heap_amount){(amount.objects > 0) - (amount.objects < 0), 0});

    int64_t bytes = change == CHANGE_ALLOCATED ? amount.bytes : -amount.bytes;
    if (!is_single_threaded()) {
        ledger->unshared_bytes += bytes;
        if ((uint64_t)(ledger->unshared_bytes + MOST_UNSHARED_BYTES) > 2 * MOST_UNSHARED_BYTES)
            usp_heap_share_bytes(ledger);
        return;
    }
    int64_t live = atomic_load_explicit(&table->live_bytes, memory_order_relaxed) + bytes;
    int64_t peak = atomic_load_explicit(&table->peak_bytes, memory_order_relaxed);
    atomic_store_explicit(&table->live_bytes, live, memory_order_relaxed);
    if (change == CHANGE_ALLOCATED && live > peak) {
        atomic_store_explicit(&table->peak_bytes, live, memory_order_relaxed);
        atomic_store_explicit(&table->peak_number, peak_number + 1, memory_order_relaxed);
        if ((live ^ peak) >= MOST_UNSHARED_BYTES || !peak)
            atomic_store(&table->peak_ns, usp_heap_now_ns());
    }
}
