/* Talks to a ClickHouse server, and creates the tables there. */
#include "store/clickhouse/clickhouse.h"

#include "store/http.h"
#include "store/wire.h"

/* Well under the 1 MiB that nginx takes by default. */
enum { FIRST_INSERT_LIMIT = 512 << 10 };

/* Servers from this major version on can sync each insert to their disk before they answer. */
enum { FIRST_SYNCING_VERSION = 21 };

/* A server that has a cluster of this name gets tables that are sharded over it. */
#define CLUSTER "unspool"

/* The server must buffer its response, so that the HTTP status reflects a late failure, and must
 * not skip an unavailable shard. */
#define SETTINGS                                                              \
    "wait_end_of_query=1&insert_distributed_sync=1&skip_unavailable_shards=0" \
    "&default_format=RowBinary"

static const struct table {
    const char *name, *columns, *engine;
    int granularity;
    const char *shard_by;
} tables[] = {
    {"frames",
     "key UInt64, day UInt32, function String, file String, module String, kind UInt8,"
     " inlined UInt8",
     "ReplacingMergeTree(day) ORDER BY key", 256, "key"},
    {"stacks", "key UInt64, day UInt32, process String, cut_reason String, frames Array(UInt64)",
     "ReplacingMergeTree(day) ORDER BY key", 256, "key"},
    {"samples",
     "span UInt32, parent UInt32, run UInt64, time UInt32, series UInt64, labels Array(String),"
     " first UInt32, last UInt32, period_ns UInt64, total UInt64, seconds UInt64, lost UInt64,"
     " stacks Array(UInt64), counts Array(UInt64)",
     "ReplacingMergeTree PARTITION BY (span, intDiv(time, 86400))"
     " ORDER BY (span, parent, run, time, series)",
     64, "run"},
    {"rollups", "span UInt32, time UInt32, run UInt64, done UInt8",
     "ReplacingMergeTree(done) ORDER BY (time, span, run)", 8192, "run"},
};

static char *url_with(const struct clickhouse *clickhouse, const char *parameters)
{
    return g_strdup_printf("%s/?" SETTINGS "&database=%s%s", clickhouse->server,
                           clickhouse->connected ? clickhouse->database : "system", parameters);
}

/* Prefixes the server's address, and frees `failure`. */
static void pass_on(struct clickhouse *clickhouse, GError *failure, GError **error)
{
    bool lacks_table = g_regex_match_simple("does(n't| not) exist", failure->message, 0, 0);
    bool lacks_grant = strstr(failure->message, "Code: 497.") != NULL; /* ACCESS_DENIED */
    g_set_error(error, COMMAND_ERROR, lacks_grant ? ERROR_DENIED : failure->code, "%s: %s%s",
                clickhouse->server, failure->message,
                lacks_table ? " (run `unspool agent --init` for each server of a cluster)" : "");
    clickhouse->connected &= failure->code == ERROR_TOO_LARGE;
    g_error_free(failure);
}

GString *clickhouse_run(struct clickhouse *clickhouse, struct external given, GError **error,
                        const char *format, ...)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    g_string_vprintf(sql, format, arguments);
    va_end(arguments);

    struct http_field fields[3] = {{"query", bytes_of(sql), false}};
    size_t count = 1;
    g_autoptr(GString) parameters = g_string_new(NULL);
    if (given.wanted && given.wanted->len) {
        g_string_append(parameters, "&wanted_format=RowBinary&wanted_structure=key+UInt64");
        fields[count++] = (struct http_field){"wanted", bytes_of(given.wanted), true};
    }
    if (given.pending && given.pending->len) {
        g_string_append(parameters, "&pending_format=RowBinary&pending_structure="
                                    "mark+UInt8,p_span+UInt32,p_time+UInt32,p_run+UInt64");
        fields[count++] = (struct http_field){"pending", bytes_of(given.pending), true};
    }
    g_autofree char *url = url_with(clickhouse, parameters->str);
    GError *failure = NULL;
    GString *answer = count > 1 ? http_post_form(clickhouse->http, url, fields, count, &failure)
                                : http_post(clickhouse->http, url, bytes_of(sql), &failure);
    if (answer)
        return answer;
    /* A statement cannot shrink, and its size is no fault of the batch that is being written. */
    if (failure->code == ERROR_TOO_LARGE)
        failure->code = ERROR_UNAVAILABLE;
    pass_on(clickhouse, failure, error);
    return NULL;
}

