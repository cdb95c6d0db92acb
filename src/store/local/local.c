/* Opens and creates the local store. docs/continuous.md describes its schema. */
#include "store/local/local.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "store/local/database.h"

#define APPLICATION_ID 0x756e7370 /* "unsp" */

static const char schema[] =
    "CREATE TABLE frames (id INTEGER PRIMARY KEY, key INTEGER NOT NULL UNIQUE,"
    " function TEXT, file TEXT, module TEXT, kind INTEGER, inlined INTEGER);"
    "CREATE TABLE stacks (id INTEGER PRIMARY KEY, key INTEGER NOT NULL UNIQUE,"
    " process TEXT, cut_reason TEXT, frames BLOB);"
    "CREATE TABLE series (id INTEGER PRIMARY KEY, labels BLOB NOT NULL UNIQUE);"
    "CREATE TABLE batches (id INTEGER PRIMARY KEY, time INTEGER, run INTEGER,"
    " end INTEGER, next INTEGER, period_ns INTEGER, UNIQUE (time, run));"
    "CREATE TABLE samples (batch INTEGER REFERENCES batches ON DELETE CASCADE, series INTEGER,"
    " total INTEGER, seconds INTEGER, lost INTEGER, counts BLOB, UNIQUE (batch, series));"
    "CREATE TABLE sweeps (count INTEGER, time INTEGER);"
    "INSERT INTO sweeps VALUES (0, 0);";

static const char set_application_id[] = "PRAGMA application_id = " G_STRINGIFY(APPLICATION_ID);

void local_mark_current(struct database *database)
{
    g_autofree char *sql = g_strdup_printf("PRAGMA user_version = %d", SCHEMA_VERSION);
    if (database_run(database, "PRAGMA user_version", "") < SCHEMA_VERSION)
        database_script(database, sql);
}

/* SQLite would let everyone read a file that it made. The WAL inherits the file's mode. */
static bool create_privately(const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    int fd = -1;
    if (g_mkdir_with_parents(folder, 0700) == 0)
        fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    else if (errno != EEXIST || access(path, W_OK) != 0)
        return fail_with(error, ERROR_IO, "cannot write to %s: %s", path, g_strerror(errno));
    return true;
}

/* The write-ahead log's index is shared memory, so hosts that share a file would corrupt it. A file
 * that has no log is not in use, and is safe to read anywhere. */
static bool check_file_system(const char *path, enum store_access how, GError **error)
{
    static const uint32_t networked[] = {NFS_SUPER_MAGIC,       SMB_SUPER_MAGIC,
                                         AFS_FS_MAGIC,          0xff534d42 /* CIFS */,
                                         0xfe534d42 /* SMB2 */, 0x00c36400 /* Ceph */};
    g_autofree char *log = g_strconcat(path, "-wal", NULL);
    struct statfs status;
    if ((how == STORE_READ && access(log, F_OK) != 0) || statfs(path, &status) != 0)
        return true;
    for (size_t i = 0; i < G_N_ELEMENTS(networked); i++)
        if ((uint32_t)status.f_type == networked[i])
            return fail_with(error, ERROR_UNSUPPORTED,
                             "%s is on a network file system, where SQLite's log is unsafe; give "
                             "--store or --spool a path on a local disk",
                             path);
    return true;
}

static bool is_blank(struct database *database)
{
    return database_run(database, "SELECT count(*) = 0 FROM sqlite_master", "");
}

/* An agent that was killed as it started leaves a blank file, so a reader may do this too. */
static bool create_schema(struct database *database, GError **error)
{
    database_script(database, "PRAGMA auto_vacuum = INCREMENTAL");
    database_begin(database, true);
    if (is_blank(database)) {
        database_script(database, schema);
        database_script(database, set_application_id);
        local_mark_current(database);
    }
    return database_end(database, error);
}

static bool check_schema(struct database *database, GError **error)
{
    database_begin(database, false);
    int64_t version = database_run(database, "PRAGMA user_version", "");
    if (database_run(database, "PRAGMA application_id", "") != APPLICATION_ID)
        database_fail(database, ERROR_INVALID,
                      "this is some other program's database; give --store another path");
    else if (version < SCHEMA_WITH_CPU_ONLY || version > SCHEMA_VERSION)
        database_fail(database, ERROR_UNSUPPORTED,
                      "its schema is version %d, and this unspool knows %d; upgrade it",
                      (int)version, SCHEMA_VERSION);
    return database_end(database, error);
}

/* Changes nothing in a file that is not ours. */
static bool prepare(struct database *database, enum store_access access, GError **error)
{
    if ((is_blank(database) && !create_schema(database, error)) || !check_schema(database, error))
        return false;
    if (access == STORE_WRITE)
        database_use_wal(database);
    database_begin(database, false);
    return database_end(database, error);
}

static struct database *open_database(const char *path, enum store_access access, GError **error)
{
    struct database *database = database_open(path, true, error);
    if (!database)
        return NULL;
    bool ready = prepare(database, access, error);
    if (ready && access == STORE_READ)
        return database;
    /* A writer is long-lived, so on a full disk it must not take the exclusive lock. */
    database_close(database);
    return ready ? database_open(path, false, error) : NULL;
}

static void local_close(struct destination *destination)
{
    struct local *local = (struct local *)destination;
    database_close(local->database);
    g_hash_table_unref(local->frame_ids);
    g_hash_table_unref(local->stack_ids);
    g_free(local);
}

struct local *local_open(const char *path, enum store_access access, GError **error)
{
    if ((access == STORE_WRITE && !create_privately(path, error)) ||
        !check_file_system(path, access, error))
        return NULL;
    struct database *database = open_database(path, access, error);
    if (!database)
        return NULL;
    if (access == STORE_READ)
        database_begin(database, false);

    struct local *local = g_new(struct local, 1);
    *local = (struct local){
        .store = {{NULL, local_write, local_close, false}, local_sum, local_total, local_name},
        .database = database,
        .frame_ids = g_hash_table_new(NULL, NULL),
        .stack_ids = g_hash_table_new(NULL, NULL),
    };
    return local;
}

static struct destination *open_destination(const struct destination_options *options,
                                            enum store_access access, GError **error)
{
    return (struct destination *)local_open(options->location, access, error);
}

const struct destination_type local_type = {.open = open_destination, .is_store = true};
