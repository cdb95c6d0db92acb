/* Times libunspool-symbols. Prints figures for bench/symbols/run.
 *
 *   library file PATH < ADDRESSES      us to open and close; ms to prepare; ns for each look-up
 *   library unspool|libbacktrace < ADDRESSES, in this process's libc
 *                                      ms for the first name; ms for all; ns for each, again
 */
#include <backtrace.h>
#include <dlfcn.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unspool/symbols.h>

enum { MAX_ADDRESSES = 1000000, CHAIN = 64, OPENS = 200 };

static uint64_t addresses[MAX_ADDRESSES];
static size_t count, named;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static struct unspool_symbols *open_file(const char *path)
{
    struct unspool_symbols *symbols = unspool_symbols_open(path, NULL);
    if (!symbols)
        err(1, "%s", path);
    return symbols;
}

static void time_file(const char *path)
{
    double start = now_ns();
    for (int i = 0; i < OPENS; i++)
        unspool_symbols_close(open_file(path));
    double opened = now_ns();
    struct unspool_symbols *symbols = open_file(path);
    unspool_symbols_prepare(symbols, addresses, count);
    double prepared = now_ns();
    struct unspool_location chain[CHAIN];
    for (size_t i = 0; i < count; i++)
        unspool_symbols_lookup(symbols, addresses[i], chain, CHAIN);
    printf("%f %f %f\n", (opened - start) / OPENS / 1e3, (prepared - opened) / 1e6,
           (now_ns() - prepared) / count);
    unspool_symbols_close(symbols);
}

static void name_with_unspool(uintptr_t address)
{
    struct unspool_location chain[CHAIN];
    named += unspool_symbolize((void *)address, chain, CHAIN) > 0;
}

static int take_frame(void *data, uintptr_t pc, const char *file, int line, const char *function)
{
    (void)data, (void)pc, (void)file, (void)line;
    named += function != NULL;
    return 0;
}

static void give_up(void *data, const char *message, int error)
{
    (void)data, (void)error;
    errx(1, "libbacktrace: %s", message);
}

static void name_with_libbacktrace(uintptr_t address)
{
    static struct backtrace_state *state;
    if (!state)
        state = backtrace_create_state(NULL, 1, give_up, NULL);
    backtrace_pcinfo(state, address, take_frame, give_up, NULL);
}

static void time_process(void (*name)(uintptr_t))
{
    Dl_info libc;
    dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc);
    double start = now_ns(), after_pass[2];
    name((uintptr_t)libc.dli_fbase + addresses[0]);
    double first = now_ns();
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count; i++)
            name((uintptr_t)libc.dli_fbase + addresses[i]);
        after_pass[pass] = now_ns();
    }
    if (named < count)
        errx(1, "most addresses got no name");
    printf("%f %f %f\n", (first - start) / 1e6, (after_pass[0] - start) / 1e6,
           (after_pass[1] - after_pass[0]) / count);
}

int main(int argc, char **argv)
{
    while (count < MAX_ADDRESSES && scanf("%" SCNx64, &addresses[count]) == 1)
        count++;
    if (argc == 3)
        time_file(argv[2]);
    else if (argc == 2)
        time_process(strcmp(argv[1], "unspool") == 0 ? name_with_unspool : name_with_libbacktrace);
    return 0;
}
