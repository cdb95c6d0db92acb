/* Random call trees with alloca, signals, longjmp and fibers. At every node, a capture must match
 * the return addresses recorded on the way down, with each fast layer on and off.
 * UNSPOOL_SEED in the environment picks other trees.
 */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <unspool.h>

#include "fixtures/hard/hard.h"
#include "support/test.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

enum { MAX_FRAMES = 1024, STACK_SIZE = 1 << 20, NODES = SANITIZED ? 2000 : 15000, THREADS = 3 };

/* The kinds of node come in this order, and a test uses the first few. */
enum { PLAIN_KINDS = 4, ALLOCA_KINDS = 6, JUMP_KINDS = 7, SIGNAL_KINDS = 8, FIBER_KINDS = 9 };

struct tree {
    unsigned seed, kinds;
    int nodes_left, depth, failures;
    sigjmp_buf *landing;
    void *frames[2][MAX_FRAMES];
};

_Thread_local const struct truth *innermost;
static _Thread_local struct tree tree;

static unsigned roll(unsigned sides)
{
    return (unsigned)rand_r(&tree.seed) / 16 % sides;
}

static bool matches_truth(void *const *frames, int count)
{
    int next = 1;
    bool may_skip = false;
    for (const struct truth *truth = innermost; truth; truth = truth->caller) {
        while (may_skip && next < count && frames[next] != truth->return_address)
            next++;
        if (next >= count || frames[next++] != truth->return_address)
            return false;
        may_skip = truth->foreign;
    }
    return true;
}

static bool same_callers(int count, int other_count)
{
    return count == other_count &&
           memcmp(tree.frames[0] + 1, tree.frames[1] + 1, (count - 1) * sizeof(void *)) == 0;
}

/* The capture under test comes once, so that it meets what the last node left behind. */
FRAME static void check(void)
{
    ENTER();
    int size = roll(8) ? MAX_FRAMES : 2 + (int)roll(20), count;
    uint32_t id = roll(4) ? 0 : unspool_stack_id();
    if (id)
        count = unspool_stack_frames(id, tree.frames[0], size);
    else
        count = unspool_backtrace(tree.frames[0], size);
    tree.failures += count < size && !matches_truth(tree.frames[0], count);

    struct unspool_options options = {.size = sizeof options,
                                      .layers_off = roll(8) ? UNSPOOL_LAYER_REMEMBERED_STACK
                                                            : UNSPOOL_LAYER_RULE_CACHE};
    enum unspool_end end;
    tree.failures += !same_callers(count, unspool_capture(&options, tree.frames[1], size, &end));
    tree.failures += end != UNSPOOL_END_WHOLE && count < size;
}

static void grow(void);

#define FIXED_NODE(name, size)   \
    FRAME static void name(void) \
    {                            \
        ENTER();                 \
        char array[size];        \
        KEEP(array);             \
        grow();                  \
    }

/* Frames of equal sizes, and of sizes that add up, put different stacks in the same slots. */
FIXED_NODE(small_node, 16)
FIXED_NODE(small_twin_node, 16)
FIXED_NODE(large_node, 144)
FIXED_NODE(page_node, 5000)

FRAME static void alloca_node(void)
{
    ENTER();
    KEEP(alloca(1 + 128 * roll(4)));
    grow();
}

FRAME static void realigned_node(void)
{
    ENTER();
    _Alignas(64) char array[64];
    KEEP(array);
    if (roll(2))
        KEEP(alloca(1 + 64 * roll(3)));
    grow();
}

FRAME static void landing_node(void)
{
    ENTER();
    sigjmp_buf landing, *outer = tree.landing;
    int depth = tree.depth;
    tree.landing = &landing;
    if (!sigsetjmp(landing, false))
        grow();
    innermost = &truth;
    tree.depth = depth;
    tree.landing = outer;
    check();
}

FRAME static void on_signal(int signal)
{
    ENTER_FROM_FOREIGN();
    (void)signal;
    grow();
}

FRAME static void signal_node(void)
{
    ENTER();
    raise(roll(2) ? SIGUSR1 : SIGUSR2);
}