bool clickhouse_insert(struct clickhouse *clickhouse, const char *table, struct bytes rows,
                       GError **error)
{
    g_autofree char *statement = g_strdup_printf("&query=INSERT+INTO+%s+FORMAT+RowBinary", table);
    g_autofree char *url = url_with(clickhouse, statement);
    GError *failure = NULL;
    GString *answer = http_post(clickhouse->http, url, rows, &failure);
    if (!answer)
        pass_on(clickhouse, failure, error);
    return clickhouse_check_written(clickhouse, answer, error);
}

bool clickhouse_check_end(struct clickhouse *clickhouse, const struct reader *answer,
                          GError **error)
{
    if (!answer->failed && !answer->left)
        return true;
    g_autofree char *rest = http_quote((struct bytes){answer->next, answer->left});
    pass_on(
        clickhouse,
        strstr(rest, "Exception")
            ? g_error_new(COMMAND_ERROR, ERROR_UNAVAILABLE, "the server failed midway: %s", rest)
            : g_error_new(COMMAND_ERROR, ERROR_INVALID,
                          "the answer makes no sense; is this ClickHouse's HTTP port?"),
        error);
    return false;
}

bool clickhouse_check_written(struct clickhouse *clickhouse, GString *answer, GError **error)
{
    g_autoptr(GString) taken = answer;
    if (!taken)
        return false;
    struct reader nothing = reader_over(bytes_of(taken));
    return clickhouse_check_end(clickhouse, &nothing, error);
}

/* Runs a statement that returns one UInt64, or with `number` NULL, nothing. Frees `sql`. */
static bool run_simple(struct clickhouse *clickhouse, char *sql, uint64_t *number, GError **error)
{
    g_autoptr(GString) answer = clickhouse_run(clickhouse, (struct external){0}, error, "%s", sql);
    g_free(sql);
    if (!answer)
        return false;
    struct reader reader = reader_over(bytes_of(answer));
    if (number && answer->len <= sizeof *number)
        *number = read_unsigned(&reader, sizeof *number);
    return clickhouse_check_end(clickhouse, &reader, error);
}

static bool create_table(struct clickhouse *clickhouse, const struct table *table, bool sharded,
                         bool syncs, GError **error)
{
    const char *database = clickhouse->database;
    char *sql = g_strdup_printf("CREATE TABLE IF NOT EXISTS `%s`.%s%s (%s) ENGINE = %s"
                                " SETTINGS index_granularity = %d%s",
                                database, table->name, sharded ? "_shard" : "", table->columns,
                                table->engine, table->granularity,
                                syncs ? ", fsync_after_insert = 1, fsync_part_directory = 1" : "");
    if (!run_simple(clickhouse, sql, NULL, error))
        return false;
    if (!sharded)
        return true;
    sql = g_strdup_printf("CREATE TABLE IF NOT EXISTS `%s`.%s (%s)"
                          " ENGINE = Distributed(" CLUSTER ", '%s', %s_shard, %s)",
                          database, table->name, table->columns, database, table->name,
                          table->shard_by);
    return run_simple(clickhouse, sql, NULL, error);
}

/* Reading system.clusters takes a grant that owning a database does not bring. Nor does the owner
 * have the one to create Distributed tables, so an administrator must set up any cluster. */
static bool count_shards(struct clickhouse *clickhouse, uint64_t *shards, GError **error)
{
    g_autoptr(GError) failure = NULL;
    char *sql = g_strdup("SELECT count() FROM system.clusters WHERE cluster = '" CLUSTER "'");
    if (run_simple(clickhouse, sql, shards, &failure))
        return true;
    if (failure->code != ERROR_DENIED) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    if (clickhouse->say)
        clickhouse->say("%s: this user may not read system.clusters, so the tables will be for "
                        "one server; for shards, run --init as a user who may",
                        clickhouse->server);
    return true;
}

static bool create_version_view(struct clickhouse *clickhouse, GError **error)
{
    char *sql = g_strdup_printf(
        "CREATE VIEW IF NOT EXISTS `%s`.schema_version AS SELECT toUInt64(%d) AS version",
        clickhouse->database, SCHEMA_VERSION);
    return run_simple(clickhouse, sql, NULL, error);
}

