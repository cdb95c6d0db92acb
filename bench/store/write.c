/* Usage: write STORE PROFILE
 * Stores a profile as an agent does, for several minutes. Prints the milliseconds of CPU time for
 * the first, whose stacks are all new, for a later one, and for encoding it as a pprof file
 * instead.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "profile/format.h"
#include "store/local/local.h"
#include "store/units.h"

enum { REPEATS = 5 };

static double lap_ms(void)
{
    static clock_t last;
    clock_t start = last;
    last = clock();
    return (double)(last - start) * 1000 / CLOCKS_PER_SEC;
}

static bool store_minute(struct local *local, const struct profile *profile, int64_t time,
                         GError **error)
{
    g_autoptr(Names) names = names_new();
    g_autoptr(GPtrArray) batches = batches_new();
    struct batch_header header = {1, time, time + MINUTE, time + MINUTE, profile->period};
    g_ptr_array_add(batches, batch_from_profile(header, profile, (char *[]){NULL}, names));
    struct local_usage usage;
    return local_write(&local->store.destination, batches, names, error) &&
           local_prune(local, (struct retention){DAY, UINT64_MAX}, time, &usage, error);
}

static bool time_all(const char *path, const struct profile *profile, GError **error)
{
    g_autoptr(Store) store = (struct store *)local_open(path, STORE_WRITE, error);
    lap_ms();
    if (!store || !store_minute((struct local *)store, profile, 0, error))
        return false;
    printf("%f ", lap_ms());
    for (int i = 1; i <= REPEATS; i++)
        if (!store_minute((struct local *)store, profile, i * MINUTE, error))
            return false;
    printf("%f ", lap_ms() / REPEATS);
    for (int i = 0; i < REPEATS; i++)
        g_bytes_unref(profile_encode(profile, profile_format_named("pprof"), 0));
    printf("%f\n", lap_ms() / REPEATS);
    return true;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Profile) profile = profile_load(argv[argc - 1], NULL, &error);
    if (profile && time_all(argv[1], profile, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "write: %s\n", error->message);
    return EXIT_FAILURE;
}
