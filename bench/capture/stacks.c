/* Times captures of made-up stacks, and prints nanoseconds a capture for each method.
 *
 * Usage: stacks [-n] [-1] [-t] [-l LIBRARY]... DEPTH METHOD...
 *   -n  every stack is new: it shares only its outermost frames with the one before
 *   -1  time the process's first capture
 *   -t  a second thread does the same meanwhile
 *   -l  share the frames out among the program and these dlopened libraries
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <unspool.h>

#include "chain.h"
#include "methods.h"

enum { MAX_DEPTH = 1024, MAX_METHODS = 8, MAX_MODULES = 8, NEW_STACKS = 2000, ROUNDS = 21 };
enum { ROUND_NS = 1000000 };

static struct {
    bool new_stacks, first_only, two_threads;
    int depth, method_count, module_count;
    capture_fn *methods[MAX_METHODS];
    const struct link *modules[MAX_MODULES];
} setup = {.module_count = 1, .modules = {chain_functions}};

/* What the innermost function is to do, and what it found. */
static __thread struct {
    capture_fn *method;
    int repeats, depth;
    uint64_t ns;
} leaf;

static void capture_repeatedly(const struct link *link)
{
    (void)link;
    void *frames[MAX_DEPTH + 8];
    capture_fn *method = leaf.method;
    int depth = 0;
    uint64_t start = now_ns();
    for (int left = leaf.repeats; left > 0; left--) {
        depth = method(frames, MAX_DEPTH + 8);
        fence();
    }
    leaf.ns += now_ns() - start;
    leaf.depth = depth;
}

static __attribute__((noinline)) void run_chains(const struct link *chains, int length, int count)
{
    last_frame_pointer = *(void **)__builtin_frame_address(0);
    for (int i = 0; i < count; i++, chains += length)
        chains->function(chains);
    __asm__ volatile("");
}

static struct link *make_chains(int length, int count)
{
    struct link *chains = calloc((size_t)length * count, sizeof *chains);
    unsigned seed = 1;
    for (int i = 0; i < count; i++) {
        struct link *chain = chains + (size_t)i * length;
        for (int at = 0; at < length - 1; at++) {
            int function = (at ? rand_r(&seed) : i) % CHAIN_FUNCTIONS;
            chain[at] = setup.modules[at * setup.module_count / length][function];
        }
        chain[length - 1].function = capture_repeatedly;
    }
    return chains;
}

static inline __attribute__((always_inline)) double
time_round(capture_fn *method, const struct link *chains, int length, int count, int repeats)
{
    leaf.method = method;
    leaf.repeats = repeats;
    leaf.ns = 0;
    run_chains(chains, length, count);
    return (double)leaf.ns / count / repeats;
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The methods take turns, so that they meet the same noise. Gives each one's median round. */
static void *measure(void *medians)
{
    /* Finds how many frames lie outside the chain, so that the whole stack has the right depth. */
    struct link only_leaf = {capture_repeatedly};
    time_round(unspool_backtrace, &only_leaf, 1, 1, 1);
    int length = setup.depth - leaf.depth + 1, count = setup.new_stacks ? NEW_STACKS : 1;
    struct link *chains = make_chains(length, count);

    double rounds[MAX_METHODS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        /* A new stack is captured once, so reading the clock is a large part of what is timed. */
        double clock_ns =
            count > 1 ? time_round(method_named("nothing"), chains, length, count, 1) : 0;
        for (int m = 0; m < setup.method_count; m++) {
            double warm_ns = time_round(setup.methods[m], chains, length, 1, 20);
            int repeats = count > 1 ? 1 : (int)(ROUND_NS / warm_ns) + 1;
            rounds[m][round] =
                time_round(setup.methods[m], chains, length, count, repeats) - clock_ns;
        }
    }
    for (int m = 0; m < setup.method_count; m++) {
        qsort(rounds[m], ROUNDS, sizeof **rounds, by_value);
        ((double *)medians)[m] = rounds[m][ROUNDS / 2];
    }
    free(chains);
    return NULL;
}

static void add_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library || setup.module_count == MAX_MODULES)
        exit(2);
    setup.modules[setup.module_count++] = dlsym(library, "chain_functions");
}

int main(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "n1tl:")) != -1;) {
        setup.new_stacks |= option == 'n';
        setup.first_only |= option == '1';
        setup.two_threads |= option == 't';
        if (option == 'l')
            add_library(optarg);
    }
    setup.depth = optind < argc ? (int)strtol(argv[optind++], NULL, 10) : 0;
    while (optind < argc && setup.method_count < MAX_METHODS)
        setup.methods[setup.method_count++] = method_named(argv[optind++]);
    if (setup.depth < 8 || setup.depth > MAX_DEPTH || !setup.method_count)
        return 2;

    double ns[MAX_METHODS] = {0}, others_ns[MAX_METHODS];
    pthread_t other = 0;
    if (setup.two_threads)
        pthread_create(&other, NULL, measure, others_ns);
    if (setup.first_only) {
        now_ns();
        ns[0] = time_round(setup.methods[0], make_chains(setup.depth, 1), setup.depth, 1, 1);
    } else {
        measure(ns);
    }
    if (setup.two_threads)
        pthread_join(other, NULL);
    for (int m = 0; m < setup.method_count; m++)
        printf("%.1f%c", ns[m], m + 1 < setup.method_count ? ' ' : '\n');
    return 0;
}