FRAME static void fiber_main(void)
{
    innermost = NULL;
    ENTER();
    grow();
}

static bool on_alternate_stack(void)
{
    stack_t stack;
    return sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & SS_ONSTACK);
}

FRAME static void fiber_node(void)
{
    ENTER();
    /* A signal in the fiber would start at the alternate stack's top again, over our frames. */
    if (on_alternate_stack())
        return;
    size_t size = STACK_SIZE + 4096 * roll(2);
    void *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucontext_t fiber, home;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    fiber.uc_link = &home;
    makecontext(&fiber, fiber_main, 0);
    sigjmp_buf *outer = tree.landing;
    tree.landing = NULL;
    swapcontext(&home, &fiber);
    tree.landing = outer;
    munmap(stack, size);
}

FRAME static void grow(void)
{
    ENTER();
    static void (*const nodes[])(void) = {small_node,   small_twin_node, large_node,
                                          page_node,    alloca_node,     realigned_node,
                                          landing_node, signal_node,     fiber_node};
    tree.depth++;
    for (unsigned children = tree.depth < 40 ? roll(3) + !roll(8) : 0;
         children && tree.nodes_left > 0; children--) {
        tree.nodes_left--;
        /* Plain calls are the most common, as in real programs. */
        nodes[roll(roll(3) ? PLAIN_KINDS - 1 : tree.kinds)]();
    }
    if (roll(3))
        check();
    /* A sanitizer loses track of a longjmp once there are several stacks. */
    if (tree.landing && !roll(30) && !(SANITIZED && tree.kinds > JUMP_KINDS))
        siglongjmp(*tree.landing, 1);
    tree.depth--;
}

struct forest {
    pthread_t thread;
    unsigned seed, kinds;
    int failures;
};

static void *grow_forest(void *argument)
{
    struct forest *forest = argument;
    stack_t alternate = {.ss_sp = malloc(STACK_SIZE), .ss_size = STACK_SIZE}, before;
    sigaltstack(&alternate, &before);
    tree = (struct tree){.seed = forest->seed, .kinds = forest->kinds, .nodes_left = NODES};
    while (tree.nodes_left > 0)
        grow();
    sigaltstack(&before, NULL);
    free(alternate.ss_sp);
    forest->failures = tree.failures;
    return NULL;
}

/* The first forest grows on the main thread. */
static void grow_forests(unsigned kinds)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER};
    sigaction(SIGUSR1, &action, NULL);
    action.sa_flags |= SA_ONSTACK;
    sigaction(SIGUSR2, &action, NULL);

    const char *seed = getenv("UNSPOOL_SEED");
    struct forest forests[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        forests[i] = (struct forest){.seed = (seed ? strtoul(seed, NULL, 10) : 0) * THREADS + i,
                                     .kinds = kinds};
        if (i)
            assert_int_equal(pthread_create(&forests[i].thread, NULL, grow_forest, &forests[i]), 0);
    }
    grow_forest(&forests[0]);
    for (unsigned i = 1; i < THREADS; i++)
        pthread_join(forests[i].thread, NULL);
    for (unsigned i = 0; i < THREADS; i++)
        assert_int_equal(forests[i].failures, 0);
}

#define FOREST_TEST(name, kinds)   \
    static void name(void **state) \
    {                              \
        (void)state;               \
        grow_forests(kinds);       \
    }

FOREST_TEST(layers_agree_on_plain_calls, PLAIN_KINDS)
FOREST_TEST(layers_agree_with_alloca, ALLOCA_KINDS)
FOREST_TEST(layers_agree_with_longjmp, JUMP_KINDS)
FOREST_TEST(layers_agree_with_signals, SIGNAL_KINDS)
FOREST_TEST(layers_agree_with_fibers, FIBER_KINDS)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_agree_on_plain_calls), cmocka_unit_test(layers_agree_with_alloca),
        cmocka_unit_test(layers_agree_with_longjmp),   cmocka_unit_test(layers_agree_with_signals),
        cmocka_unit_test(layers_agree_with_fibers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
