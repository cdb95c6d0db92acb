/* Usage: throws CASE DEPTH [THREADS]. Prints the cost in ns of one throw or trace through that many
 * distinct frames: the median of 21 rounds. With THREADS, it is over all threads together, in the
 * best round, since a shared host seldom gives both CPUs. With 0, it is the process's first.
 */
#define UNW_LOCAL_ONLY
#include <execinfo.h>
#include <unwind.h>
#ifdef WITH_LIBUNWIND
#include <libunwind.h>
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

enum { MAX_DEPTH = 32, MAX_FRAMES = 128, ROUNDS = 21 };

static void (*at_bottom)();

struct Nothing {
};
struct Destructor {
    ~Destructor()
    {
        __asm__ volatile("" : : : "memory");
    }
};

template <typename Local, int Depth> __attribute__((noinline)) static void fall()
{
    [[maybe_unused]] Local local;
    if constexpr (Depth > 1)
        fall<Local, Depth - 1>();
    else if (at_bottom)
        at_bottom();
    else
        throw 0;
    __asm__ volatile("" : : : "rbx");
}

template <typename Local, int... Depths> static auto list(std::integer_sequence<int, Depths...>)
{
    return std::array{fall<Local, Depths + 1>...};
}

static thread_local void *frames[MAX_FRAMES];

static void by_callback()
{
    void **next = frames;
    _Unwind_Backtrace(
        [](_Unwind_Context *context, void *data) {
            *(*(void ***)data)++ = (void *)_Unwind_GetIP(context);
            return _URC_NO_REASON;
        },
        &next);
}

#ifdef WITH_LIBUNWIND
static void by_steps()
{
    unw_context_t saved;
    unw_cursor_t cursor;
    unw_getcontext(&saved);
    unw_init_local(&cursor, &saved);
    for (void **next = frames; unw_step(&cursor) > 0;)
        unw_get_reg(&cursor, UNW_REG_IP, (unw_word_t *)next++);
}
#endif

template <typename Work> static double nanoseconds(Work work)
{
    auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
        .count();
}

static void (*trace)();
static long repeats = 1;

/* A trace is timed at the bottom, so that building the stack is no part of it. */
static thread_local double traced;
static void time_traces()
{
    traced = nanoseconds([] {
        for (long i = 0; i < repeats; i++)
            trace();
    });
}

static double time_round(void (*stack)())
{
    if (trace)
        return stack(), traced;
    return nanoseconds([=] {
        for (long i = 0; i < repeats; i++) {
            try {
                stack();
            } catch (int) {
            }
        }
    });
}

static double time_threads(void (*stack)(), int count)
{
    std::vector<std::thread> threads(count);
    return nanoseconds([&] {
        for (auto &thread : threads)
            thread = std::thread(time_round, stack);
        for (auto &thread : threads)
            thread.join();
    });
}

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> traces = {
        {"throw", nullptr},
        {"destructors", nullptr},
        {"backtrace", [] { backtrace(frames, MAX_FRAMES); }},
        {"_Unwind_Backtrace", by_callback},
#ifdef WITH_LIBUNWIND
        {"unw_step", by_steps},
#endif
    };
    auto depths = std::make_integer_sequence<int, MAX_DEPTH>();
    auto stacks =
        argv[1] == std::string("destructors") ? list<Destructor>(depths) : list<Nothing>(depths);
    auto stack = stacks.at(std::stoi(argv[2]) - 1);
    int threads = argc > 3 ? std::stoi(argv[3]) : -1;
    trace = traces.at(argv[1]);
    at_bottom = trace ? time_traces : nullptr;
    nanoseconds([] {});
    double first = time_round(stack);
    if (threads == 0)
        return printf("%.0f\n", first) < 0;

    for (double wanted = threads > 0 ? 1e7 : 1e6; time_round(stack) < wanted;)
        repeats *= 2;
    std::array<double, ROUNDS> rounds;
    for (double &round : rounds)
        round = threads > 0 ? time_threads(stack, threads) / threads : time_round(stack);
    std::sort(rounds.begin(), rounds.end());
    printf("%.1f\n", rounds[threads > 0 ? 0 : ROUNDS / 2] / (double)repeats);
}
