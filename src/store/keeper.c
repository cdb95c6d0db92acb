/* The writer's thread, which fills the local store, and the uploader's, which drains it. */
#include "store/keeper.h"

#include <inttypes.h>
#include <malloc.h>

#include "store/metrics.h"
#include "store/units.h"

enum { WAITING_BYTES_LIMIT = 32 << 20, LAST_UPLOAD_TIMEOUT_S = 10 };

static const struct retention store_defaults = {30 * DAY, UINT64_C(2) << 30};
static const struct retention spool_defaults = {30 * DAY, UINT64_C(256) << 20};

struct keeper {
    const struct keeper_options *options;
    struct keeper *next;     /* takes each profile after this one */
    GAsyncQueue *deliveries; /* one with no profile ends the writer */
    GThread *writer, *uploader;

    /* The writer's. */
    struct local *local;
    GPtrArray *waiting;  /* batches */
    struct names *names; /* of their stacks */
    size_t waiting_bytes;
    struct retention retention; /* as last read from the file; zeros until then */
    char *store_failure, *metrics_failure;

    /* The uploader's. */
    struct local *spool;
    struct destination *remote;
    char *upload_failure;
    int cancelled;

    GMutex metrics_file_lock; /* taken before `lock` */
    GMutex lock;              /* guards the rest */
    GCond changed;
    struct metrics metrics;
    bool has_news, finishing, uploader_done;
};

static int64_t now_s(void)
{
    return g_get_real_time() / G_USEC_PER_SEC;
}

/* Logs only when the outcome changes, so that an outage does not log a line a minute. */
static void report(struct keeper *keeper, char **last_failure, const GError *error,
                   const char *consequence, const char *recovery)
{
    /* A message may include a duration, so digits are ignored in the comparison. */
    g_auto(GStrv) words = error ? g_strsplit_set(error->message, "0123456789", -1) : NULL;
    char *failure = error ? g_strjoinv("", words) : NULL;
    if (error && g_strcmp0(failure, *last_failure) != 0)
        keeper->options->destination.say("%s; %s", error->message, consequence);
    else if (!error && *last_failure)
        keeper->options->destination.say("%s", recovery);
    g_free(*last_failure);
    *last_failure = failure;
}

static void publish_metrics(struct keeper *keeper)
{
    if (!keeper->options->metrics_path)
        return;
    g_autoptr(GError) error = NULL;
    g_mutex_lock(&keeper->metrics_file_lock);
    g_mutex_lock(&keeper->lock);
    struct metrics metrics = keeper->metrics;
    g_mutex_unlock(&keeper->lock);
    if (!metrics_write(&metrics, keeper->options->metrics_label, keeper->options->metrics_path,
                       &error)) {
        /* GLib's message names a temporary file, which is new each time. */
        g_clear_error(&error);
        g_set_error(&error, COMMAND_ERROR, ERROR_IO, "cannot write %s",
                    keeper->options->metrics_path);
    }
    report(keeper, &keeper->metrics_failure, error, "the metrics are stale",
           "the metrics are fresh again");
    g_mutex_unlock(&keeper->metrics_file_lock);
}

static size_t batch_bytes(const struct batch *batch)
{
    size_t bytes = 0;
    for (size_t i = 0; i < batch->series->len; i++) {
        const struct series *series = batch->series->pdata[i];
        bytes += 256 + series->labels->len + series->counts->len * sizeof(struct stack_count);
    }
    return bytes;
}

static void take_in(struct keeper *keeper, const struct delivery *delivery)
{
    bool has_room = keeper->waiting_bytes + keeper->names->bytes < WAITING_BYTES_LIMIT;
    if (has_room) {
        struct batch *batch = batch_from_profile(delivery->header, delivery->profile,
                                                 keeper->options->labels, keeper->names);
        g_ptr_array_add(keeper->waiting, batch);
        keeper->waiting_bytes += batch_bytes(batch);
    }
    struct profile_totals totals = profile_totals(delivery->profile, false);
    g_mutex_lock(&keeper->lock);
    keeper->metrics.samples += totals.count;
    keeper->metrics.cut_short += totals.count - totals.whole;
    keeper->metrics.lost += delivery->profile->lost;
    keeper->metrics.dropped += !has_room;
    keeper->metrics.in_kernel_ns = delivery->in_kernel_ns;
    g_mutex_unlock(&keeper->lock);
}

