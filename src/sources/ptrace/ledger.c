/* Pools time by thread name, and reports it in whole periods. */
#include "sources/ptrace/ledger.h"

#include "target/threads/tracee.h"

/* The recorder forgets a thread a second after its end. */
#define ENDED_NS (500 * NS_PER_MS)

struct pool {
    int64_t carried_ns, unseen_ns;
};

struct ended_thread {
    pid_t tid;
    struct pool *pool;
    uint64_t end_ns;
};

void ptrace_ledger_init(struct ptrace_ledger *ledger, const struct sampler_setup *setup)
{
    *ledger = (struct ptrace_ledger){
        .setup = setup,
        .pools = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .ended = g_array_new(false, false, sizeof(struct ended_thread))};
}

void ptrace_ledger_clear(struct ptrace_ledger *ledger)
{
    g_hash_table_unref(ledger->pools);
    g_array_unref(ledger->ended);
}

static struct pool *pool_of(struct ptrace_ledger *ledger, const char *name)
{
    if (!g_hash_table_contains(ledger->pools, name))
        g_hash_table_insert(ledger->pools, g_strdup(name), g_new0(struct pool, 1));
    return g_hash_table_lookup(ledger->pools, name);
}

int64_t ptrace_ledger_open(struct ptrace_ledger *ledger, const char *name)
{
    struct pool *pool = pool_of(ledger, name);
    int64_t balance_ns = pool->carried_ns;
    pool->carried_ns = 0;
    return balance_ns;
}

void ptrace_ledger_write_off(const struct ptrace_ledger *ledger, pid_t tid)
{
    const struct sampler_setup *setup = ledger->setup;
    if (setup->options->measure == MEASURE_OFF_CPU ||
        !recorder_unsampled(setup->recorder, tid, monotonic_ns(), setup->period_ns))
        recorder_lose(setup->recorder, 1);
}

void ptrace_ledger_close(struct ptrace_ledger *ledger, pid_t tid, const char *name,
                         int64_t balance_ns)
{
    struct ended_thread ended = {tid, pool_of(ledger, name), monotonic_ns()};
    int64_t period_ns = (int64_t)ledger->setup->period_ns;
    for (ended.pool->carried_ns += balance_ns; ended.pool->carried_ns >= period_ns;
         ended.pool->carried_ns -= period_ns)
        ptrace_ledger_write_off(ledger, tid);
    if (ledger->setup->options->measure == MEASURE_CPU)
        g_array_append_val(ledger->ended, ended);
}

static void add_reaper(struct ptrace_ledger *ledger, pid_t pid)
{
    struct thread_status status;
    if (!tracee_status(pid, &status))
        return;
    recorder_rename(ledger->setup->recorder, pid, pid, status.name);
    struct ended_thread reaper = {pid, pool_of(ledger, status.name), monotonic_ns()};
    g_array_append_val(ledger->ended, reaper);
}

bool ptrace_ledger_audit(struct ptrace_ledger *ledger, int64_t total_ns, pid_t reaper)
{
    GArray *ended = ledger->ended;
    unsigned stale = 0;
    while (stale < ended->len &&
           g_array_index(ended, struct ended_thread, stale).end_ns + ENDED_NS < monotonic_ns())
        stale++;
    g_array_remove_range(ended, 0, stale);
    if (total_ns <= ledger->counted_ns)
        return false;
    if (!ended->len)
        add_reaper(ledger, reaper);

    bool has_reported = false;
    int64_t unseen_ns = total_ns - ledger->counted_ns,
            period_ns = (int64_t)ledger->setup->period_ns;
    for (size_t i = 0; i < ended->len; i++) {
        const struct ended_thread *thread = &g_array_index(ended, struct ended_thread, i);
        struct pool *pool = thread->pool;
        ledger->counted_ns += unseen_ns / ended->len;
        for (pool->unseen_ns += unseen_ns / ended->len; pool->unseen_ns >= period_ns / 2;
             pool->unseen_ns -= period_ns) {
            ptrace_ledger_write_off(ledger, thread->tid);
            has_reported = true;
        }
    }
    g_array_set_size(ended, 0);
    return has_reported;
}
