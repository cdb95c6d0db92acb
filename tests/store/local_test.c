/* Retention in the local store, and the batches that go into it. */
#include "support/test.h"

#include <glib/gstdio.h>

#include "store/answer.h"
#include "store/local/database.h"
#include "store/local/local.h"
#include "store/units.h"
#include "store/wire.h"

#define START 1772323200 /* a midnight */

enum { STACKS_PER_BATCH = 200 };

static char *host_labels[] = {"host=one", NULL};
static const struct retention forever = {LATEST_TIME, UINT64_MAX};

struct fixture {
    char *folder, *path;
    struct local *local;
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = g_new(struct fixture, 1);
    fixture->folder = g_dir_make_tmp(NULL, NULL);
    fixture->path = g_build_filename(fixture->folder, "store.db", NULL);
    fixture->local = local_open(fixture->path, STORE_WRITE, NULL);
    database_script(fixture->local->database, "PRAGMA synchronous = OFF");
    return 0;
}

static int tear_down(void **state)
{
    g_autofree struct fixture *fixture = *state;
    g_autofree char *folder = fixture->folder, *path = fixture->path;
    store_close(&fixture->local->store);
    return g_remove(path) || g_remove(folder);
}

static void add_sample(struct profile *profile, const char *function, uint32_t line,
                       struct profile_origin origin)
{
    struct profile_frame leaf = {.function = profile_intern(profile, function), .line = line};
    struct profile_frame root = {.function = profile_intern(profile, "main")};
    uint32_t frames[] = {profile_intern_frame(profile, leaf), profile_intern_frame(profile, root)};
    origin.process = profile_intern(profile, "app");
    profile_add(profile, (struct profile_sample){.count = 1,
                                                 .stack = profile_intern_stack(profile, frames, 2),
                                                 .origin = profile_intern_origin(profile, origin)});
}

/* Each build has its own functions. */
static void write_minute(struct local *local, int64_t time, int build)
{
    g_autoptr(Profile) profile = profile_new();
    for (int i = 0; i < STACKS_PER_BATCH; i++) {
        g_autofree char *function = g_strdup_printf("build_%d_function_%d", build, i);
        add_sample(profile, function, 0, (struct profile_origin){0});
    }
    g_autoptr(Names) names = names_new();
    struct batch_header header = {1, time, time + MINUTE, time + MINUTE, 1000};
    g_autoptr(GPtrArray) batches = batches_new();
    g_ptr_array_add(batches, batch_from_profile(header, profile, host_labels, names));
    assert_true(local_write(&local->store.destination, batches, names, NULL));
}

/* Checks that these batches, and no others, are there with all their names. */
static void assert_holds(struct local *local, uint64_t batches, int64_t first, int64_t last)
{
    struct question all = {.selection.until = LATEST_TIME};
    g_autoptr(Profile) profile = answer_profile(&local->store, &all, NULL);
    assert_int_equal(profile_totals(profile, false).whole, batches * STACKS_PER_BATCH);
    assert_int_equal(profile->start_ns / 1000000000, first);
    assert_int_equal(profile->duration_ns / 1000000000, last + MINUTE - first);
    for (uint32_t id = 0; id < interner_count(profile->strings); id++)
        assert_string_not_equal(profile_string(profile, id), "[unknown]");
}

static int64_t count_stacks(struct local *local)
{
    return database_run(local->database, "SELECT count(*) FROM stacks", "");
}

static void a_stack_is_stored_once(void **state)
{
    struct local *local = ((struct fixture *)*state)->local;
    for (int minute = 0; minute < 5; minute++)
        write_minute(local, START + minute * MINUTE, 0);
    assert_int_equal(count_stacks(local), STACKS_PER_BATCH);
}

static void old_batches_go_with_the_stacks_that_only_they_used(void **state)
{
    struct local *local = ((struct fixture *)*state)->local;
    for (int day = 0; day < 6; day++)
        write_minute(local, START + day * DAY, day / 2);
    struct local_usage usage;
    struct retention two_days = {2 * DAY, UINT64_MAX};
    assert_true(local_prune(local, two_days, START + 5 * DAY, &usage, NULL));
    assert_int_equal(usage.pruned, 3);
    assert_holds(local, 3, START + 3 * DAY, START + 5 * DAY);
    assert_int_equal(count_stacks(local), 2 * STACKS_PER_BATCH);
}

static void the_file_stays_within_its_size_and_keeps_the_newest(void **state)
{
    struct fixture *fixture = *state;
    struct retention small = {DAY, 400 << 10};
    struct local_usage usage;
    int64_t time = START;
    for (int build = 0; build < 60; build++) {
        time += MINUTE;
        write_minute(fixture->local, time, build);
        assert_true(local_prune(fixture->local, build < 30 ? forever : small, time, &usage, NULL));
        GStatBuf file;
        assert_int_equal(g_stat(fixture->path, &file), 0);
        assert_int_equal(file.st_size, usage.bytes);
        assert_true(build < 30 || usage.bytes <= small.bytes);
    }
    assert_in_range(usage.bytes, small.bytes / 2, small.bytes);
    assert_holds(fixture->local, usage.batches, time - (int64_t)(usage.batches - 1) * MINUTE, time);
}

