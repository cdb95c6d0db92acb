/* Usage: feed STORE <LINES
 * Writes made-up batches to a store, as an agent would. Fields are separated by tabs, with C
 * escapes:
 *
 *     sample  PROCESS  CGROUP  COUNT  ROOT ... LEAF      a ROOT of "!" means cut short
 *     batch   RUN  TIME  END  NEXT  PERIOD_NS  LOST  LABEL...   writes the samples since the last
 */
#include <stdio.h>
#include <stdlib.h>

#include "store/destination.h"

static uint64_t number(const char *text)
{
    return g_ascii_strtoull(text, NULL, 10);
}

static void add_sample(struct profile *profile, char **fields)
{
    struct profile_origin origin = {
        .process = profile_intern(profile, fields[0]),
        .labels = profile_with_label(profile, 0, "cgroup", fields[1]),
    };
    bool is_cut = g_strcmp0(fields[3], "!") == 0;
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    for (char **name = fields + 3 + is_cut; *name; name++) {
        struct profile_frame frame = {.function = profile_intern(profile, *name),
                                      .module = profile_intern_module(profile, "/bin/app", NULL)};
        uint32_t id = profile_intern_frame(profile, frame);
        g_array_prepend_val(frames, id);
    }
    struct profile_sample sample = {
        .count = number(fields[2]),
        .stack = profile_intern_stack(profile, (uint32_t *)frames->data, frames->len),
        .origin = profile_intern_origin(profile, origin),
        .cut_reason = profile_intern(profile, is_cut ? "made up" : NULL),
    };
    profile_add(profile, sample);
}

static bool write_batch(struct destination *store, struct profile *profile, char **fields,
                        GError **error)
{
    struct batch_header header = {number(fields[0]), number(fields[1]), number(fields[2]),
                                  number(fields[3]), number(fields[4])};
    profile->lost = number(fields[5]);
    g_autoptr(Names) names = names_new();
    g_autoptr(GPtrArray) batches = batches_new();
    g_ptr_array_add(batches, batch_from_profile(header, profile, fields + 6, names));
    return store->write(store, batches, names, error);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct destination_options options = {.location = argv[argc - 1],
                                          .credentials = getenv("UNSPOOL_CREDENTIALS")};
    struct destination *store = destination_open(&options, STORE_WRITE, &error);
    g_autoptr(Profile) profile = profile_new();
    g_autofree char *line = NULL;
    for (size_t size = 0; !error && getline(&line, &size, stdin) > 0;) {
        g_auto(GStrv) fields = g_strsplit(g_strchomp(line), "\t", -1);
        for (char **field = fields; *field; field++) {
            g_autofree char *escaped = *field;
            *field = g_strcompress(escaped);
        }
        if (g_strcmp0(fields[0], "sample") == 0) {
            add_sample(profile, fields + 1);
        } else {
            write_batch(store, profile, fields + 1, &error);
            profile_free(profile);
            profile = profile_new();
        }
    }
    destination_close(store);
    if (error)
        fprintf(stderr, "feed: %s\n", error->message);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
