/* Times the functions that a program calls seldom, and prints milliseconds for each.
 *
 * Usage: rare_calls TRACE STACKS
 * Prints the times to install the crash handler, to dump that many ids of 32 frames, to save a
 * flight recorder that holds ten events for each, and to start and join 1,000 threads.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unspool.h>

#include "../capture/chain.h"
#include "../capture/methods.h"

enum { DEPTH = 32, VARIED = 4, EVENTS_PER_STACK = 10, THREADS = 1000 };

#define PRINT_TIME(statement)                            \
    do {                                                 \
        uint64_t start = now_ns();                       \
        if (statement)                                   \
            exit(EXIT_FAILURE);                          \
        printf("%f ", (double)(now_ns() - start) / 1e6); \
    } while (0)

static void make_events(const struct link *link)
{
    (void)link;
    for (int i = 0; i < EVENTS_PER_STACK; i++)
        unspool_trace_event("handle request");
}

/* They differ in their innermost frames, as a real program's do. */
static void visit_stacks(long count)
{
    struct link chain[DEPTH];
    chain[DEPTH - 1].function = make_events;
    for (long number = 0; number < count; number++) {
        long digits = number;
        for (int at = DEPTH - 2; at >= 0; at--, digits /= CHAIN_FUNCTIONS)
            chain[at] = chain_functions[at < DEPTH - 1 - VARIED ? at : digits % CHAIN_FUNCTIONS];
        chain->function(chain);
    }
}

static void *do_nothing(void *argument)
{
    return argument;
}

static int run_threads(void)
{
    int error = 0;
    for (int i = 0; i < THREADS && !error; i++) {
        pthread_t thread;
        error = pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL);
    }
    return error;
}

int main(int argc, char **argv)
{
    struct unspool_trace_options recorder = {.size = sizeof recorder, .keep_mib = 64};
    int null = open("/dev/null", O_WRONLY);
    PRINT_TIME(unspool_crash_install());
    if (argc != 3 || unspool_trace_start_with(argv[1], &recorder) != 0)
        return 2;
    visit_stacks(strtol(argv[2], NULL, 10));
    PRINT_TIME(unspool_stack_dump(null));
    PRINT_TIME(unspool_trace_save(NULL));
    PRINT_TIME(run_threads());
    puts("");
    return 0;
}