static void a_writer_notices_that_another_swept_its_stacks_away(void **state)
{
    struct fixture *fixture = *state;
    struct local *other = local_open(fixture->path, STORE_WRITE, NULL);
    write_minute(fixture->local, START, 0);
    write_minute(other, START + 2 * DAY, 1);
    struct local_usage usage;
    assert_true(
        local_prune(other, (struct retention){DAY, UINT64_MAX}, START + 2 * DAY, &usage, NULL));
    store_close(&other->store);
    write_minute(fixture->local, START + 3 * DAY, 0);
    assert_holds(fixture->local, 2, START + 2 * DAY, START + 3 * DAY);
}

static void a_query_and_an_agent_do_not_wait_for_each_other(void **state)
{
    struct fixture *fixture = *state;
    write_minute(fixture->local, START, 0);
    database_begin(fixture->local->database, true);
    database_script(fixture->local->database, "PRAGMA cache_size = 1");
    write_minute(fixture->local, START + DAY, 1);

    struct local *reader = local_open(fixture->path, STORE_READ, NULL);
    assert_holds(reader, 1, START, START);
    assert_true(database_end(fixture->local->database, NULL));
    struct local_usage usage;
    assert_true(local_prune(fixture->local, (struct retention){HOUR, UINT64_MAX}, START + DAY,
                            &usage, NULL));
    assert_holds(fixture->local, 1, START + DAY, START + DAY);
    assert_holds(reader, 1, START, START);
    store_close(&reader->store);
}

static void the_file_alone_is_the_store_between_writes(void **state)
{
    struct fixture *fixture = *state;
    struct local_usage usage;
    write_minute(fixture->local, START, 0);
    assert_true(local_prune(fixture->local, forever, START, &usage, NULL));
    g_autofree char *log = g_strconcat(fixture->path, "-wal", NULL);
    GStatBuf file;
    assert_int_equal(g_stat(log, &file), 0);
    assert_int_equal(file.st_size, 0);
    assert_int_equal(file.st_mode & 0777, 0600);
}

static void *open_to_write(void *path)
{
    GError *error = NULL;
    store_close((struct store *)local_open(path, STORE_WRITE, &error));
    return error;
}

static void agents_may_create_a_store_at_the_same_moment(void **state)
{
    g_autofree char *path = g_build_filename(((struct fixture *)*state)->folder, "a?b #%41", NULL);
    GThread *agents[4];
    for (size_t i = 0; i < G_N_ELEMENTS(agents); i++)
        agents[i] = g_thread_new(NULL, open_to_write, path);
    for (size_t i = 0; i < G_N_ELEMENTS(agents); i++) {
        const GError *error = g_thread_join(agents[i]);
        assert_string_equal(error ? error->message : "", "");
    }
    open_to_write(path); /* two that close together may each leave the log to the other */
    assert_int_equal(g_remove(path), 0);
}

static void threads_and_lines_are_summed_and_containers_named(G_GNUC_UNUSED void **state)
{
    g_autoptr(Profile) profile = profile_new();
    uint32_t labels = profile_with_label(
        profile, 0, "cgroup",
        "/kubepods/pod1f/cri-containerd-"
        "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef.scope");
    add_sample(profile, "work", 10, (struct profile_origin){.tid = 1, .labels = labels});
    add_sample(profile, "work", 11, (struct profile_origin){.tid = 2, .labels = labels});
    g_autoptr(Names) names = names_new();
    g_autoptr(Batch) batch =
        batch_from_profile((struct batch_header){0}, profile, host_labels, names);

    assert_int_equal(batch->series->len, 2);
    const struct series *series = batch->series->pdata[1];
    assert_string_equal(labels_value(bytes_of(series->labels), "container"), "0123456789ab");
    assert_int_equal(series->counts->len, 1);
    assert_int_equal(g_array_index(series->counts, struct stack_count, 0).count, 2);
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_STORE(a_stack_is_stored_once),
        WITH_STORE(old_batches_go_with_the_stacks_that_only_they_used),
        WITH_STORE(the_file_stays_within_its_size_and_keeps_the_newest),
        WITH_STORE(a_writer_notices_that_another_swept_its_stacks_away),
        WITH_STORE(a_query_and_an_agent_do_not_wait_for_each_other),
        WITH_STORE(the_file_alone_is_the_store_between_writes),
        WITH_STORE(agents_may_create_a_store_at_the_same_moment),
        cmocka_unit_test(threads_and_lines_are_summed_and_containers_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