/* One at a time, which takes the least room on a disk that has little. Returns how many. */
static uint64_t write_waiting(struct keeper *keeper, GError **error)
{
    uint64_t stored = 0;
    for (; keeper->waiting->len; stored++) {
        g_autoptr(GPtrArray) first = g_ptr_array_new();
        g_ptr_array_add(first, keeper->waiting->pdata[0]);
        if (!local_write(&keeper->local->store.destination, first, keeper->names, error))
            return stored;
        keeper->waiting_bytes -= batch_bytes(keeper->waiting->pdata[0]);
        g_ptr_array_remove_index(keeper->waiting, 0);
    }
    names_free(keeper->names);
    keeper->names = names_new();
    return stored;
}

/* Applies our options once, and from then on follows the file, which others may change. */
static bool update_retention(struct keeper *keeper, GError **error)
{
    struct retention before = keeper->retention, *after = &keeper->retention;
    if (!local_retention(keeper->local,
                         before.bytes ? (struct retention){0} : keeper->options->retention,
                         keeper->remote ? spool_defaults : store_defaults, now_s(), after, error))
        return false;
    if (before.seconds == after->seconds && before.bytes == after->bytes)
        return true;
    g_autofree char *age = format_duration(after->seconds);
    g_autofree char *size = g_format_size_full(after->bytes, G_FORMAT_SIZE_IEC_UNITS);
    keeper->options->destination.say("the %s keeps profiles for %s, up to %s",
                                     keeper->remote ? "spool" : "store",
                                     after->seconds == LATEST_TIME ? "ever" : age, size);
    return true;
}

static void update_store(struct keeper *keeper)
{
    g_autoptr(GError) error = NULL;
    uint64_t stored = write_waiting(keeper, &error);
    struct local_usage usage = {0};
    bool pruned =
        update_retention(keeper, error ? NULL : &error) &&
        local_prune(keeper->local, keeper->retention, now_s(), &usage, error ? NULL : &error);
    report(keeper, &keeper->store_failure, error, "profiles wait in memory",
           "profiles reach the disk again");
    if (usage.pruned && keeper->remote)
        keeper->options->destination.say(
            "the spool is past --keep or --max-size, so its oldest %" PRIu64 " profiles are lost",
            usage.pruned);
    else if (usage.was_full)
        keeper->options->destination.say("the store reached --max-size, so its oldest %" PRIu64
                                         " profiles are deleted",
                                         usage.pruned);

    g_mutex_lock(&keeper->lock);
    struct metrics *metrics = &keeper->metrics;
    metrics->stored += stored;
    metrics->store_errors += error != NULL;
    metrics->waiting = keeper->waiting->len;
    metrics->last_stored = stored ? (uint64_t)now_s() : metrics->last_stored;
    metrics->pruned += usage.pruned;
    metrics->on_disk = pruned ? usage.batches : metrics->on_disk;
    metrics->disk_bytes = pruned ? usage.bytes : metrics->disk_bytes;
    keeper->has_news = true;
    g_cond_broadcast(&keeper->changed);
    g_mutex_unlock(&keeper->lock);
}

static void *run_writer(void *data)
{
    struct keeper *keeper = data;
    /* Now, before another agent prunes by the old limits. A failure is reported at the next try. */
    update_retention(keeper, NULL);
    for (;;) {
        g_autofree struct delivery *delivery = g_async_queue_pop(keeper->deliveries);
        if (!delivery->profile)
            return NULL;
        take_in(keeper, delivery);
        if (keeper->next)
            keeper_add(keeper->next, *delivery);
        else
            profile_free(delivery->profile);
        update_store(keeper);
        /* Or else our resident set would stay at its peak. */
        malloc_trim(0);
        publish_metrics(keeper);
    }
}

