/* Finds and makes rows. */
#include "heap/rows.h"

#include <time.h>

#include "heap/merge.h"
#include "heap/publish.h"
#include "runtimes/self.h"

/* Threads that start once the rows have run out still need one each. */
enum { RESERVED_ROWS = 1 << 16 };

static uint32_t new_row(struct ledger *ledger, uint32_t stack, uint32_t limit)
{
    struct process *process = usp_heap_process;
    struct heap_table *table = process->table;
    if (ledger->next_row % ROWS_PER_BATCH == 0) {
        uint32_t first = atomic_load(&table->row_count);
        do {
            if (first + ROWS_PER_BATCH > limit)
                return 0;
        } while (!atomic_compare_exchange_weak(&table->row_count, &first, first + ROWS_PER_BATCH));
        process->batch_owners[first / ROWS_PER_BATCH] = ledger;
        ledger->next_row = first;
    }
    uint32_t row = ledger->next_row;
    if (!(stack & HEAP_STACK_MAPPED))
        ledger->native_rows[stack & HEAP_STACK_NODE] = row;
    else if (!usp_heap_index_add(&process->blocks.pool, &ledger->other_rows, stack, row))
        return 0;
    ledger->next_row += usp_heap_settings.sample_bytes ? 2 : 1;
    atomic_store_explicit(&table->rows[row].stack, stack, memory_order_release);
    return row;
}

bool usp_heap_ledger_open(struct ledger *ledger)
{
    if (!ledger->native_rows)
        ledger->native_rows = usp_heap_map(STACK_TABLE_NODES * sizeof *ledger->native_rows);
    if (ledger->native_rows && !ledger->spare_row)
        ledger->spare_row = new_row(ledger, HEAP_STACK_USED, HEAP_MAX_ROWS);
    return ledger->spare_row;
}

static __attribute__((noinline)) uint32_t first_row_for(struct ledger *ledger, uint32_t stack)
{
    usp_heap_publish_stack(stack & HEAP_STACK_NODE);
    uint32_t row = new_row(ledger, stack, HEAP_MAX_ROWS - RESERVED_ROWS);
    return row ? row : ledger->spare_row;
}

static inline uint32_t row_for(struct ledger *ledger, uint32_t stack)
{
    uint32_t row = stack & HEAP_STACK_MAPPED ? index_get(&ledger->other_rows, stack)
                                             : ledger->native_rows[stack & HEAP_STACK_NODE];
    return row ? row : first_row_for(ledger, stack);
}

uint32_t usp_heap_row_like(struct ledger *ledger, uint32_t row)
{
    return row_for(ledger, usp_heap_process->table->rows[row].stack);
}

/* Merging is slow, so each pair of a native stack and interpreted frames is merged once. */
static __attribute__((noinline)) uint32_t
merged_row(struct ledger *ledger, const struct caller *caller, uint32_t stack, uint64_t key)
{
    uint32_t row = index_get(&ledger->other_rows, key);
    if (row)
        return row;
    row = row_for(ledger, (stack & ~HEAP_STACK_NODE) |
                              usp_heap_merged_stack(ledger, caller, stack & HEAP_STACK_NODE));
    if (ledger->other_rows.count < HEAP_MAX_ROWS)
        usp_heap_index_add(&usp_heap_process->blocks.pool, &ledger->other_rows, key, row);
    return row;
}

static __attribute__((noinline)) uint32_t
row_with_runtime(struct ledger *ledger, const struct caller *caller, uint32_t stack)
{
    if (!ledger->latest_merged)
        ledger->latest_merged = usp_heap_map(STACK_TABLE_NODES * sizeof *ledger->latest_merged);
    if (!ledger->latest_merged || !(stack & HEAP_STACK_NODE))
        return row_for(ledger, stack);
    struct index_entry *latest = &ledger->latest_merged[stack & HEAP_STACK_NODE];
    __builtin_prefetch(latest);
    uint64_t hash = usp_self_walk_own(NULL);
    if (!hash)
        return row_for(ledger, stack);
    uint64_t key = runtime_mix(hash, stack) | 1ULL << 63; /* unlike any stack */
    if (latest->key != key)
        *latest = (struct index_entry){key, merged_row(ledger, caller, stack, key)};
    return latest->value;
}

uint32_t usp_heap_row_at(struct ledger *ledger, const struct caller *caller, uint32_t flags)
{
    uint32_t stack = usp_stack_id_from(caller) | flags | HEAP_STACK_USED;
    if (usp_heap_settings.has_runtime)
        return row_with_runtime(ledger, caller, stack);
    return row_for(ledger, stack);
}

uint64_t usp_heap_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

void usp_heap_share_bytes(struct ledger *ledger)
{
    struct heap_table *table = usp_heap_process->table;
    int64_t live = atomic_fetch_add(&table->live_bytes, ledger->unshared_bytes);
    live += ledger->unshared_bytes;
    ledger->unshared_bytes = 0;
    for (int64_t peak = atomic_load(&table->peak_bytes); live > peak;) {
        if (atomic_compare_exchange_weak(&table->peak_bytes, &peak, live)) {
            atomic_fetch_add(&table->peak_number, 1);
            atomic_store(&table->peak_ns, usp_heap_now_ns());
            return;
        }
    }
}
