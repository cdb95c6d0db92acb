/* The arithmetic of sampling, without libm, which the program may not have loaded. */
#include "heap/sampling.h"

#include "capture/syscall.h"
#include "heap/rows.h"

_Atomic uint8_t usp_heap_filter[1 << FILTER_BITS];

void usp_heap_filter_change(uint64_t address, int change)
{
    _Atomic uint8_t *counter = filter_counter(address);
    for (uint8_t count = atomic_load(counter); count != UINT8_MAX;)
        if (atomic_compare_exchange_weak(counter, &count, count + change))
            return;
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t word = *state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

/* -ln(word / 2^64), by the series of 2 atanh. */
static double exponential_from(uint64_t word)
{
    int halvings = __builtin_clzll(word | 1);
    double fraction = (double)((word | 1) << halvings) / 0x1p64;
    double ratio = (1 - fraction) / (1 + fraction), power = ratio, sum = 0;
    for (int odd = 1; odd < 20; odd += 2, power *= ratio * ratio)
        sum += power / odd;
    return halvings * 0.6931471805599453 + 2 * sum;
}

static int64_t next_gap(struct thread *thread)
{
    double gap = exponential_from(next_random(&thread->random));
    return (int64_t)(gap * (double)usp_heap_settings.sample_bytes) + 1;
}

bool usp_heap_sample(void)
{
    struct thread *thread = &usp_heap_thread;
    bool is_first = !thread->random;
    /* A forked child must not draw what its parent and its siblings do. */
    if (is_first || thread->seeded_generation != thread->generation) {
        uint64_t seed = (uintptr_t)thread ^ (uint64_t)QUIET_SYSCALL(SYS_gettid, 0) << 40;
        thread->random = next_random(&seed) + usp_heap_now_ns();
        thread->seeded_generation = thread->generation;
    }
    /* A thread starts with no gap, and its first block is no likelier than any other. */
    if (is_first && (thread->bytes_to_sample += next_gap(thread)) > 0)
        return false;
    thread->bytes_to_sample = next_gap(thread);
    return true;
}

/* 1 - exp(-x), by its series for a small part of x, which is then doubled back. */
static double chance_of(double x)
{
    int halvings = 0;
    while (x > 0x1p-7) {
        x /= 2;
        halvings++;
    }
    double chance = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)));
    while (halvings--)
        chance *= 2 - chance;
    return chance;
}

struct heap_amount usp_heap_estimate(uint64_t size)
{
    double chance = chance_of((double)sampled_size(size) / (double)usp_heap_settings.sample_bytes);
    return (struct heap_amount){(int64_t)(HEAP_OBJECT_SCALE / chance + 0.5),
                                (int64_t)((double)size / chance + 0.5)};
}
