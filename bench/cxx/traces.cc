// Usage: traces capture|first|throw. Prints nanoseconds. Built with -DOURS, -DCPPTRACE or neither.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#if defined(OURS)
#include <unspool.hpp>
static auto capture()
{
    return unspool::stacktrace::current();
}
static std::string named()
{
    return capture().to_string();
}
#elif defined(CPPTRACE)
#include <cpptrace/cpptrace.hpp>
static auto capture()
{
    return cpptrace::generate_raw_trace();
}
static std::string named()
{
    return cpptrace::generate_trace().to_string();
}
#else
static std::string capture()
{
    return {};
}
static std::string named()
{
    return {};
}
#endif

template <int depth, typename Work> __attribute__((noinline)) static void descend(Work work)
{
    if constexpr (depth > 1)
        descend<depth - 1>(work);
    else
        work();
    __asm__ volatile("");
}

// The median round's time for one call.
template <typename Work> static void time(int rounds, int calls, Work work)
{
    std::vector<double> times;
    for (int round = 0; round < rounds; round++) {
        auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; call++)
            work();
        std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
        times.push_back(taken.count() / calls);
    }
    std::sort(times.begin(), times.end());
    std::printf("%.1f\n", times[rounds / 2]);
}

static inline __attribute__((always_inline)) void name_inlined()
{
    if (named().find("name_inlined") == std::string::npos)
        std::abort();
}

int main(int, char **argv)
{
    std::string what = argv[1];
    if (what == "capture") {
        descend<10>([] {
            time(41, 1000, [] {
                auto trace = capture();
                __asm__ volatile("" : : "r"(&trace) : "memory");
            });
        });
    } else if (what == "first") {
        descend<10>([] { time(1, 1, [] { name_inlined(); }); });
    } else {
        time(101, 200, [] {
            try {
                descend<10>([] { throw std::runtime_error("thrown"); });
            } catch (const std::exception &) {
            }
        });
    }
}
