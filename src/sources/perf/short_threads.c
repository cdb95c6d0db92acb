/* Chooses between the two clocks, and shares out the CPU time that neither sampled. */
#include "sources/perf/short_threads.h"

#include <stdio.h>

/* An exit hides about half a period. So the pressure rises while more than a tenth is hidden. */
enum { PRESSURE_OF_EXIT = 5, PRESSURE_FOR_FINE_CLOCK = 40, MOST_PRESSURE = 80 };

/* Fewer hide too little to tell from the clocks' rounding. */
enum { LEAST_ENDED = 8 };

/* The recorder knows an ended thread for a second. */
#define SETTLE_EVERY_NS (250 * NS_PER_MS)

struct ended_thread {
    pid_t tid;
    uint64_t time_ns;
    uint64_t most_ns; /* that it can have hidden */
};

static struct machine_times read_machine_times(void)
{
    unsigned long user = 0, nice = 0, system = 0, irq = 0, soft_irq = 0, steal = 0;
    FILE *stat = fopen("/proc/stat", "re");
    if (stat && fscanf(stat, "cpu %lu %lu %lu %*u %*u %lu %lu %lu", &user, &nice, &system, &irq,
                       &soft_irq, &steal) != 6)
        steal = 0;
    if (stat)
        fclose(stat);
    return (struct machine_times){user + nice + system + irq + soft_irq + steal, steal};
}

/* A clock runs on while its virtual CPU does not, and then ticks only once. */
void short_threads_read_clocks(struct short_threads *threads)
{
    struct machine_times now = read_machine_times(), then = threads->machine;
    uint64_t count_ns = MAX(perf_events_cpu_ns(threads->events), threads->counted_ns);
    double stolen =
        now.busy > then.busy && now.stolen > then.stolen
            ? MIN(1, (double)(now.stolen - then.stolen) / (double)(now.busy - then.busy))
            : 0;
    threads->used_ns += (uint64_t)((1 - stolen) * (double)(count_ns - threads->counted_ns));
    threads->counted_ns = count_ns;
    threads->machine = now;
}

void short_threads_init(struct short_threads *threads, struct perf_events *events,
                        const struct sampler_setup *setup)
{
    *threads = (struct short_threads){
        .events = events,
        .setup = setup,
        .births = g_hash_table_new(NULL, NULL),
        .ended = g_array_new(false, false, sizeof(struct ended_thread)),
        .machine = read_machine_times(),
    };
}

void short_threads_clear(struct short_threads *threads)
{
    g_hash_table_unref(threads->births);
    g_array_unref(threads->ended);
}

void short_threads_fork(struct short_threads *threads, pid_t tid, uint64_t time_ns)
{
    if (sampler_has_thread_clocks(threads->setup))
        g_hash_table_insert(threads->births, GINT_TO_POINTER(tid), GSIZE_TO_POINTER(time_ns));
}

void short_threads_exit(struct short_threads *threads, pid_t tid, uint64_t time_ns)
{
    void *birth;
    if (!g_hash_table_steal_extended(threads->births, GINT_TO_POINTER(tid), NULL, &birth))
        return;
    uint64_t tick_ns = threads->is_fine ? threads->events->fine_ns : threads->events->tick_ns;
    /* It has a clock on each CPU, and an exec often moves it. If the kernel's time is left out,
     * the clocks still count it, so their count says little, and the mean has to serve. */
    uint64_t most_ns = threads->events->with_kernel ? 2 * tick_ns : tick_ns / 2;
    struct ended_thread ended = {tid, time_ns, MIN(most_ns, time_ns - GPOINTER_TO_SIZE(birth))};
    g_array_append_val(threads->ended, ended);
    threads->pressure = MIN(threads->pressure + PRESSURE_OF_EXIT, MOST_PRESSURE);
}

void short_threads_count(struct short_threads *threads, uint64_t samples)
{
    threads->accounted_ns += samples * threads->setup->period_ns;
    threads->pressure -= (int)MIN(samples, (uint64_t)threads->pressure);
}

bool short_threads_prepare(struct short_threads *threads)
{
    bool is_due = threads->ended->len >= LEAST_ENDED &&
                  monotonic_ns() - threads->settled_ns >= SETTLE_EVERY_NS;
    if (is_due)
        short_threads_read_clocks(threads);
    return is_due;
}

void short_threads_settle(struct short_threads *threads)
{
    if (threads->ended->len < LEAST_ENDED)
        return;
    const struct ended_thread *ended = (const void *)threads->ended->data;
    uint64_t count_ns = threads->used_ns, most_ns = 1;
    uint64_t missing_ns = count_ns - MIN(count_ns, threads->accounted_ns);
    for (size_t i = 0; i < threads->ended->len; i++)
        most_ns += ended[i].most_ns;
    double share = MIN(1, (double)missing_ns / (double)most_ns), owed_ns = 0;
    uint64_t period_ns = threads->setup->period_ns;
    for (size_t i = 0; i < threads->ended->len; i++) {
        owed_ns += share * (double)ended[i].most_ns;
        while (owed_ns >= (double)period_ns) {
            recorder_unsampled(threads->setup->recorder, ended[i].tid, ended[i].time_ns, period_ns);
            owed_ns -= (double)period_ns;
        }
    }
    threads->accounted_ns += missing_ns - MIN(missing_ns, (uint64_t)owed_ns);
    threads->settled_ns = monotonic_ns();
    g_array_set_size(threads->ended, 0);
}

void short_threads_review(struct short_threads *threads)
{
    bool was_fine = threads->is_fine;
    threads->is_fine =
        threads->events->fine_ns && threads->pressure >= (was_fine ? 1 : PRESSURE_FOR_FINE_CLOCK);
    if (threads->is_fine != was_fine || threads->owes_switch)
        perf_events_use_clock(threads->events, threads->is_fine);
    threads->owes_switch = threads->is_fine != was_fine;
}
