/* Statements, transactions and the first error. */
#include "store/database.h"

#include "store/store.h"

enum { BUSY_TIMEOUT_MS = 30000 };

struct database {
    sqlite3 *handle;
    char *path;
    GHashTable *statements; /* by the address of their text */
    unsigned depth;         /* of transactions */
    GError *error;
};

void database_fail(struct database *database, const char *format, ...)
{
    if (database->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    database->error = g_error_new_valist(STORE_ERROR, 0, format, arguments);
    va_end(arguments);
    g_prefix_error(&database->error, "%s: ", database->path);
}

static bool check(struct database *database, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    int system_error = sqlite3_system_errno(database->handle);
    if (system_error && (status == SQLITE_IOERR || status == SQLITE_CANTOPEN))
        database_fail(database, "%s", g_strerror(system_error));
    else
        database_fail(database, "%s", sqlite3_errmsg(database->handle));
    return false;
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

struct database *database_open(const char *path, GError **error)
{
    struct database *database = g_new0(struct database, 1);
    database->path = g_strdup(path);
    database->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    /* SQLite reads some relative names, such as ":memory:" and "file:x", as something else. */
    g_autofree char *plain = g_build_filename(g_path_is_absolute(path) ? "/" : ".", path, NULL);
    /* Even a reader may have to roll back what a killed writer left. */
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    if (!check(database, sqlite3_open_v2(plain, &database->handle, flags, NULL))) {
        g_propagate_error(error, g_steal_pointer(&database->error));
        database_close(database);
        return NULL;
    }
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    return database;
}

void database_close(struct database *database)
{
    g_hash_table_unref(database->statements);
    sqlite3_close(database->handle);
    g_clear_error(&database->error);
    g_free(database->path);
    g_free(database);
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