/* Returns whether there may be more to send. A batch that can never pass is dropped, or
 * it would hold up all the rest. */
static bool upload_oldest(struct keeper *keeper, GError **error)
{
    g_autoptr(Names) names = names_new();
    g_autoptr(GPtrArray) batches = batches_new();
    if (!local_read_oldest(keeper->spool, keeper->remote->takes_one_batch, batches, names, error) ||
        batches->len == 0)
        return false;
    g_autoptr(GError) failure = NULL;
    while (!keeper->remote->write(keeper->remote, batches, names, &failure)) {
        if (failure->code != ERROR_TOO_LARGE && failure->code != ERROR_REJECTED) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
        if (batches->len == 1)
            break;
        g_ptr_array_set_size(batches, (int)batches->len / 2);
        g_clear_error(&failure);
    }
    if (!local_remove(keeper->spool, batches, error))
        return false;
    if (failure)
        keeper->options->destination.say("%s; one profile is lost", failure->message);
    g_mutex_lock(&keeper->lock);
    keeper->metrics.refused += failure != NULL;
    keeper->metrics.uploaded += failure ? 0 : batches->len;
    keeper->metrics.on_disk -= MIN(keeper->metrics.on_disk, batches->len);
    keeper->metrics.last_uploaded = failure ? keeper->metrics.last_uploaded : (uint64_t)now_s();
    g_mutex_unlock(&keeper->lock);
    return true;
}

static void upload_all(struct keeper *keeper)
{
    g_autoptr(GError) error = NULL;
    bool tried = false;
    while (upload_oldest(keeper, &error))
        tried = true;
    if (tried || error)
        report(keeper, &keeper->upload_failure, error, "profiles wait in the spool",
               "profiles reach the server again");
    g_mutex_lock(&keeper->lock);
    keeper->metrics.upload_errors += error != NULL;
    g_mutex_unlock(&keeper->lock);
    publish_metrics(keeper);
}

/* Returns whether this is the last time. */
static bool wait_for_turn(struct keeper *keeper)
{
    g_mutex_lock(&keeper->lock);
    while (!keeper->has_news && !keeper->finishing)
        g_cond_wait(&keeper->changed, &keeper->lock);
    /* Jitter: every host of a fleet ends its interval at the same moment. */
    double delay_s = g_random_double() * (double)keeper->options->interval_s / 2;
    int64_t turn = g_get_monotonic_time() + (int64_t)(delay_s * G_USEC_PER_SEC);
    while (!keeper->finishing && g_cond_wait_until(&keeper->changed, &keeper->lock, turn))
        continue;
    keeper->has_news = false;
    bool finishing = keeper->finishing;
    g_mutex_unlock(&keeper->lock);
    return finishing;
}

static void *run_uploader(void *data)
{
    struct keeper *keeper = data;
    /* A wrong address or password should show now, not in a minute. */
    g_autoptr(GError) error = NULL;
    if (keeper->remote->connect)
        keeper->remote->connect(keeper->remote, &error);
    report(keeper, &keeper->upload_failure, error, "profiles wait in the spool", "");
    for (bool last = false; !last;) {
        last = wait_for_turn(keeper);
        upload_all(keeper);
    }
    g_mutex_lock(&keeper->lock);
    keeper->uploader_done = true;
    g_cond_broadcast(&keeper->changed);
    g_mutex_unlock(&keeper->lock);
    return NULL;
}

static void keeper_free(struct keeper *keeper)
{
    store_close((struct store *)keeper->local);
    store_close((struct store *)keeper->spool);
    destination_close(keeper->remote);
    g_async_queue_unref(keeper->deliveries);
    g_ptr_array_unref(keeper->waiting);
    names_free(keeper->names);
    g_free(keeper->store_failure);
    g_free(keeper->metrics_failure);
    g_free(keeper->upload_failure);
    g_mutex_clear(&keeper->metrics_file_lock);
    g_mutex_clear(&keeper->lock);
    g_cond_clear(&keeper->changed);
    g_free(keeper);
}

