/* Captures on a thread's own stack, of which the program has made a page unreadable. */
#include <alloca.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <unspool.h>

#include "fixtures/hard/hard.h"
#include "support/test.h"

enum { MAX_FRAMES = 256, PAGES = 4 };

static size_t page_size;

struct stack {
    void *frames[MAX_FRAMES];
    int count;
    enum unspool_end end;
};

/* Both callers of this put it at one address, so that a guess by its pc and sp is a false one. */
static char *leaf_frame;
static struct stack cached, of_id, walked;

FRAME static void capture_each_way(void)
{
    static const struct unspool_options uncached = {.size = sizeof uncached,
                                                    .layers_off = UNSPOOL_LAYER_RULE_CACHE};
    leaf_frame = __builtin_frame_address(0);
    of_id.count = unspool_stack_frames(unspool_stack_id(), of_id.frames, MAX_FRAMES);
    cached.count = unspool_backtrace(cached.frames, MAX_FRAMES);
    walked.count = unspool_capture(&uncached, walked.frames, MAX_FRAMES, &walked.end);
}

/* ASan would pad the alloca. */
__attribute__((no_sanitize("address"))) FRAME static void capture_down_at(char *floor)
{
    KEEP(alloca((char *)__builtin_frame_address(0) - floor));
    capture_each_way();
    KEEP(0);
}

/* Leaves return addresses in every page. */
FRAME static void fill_with_frames(char *floor)
{
    char locals[200];
    KEEP(locals);
    if (locals > floor + 1024)
        fill_with_frames(floor);
    else
        capture_down_at(floor);
    KEEP(0);
}

FRAME static void guard_a_buffer(char *floor)
{
    char *buffer = alloca((PAGES - 1) * page_size);
    char *page = buffer + (-(uintptr_t)buffer & (page_size - 1));
    mprotect(page, page_size, PROT_NONE);
    capture_down_at(floor);
    mprotect(page, page_size, PROT_READ | PROT_WRITE);
}

static void expect_walked(const struct stack *stack)
{
    assert_int_equal(stack->count, walked.count);
    assert_memory_equal(stack->frames + 1, walked.frames + 1, (walked.count - 1) * sizeof(void *));
}

static void a_page_where_earlier_frames_were_is_not_read(void **state)
{
    (void)state;
    char *floor = (char *)__builtin_frame_address(0) - PAGES * page_size;
    /* Often enough, and between other stacks, to become a known stack as well. */
    for (volatile int i = 0; i < 2000; i++)
        fill_with_frames(floor - (i % 2 ? 0 : 64));
    char *earlier = leaf_frame;
    int earlier_count = walked.count;
    guard_a_buffer(floor);
    assert_ptr_equal(leaf_frame, earlier);
    assert_int_equal(walked.end, UNSPOOL_END_WHOLE);
    assert_true(walked.count < earlier_count);
    expect_walked(&cached);
    expect_walked(&of_id);
}

FRAME static void capture_below(char *page, unsigned layers_off)
{
    const struct unspool_options options = {.size = sizeof options, .layers_off = layers_off};
    mprotect(page, page_size, PROT_NONE);
    walked.count = unspool_capture(&options, walked.frames, MAX_FRAMES, &walked.end);
    mprotect(page, page_size, PROT_READ | PROT_WRITE);
}

/* The page has this function's return address. */
FRAME static void protect_live_frames(unsigned layers_off)
{
    char *page = (char *)((uintptr_t)__builtin_frame_address(0) & -page_size);
    KEEP(alloca(2 * page_size));
    capture_below(page, layers_off);
    KEEP(0);
}

static void without_stack_bounds_a_page_of_live_frames_ends_the_walk(void **state)
{
    (void)state;
    KEEP(alloca(2 * page_size)); /* away from the auxiliary vector */
    capture_each_way();
    protect_live_frames(UNSPOOL_LAYER_STACK_BOUNDS);
    assert_int_equal(walked.end, UNSPOOL_END_UNREADABLE);
    assert_int_equal(walked.count, 2);
}

static void *start_cursor_and_protect(void *unused)
{
    KEEP(alloca(2 * page_size)); /* away from the thread's descriptor */
    static struct unspool_cursor cursor;
    unspool_cursor_init(&cursor, NULL);
    protect_live_frames(0);
    return unused;
}

static void an_unused_cursor_vouches_for_no_page(void **state)
{
    (void)state;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, start_cursor_and_protect, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(walked.end, UNSPOOL_END_UNREADABLE);
    assert_int_equal(walked.count, 2);
}

int main(void)
{
    page_size = sysconf(_SC_PAGESIZE);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_page_where_earlier_frames_were_is_not_read),
        cmocka_unit_test(without_stack_bounds_a_page_of_live_frames_ends_the_walk),
        cmocka_unit_test(an_unused_cursor_vouches_for_no_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