/* The version view is created last, so its existence implies that of the tables. */
static bool create_schema(struct clickhouse *clickhouse, GError **error)
{
    const char *database = clickhouse->database;
    uint64_t shards = 0, major = 0;
    char *sql = g_strdup("SELECT toUInt64(splitByChar('.', version())[1])");
    if (!run_simple(clickhouse, sql, &major, error) || !count_shards(clickhouse, &shards, error))
        return false;
    sql = g_strdup_printf("CREATE DATABASE IF NOT EXISTS `%s`", database);
    if (!run_simple(clickhouse, sql, NULL, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        if (!create_table(clickhouse, &tables[i], shards > 0, major >= FIRST_SYNCING_VERSION,
                          error))
            return false;
    return create_version_view(clickhouse, error);
}

bool clickhouse_connect(struct clickhouse *clickhouse, GError **error)
{
    if (clickhouse->connected)
        return true;
    const char *database = clickhouse->database;
    uint64_t exists = 0, version = 0;
    char *sql = g_strdup_printf(
        "SELECT count() FROM system.tables WHERE database = '%s' AND name = 'schema_version'",
        database);
    if (!run_simple(clickhouse, sql, &exists, error))
        return false;
    if (!exists && clickhouse->access == STORE_READ)
        return fail_with(error, ERROR_NOT_FOUND,
                         "%s: no agent has written to the database '%s' there", clickhouse->server,
                         database);
    if (!exists && !create_schema(clickhouse, error))
        return false;
    sql = g_strdup_printf("SELECT version FROM `%s`.schema_version", database);
    if (!run_simple(clickhouse, sql, &version, error))
        return false;
    if (version < SCHEMA_WITH_CPU_ONLY || version > SCHEMA_VERSION)
        return fail_with(
            error, ERROR_UNSUPPORTED,
            "%s: the schema of '%s' is version %d, and this unspool knows %d; upgrade it",
            clickhouse->server, database, (int)version, SCHEMA_VERSION);
    clickhouse->version = version;
    clickhouse->connected = true;
    return true;
}

/* 18.16 can't replace a view. If we die in between, the next agent to connect creates it. An older
 * one may do so meanwhile, which is why the version is read again. */
bool clickhouse_migrate(struct clickhouse *clickhouse, GError **error)
{
    if (clickhouse->version == SCHEMA_VERSION)
        return true;
    char *sql = g_strdup_printf("DROP TABLE IF EXISTS `%s`.schema_version", clickhouse->database);
    if (!run_simple(clickhouse, sql, NULL, error) || !create_version_view(clickhouse, error))
        return false;
    clickhouse->connected = false;
    return clickhouse_connect(clickhouse, error) &&
           (clickhouse->version == SCHEMA_VERSION ||
            fail_with(error, ERROR_UNAVAILABLE, "%s: an older agent set the schema's version back",
                      clickhouse->server));
}

static bool connect_destination(struct destination *destination, GError **error)
{
    return clickhouse_connect((struct clickhouse *)destination, error);
}

static void clickhouse_close(struct destination *destination)
{
    struct clickhouse *clickhouse = (struct clickhouse *)destination;
    http_free(clickhouse->http);
    g_free(clickhouse->server);
    g_free(clickhouse->database);
    g_hash_table_unref(clickhouse->sent_frames);
    g_hash_table_unref(clickhouse->sent_stacks);
    g_free(clickhouse);
}

static struct destination *clickhouse_open(const struct destination_options *options,
                                           enum store_access access, GError **error)
{
    /* Neither message repeats the URL, which may hold a password. */
    if (strpbrk(options->location, "@?")) {
        g_set_error(error, COMMAND_ERROR, ERROR_INVALID,
                    "the store's URL may hold no user, password or parameters, since anyone can "
                    "see it with ps; use --credentials FILE");
        return NULL;
    }
    g_autoptr(GRegex) form =
        g_regex_new("^(https?://[^/#\\s]+)/?([a-z0-9_]*)/?$", G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GMatchInfo) parts = NULL;
    if (!g_str_is_ascii(options->location) || !g_regex_match(form, options->location, 0, &parts)) {
        g_set_error(error, COMMAND_ERROR, ERROR_INVALID,
                    "the store's URL must be http[s]://HOST:PORT[/DATABASE], where DATABASE is "
                    "letters, digits and underscores");
        return NULL;
    }
    struct http *http = http_new(options, error);
    if (!http)
        return NULL;
    g_autofree char *database = g_match_info_fetch(parts, 2);
    struct clickhouse *clickhouse = g_new(struct clickhouse, 1);
    *clickhouse = (struct clickhouse){
        .store = {{connect_destination, clickhouse_write, clickhouse_close, false},
                  clickhouse_sum,
                  clickhouse_total,
                  clickhouse_name},
        .http = http,
        .server = g_match_info_fetch(parts, 1),
        .database = g_strdup(*database ? database : "unspool"),
        .access = access,
        .insert_limit = FIRST_INSERT_LIMIT,
        .say = options->say,
        .sent_frames = g_hash_table_new(NULL, NULL),
        .sent_stacks = g_hash_table_new(NULL, NULL),
    };
    return &clickhouse->store.destination;
}

static bool is_url(const char *location)
{
    return strstr(location, "://") != NULL;
}

const struct destination_type clickhouse_type = {is_url, clickhouse_open, .is_store = true};
