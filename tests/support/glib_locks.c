/* Linked into the command for ThreadSanitizer, which can't see the futexes that GLib locks with. */
#include <dlfcn.h>
#include <stdint.h>

/* Weak, for CMake's probes of the compiler. */
extern void acquire(void *object) __asm__("__tsan_acquire") __attribute__((weak));
extern void release(void *object) __asm__("__tsan_release") __attribute__((weak));

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

void g_mutex_lock(void *mutex)
{
    NEXT(g_mutex_lock)(mutex);
    acquire(mutex);
}

void g_mutex_unlock(void *mutex)
{
    release(mutex);
    NEXT(g_mutex_unlock)(mutex);
}

void g_cond_wait(void *condition, void *mutex)
{
    release(mutex);
    NEXT(g_cond_wait)(condition, mutex);
    acquire(mutex);
}

int g_cond_wait_until(void *condition, void *mutex, int64_t end_us)
{
    release(mutex);
    int was_signalled = NEXT(g_cond_wait_until)(condition, mutex, end_us);
    acquire(mutex);
    return was_signalled;
}

void g_async_queue_push(void *queue, void *item)
{
    release(queue);
    NEXT(g_async_queue_push)(queue, item);
}

void *g_async_queue_pop(void *queue)
{
    void *item = NEXT(g_async_queue_pop)(queue);
    acquire(queue);
    return item;
}

/* The queue frees its own list node before the pop above returns. */
const char *suppressions(void) __asm__("__tsan_default_suppressions");
const char *suppressions(void)
{
    return "race:^g_queue_pop_tail$\n";
}
