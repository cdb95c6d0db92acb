/* Connections, statements, transactions and the first error. */
#include "store/local/database.h"

#include <unistd.h>

#include "store/store.h"

enum { BUSY_TIMEOUT_MS = 30000, RETRY_MS = 10 };

/* secure_delete would copy every freed page to the WAL, just when the disk is short of space. The
 * systemd service has no writable temporary directory. */
static const char settings[] =
    "PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY";

struct database {
    sqlite3 *handle;
    char *path;
    GHashTable *statements; /* by the address of their text */
    unsigned depth;         /* of transactions */
    GError *error;
    bool lacks_index;
};

void database_fail(struct database *database, enum error_code code, const char *format, ...)
{
    if (database->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    database->error = g_error_new_valist(COMMAND_ERROR, code, format, arguments);
    va_end(arguments);
    g_prefix_error(&database->error, "%s: ", database->path);
}

/* Whether the WAL index, the -shm file, could not be created. */
static bool is_lack_of_index(int cause)
{
    return cause == SQLITE_IOERR_SHMOPEN || cause == SQLITE_IOERR_SHMSIZE;
}

static bool check(struct database *database, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    database->lacks_index |= is_lack_of_index(sqlite3_extended_errcode(database->handle));
    int system_error = sqlite3_system_errno(database->handle);
    if (system_error && (status == SQLITE_IOERR || status == SQLITE_CANTOPEN))
        database_fail(database, ERROR_IO, "%s", g_strerror(system_error));
    else
        database_fail(database, ERROR_IO, "%s", sqlite3_errmsg(database->handle));
    return false;
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

/* Replaces the connection. A URI also makes a path such as ":memory:" an ordinary file. */
static int connect_with(struct database *database, const char *parameters)
{
    g_hash_table_remove_all(database->statements);
    sqlite3_close(database->handle);
    g_autofree char *escaped = g_uri_escape_string(database->path, NULL, false);
    g_autofree char *uri = g_strconcat("file:", g_path_is_absolute(database->path) ? "" : "./",
                                       escaped, parameters, NULL);
    /* Even a reader may have to recover what a killed writer left. */
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_URI;
    int status = sqlite3_open_v2(uri, &database->handle, flags, NULL);
    if (status != SQLITE_OK)
        return status;
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    return sqlite3_exec(database->handle, settings, NULL, NULL, NULL);
}

/* Falls back to a WAL index in memory, or on a read-only disk to opening the file as immutable. */
static int connect_without_shm(struct database *database)
{
    int status = sqlite3_exec(database->handle, "PRAGMA schema_version", NULL, NULL, NULL);
    int cause = sqlite3_extended_errcode(database->handle);
    if (is_lack_of_index(cause))
        return connect_with(database, "?vfs=unix-excl");
    g_autofree char *log = g_strconcat(sqlite3_db_filename(database->handle, "main"), "-wal", NULL);
    if ((status == SQLITE_CANTOPEN || cause == SQLITE_READONLY_DIRECTORY) && access(log, F_OK) != 0)
        return connect_with(database, "?immutable=1");
    return status;
}

struct database *database_open(const char *path, bool may_be_exclusive, GError **error)
{
    struct database *database = g_new0(struct database, 1);
    database->path = g_strdup(path);
    database->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    if (check(database, connect_with(database, "")) &&
        (!may_be_exclusive || check(database, connect_without_shm(database))))
        return database;
    g_propagate_error(error, g_steal_pointer(&database->error));
    database_close(database);
    return NULL;
}

void database_close(struct database *database)
{
    g_hash_table_unref(database->statements);
    sqlite3_close(database->handle);
    g_clear_error(&database->error);
    g_free(database->path);
    g_free(database);
}

void database_use_wal(struct database *database)
{
    /* This turns a read lock into a write lock, for which SQLite will not wait. */
    int64_t deadline = g_get_monotonic_time() + BUSY_TIMEOUT_MS * G_TIME_SPAN_MILLISECOND;
    for (;; sqlite3_sleep(RETRY_MS)) {
        int status = sqlite3_exec(database->handle, "PRAGMA journal_mode = WAL", NULL, NULL, NULL);
        if (status != SQLITE_BUSY || g_get_monotonic_time() > deadline) {
            check(database, status);
            return;
        }
    }
}

void database_checkpoint(struct database *database)
{
    sqlite3_busy_timeout(database->handle, 0);
    sqlite3_wal_checkpoint_v2(database->handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
}

void database_script(struct database *database, const char *sql)
{
    if (!database->error)
        check(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

void database_begin(struct database *database, bool writing)
{
    if (database->depth++ == 0)
        database_script(database, writing ? "BEGIN IMMEDIATE" : "BEGIN");
}

bool database_end(struct database *database, GError **error)
{
    if (--database->depth > 0) {
        if (database->error)
            g_propagate_error(error, g_error_copy(database->error));
        return !database->error;
    }
    /* A statement that was left midway would hold its lock. */
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(database->handle, each));)
        sqlite3_reset(each);
    database_script(database, "COMMIT");
    if (!database->error)
        return true;
    sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    g_propagate_error(error, g_steal_pointer(&database->error));
    /* SQLite would keep a lock that blocks readers that have no -shm file. */
    if (database->lacks_index)
        connect_with(database, "");
    database->lacks_index = false;
    return false;
}

static int bind_argument(sqlite3_stmt *statement, int index, char type, va_list *arguments)
{
    if (type == 'i')
        return sqlite3_bind_int64(statement, index, va_arg(*arguments, int64_t));
    if (type == 't')
        return sqlite3_bind_text(statement, index, va_arg(*arguments, const char *), -1, NULL);
    struct bytes blob = va_arg(*arguments, struct bytes);
    return sqlite3_bind_blob64(statement, index, blob.data, blob.size, NULL);
}

static sqlite3_stmt *start(struct database *database, const char *sql, const char *types,
                           va_list *arguments)
{
    if (database->error)
        return NULL;
    sqlite3_stmt *statement = g_hash_table_lookup(database->statements, sql);
    if (!statement) {
        if (!check(database, sqlite3_prepare_v2(database->handle, sql, -1, &statement, NULL)))
            return NULL;
        g_hash_table_insert(database->statements, (void *)sql, statement);
    }
    sqlite3_reset(statement);
    for (int i = 0; types[i]; i++)
        check(database, bind_argument(statement, i + 1, types[i], arguments));
    return statement;
}

sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...)
{
    va_list arguments;
    va_start(arguments, types);
    sqlite3_stmt *statement = start(database, sql, types, &arguments);
    va_end(arguments);
    return statement;
}

bool database_next(struct database *database, sqlite3_stmt *statement)
{
    if (database->error)
        return false;
    int status = sqlite3_step(statement);
    return check(database, status) && status == SQLITE_ROW;
}

int64_t database_run(struct database *database, const char *sql, const char *types, ...)
{
    va_list arguments;
    va_start(arguments, types);
    sqlite3_stmt *statement = start(database, sql, types, &arguments);
    va_end(arguments);
    int64_t value = database_next(database, statement) ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_reset(statement);
    return value;
}

int64_t database_changes(struct database *database)
{
    return database->error ? 0 : sqlite3_changes(database->handle);
}

int64_t database_last_id(struct database *database)
{
    return sqlite3_last_insert_rowid(database->handle);
}

const char *column_text(sqlite3_stmt *statement, int column)
{
    const unsigned char *text = sqlite3_column_text(statement, column);
    return text ? (const char *)text : "";
}

struct bytes column_bytes(sqlite3_stmt *statement, int column)
{
    const uint8_t *data = sqlite3_column_blob(statement, column);
    return (struct bytes){data, sqlite3_column_bytes(statement, column)};
}