static bool open_stores(struct keeper *keeper, GError **error)
{
    const struct keeper_options *options = keeper->options;
    if (!destination_is_remote(&options->destination))
        return (keeper->local = local_open(options->destination.location, STORE_WRITE, error)) !=
               NULL;
    struct destination_options remote = options->destination;
    remote.cancelled = &keeper->cancelled;
    return (keeper->remote = destination_open(&remote, STORE_WRITE, error)) &&
           (keeper->local = local_open(options->spool, STORE_WRITE, error)) &&
           (keeper->spool = local_open(options->spool, STORE_WRITE, error));
}

struct keeper *keeper_new(const struct keeper_options *options, GError **error)
{
    struct keeper *keeper = g_new0(struct keeper, 1);
    keeper->options = options;
    keeper->deliveries = g_async_queue_new();
    keeper->waiting = batches_new();
    keeper->names = names_new();
    g_mutex_init(&keeper->metrics_file_lock);
    g_mutex_init(&keeper->lock);
    g_cond_init(&keeper->changed);
    if ((!options->metrics_path ||
         metrics_write(&keeper->metrics, options->metrics_label, options->metrics_path, error)) &&
        open_stores(keeper, error) &&
        (!options->next || (keeper->next = keeper_new(options->next, error))))
        return keeper;
    keeper_free(keeper);
    return NULL;
}

bool keeper_create_store(const struct keeper_options *options, GError **error)
{
    struct destination *destination = destination_open(&options->destination, STORE_WRITE, error);
    struct retention kept;
    bool ok = destination && (destination_is_remote(&options->destination)
                                  ? destination->connect(destination, error)
                                  : local_retention((struct local *)destination, options->retention,
                                                    store_defaults, now_s(), &kept, error));
    destination_close(destination);
    return ok;
}

void keeper_start(struct keeper *keeper)
{
    keeper->writer = g_thread_new("writer", run_writer, keeper);
    if (keeper->remote)
        keeper->uploader = g_thread_new("uploader", run_uploader, keeper);
    if (keeper->next)
        keeper_start(keeper->next);
}

void keeper_add(struct keeper *keeper, struct delivery delivery)
{
    g_async_queue_push(keeper->deliveries, g_memdup2(&delivery, sizeof delivery));
}

static void finish_uploader(struct keeper *keeper)
{
    int64_t deadline = g_get_monotonic_time() + LAST_UPLOAD_TIMEOUT_S * G_TIME_SPAN_SECOND;
    g_mutex_lock(&keeper->lock);
    keeper->finishing = true;
    g_cond_broadcast(&keeper->changed);
    while (!keeper->uploader_done && g_cond_wait_until(&keeper->changed, &keeper->lock, deadline))
        continue;
    g_mutex_unlock(&keeper->lock);
    g_atomic_int_set(&keeper->cancelled, true);
    g_thread_join(keeper->uploader);
    if (keeper->upload_failure)
        keeper->options->destination.say("the next agent will send what waits in %s",
                                         keeper->options->spool);
}

bool keeper_finish(struct keeper *keeper, GError **error)
{
    if (keeper->writer) {
        keeper_add(keeper, (struct delivery){0});
        g_thread_join(keeper->writer);
    }
    if (keeper->uploader)
        finish_uploader(keeper);
    uint64_t missing = keeper->metrics.dropped + keeper->waiting->len;
    if (missing)
        g_set_error(error, COMMAND_ERROR, ERROR_IO, "%" PRIu64 " profile%s never reached the disk",
                    missing, missing == 1 ? "" : "s");
    bool next_kept_all = !keeper->next || keeper_finish(keeper->next, missing ? NULL : error);
    keeper_free(keeper);
    return missing == 0 && next_kept_all;
}
