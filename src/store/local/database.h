/* SQLite, with its errors gathered in one place.
 *
 * After a failure every call does nothing and finds no rows, until database_end() reports it. So a
 * transaction is written straight through, and checked once.
 */
#pragma once

#include <glib.h>
#include <sqlite3.h>

#include "image/bytes.h"
#include "target/error.h"

/* Opens a file that exists. Sharing one in WAL mode needs a -shm file beside it. If that cannot be
 * made, `may_be_exclusive` opens it with an exclusive lock, or as immutable. */
struct database *database_open(const char *path, bool may_be_exclusive, GError **error);
void database_close(struct database *database);

/* Switches the file to WAL mode, which persists, so that readers and a writer don't block. */
void database_use_wal(struct database *database);

/* Checkpoints and truncates the WAL, as far as readers and the disk allow without waiting. */
void database_checkpoint(struct database *database);

/* A transaction lasts until the matching database_end(). They nest. */
void database_begin(struct database *database, bool writing);
/* Commits, or rolls back and reports the first failure. */
bool database_end(struct database *database, GError **error);

/* Records a failure of our own. The message follows the file's path. */
void database_fail(struct database *database, enum error_code code, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Runs statements that take no arguments. */
void database_script(struct database *database, const char *sql);

/* Starts a statement. `sql` must be a constant. Each letter of `types` takes an argument, which
 * must last while the statement runs: i is an int64_t, t a string, and b a struct bytes. */
sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...);
bool database_next(struct database *database, sqlite3_stmt *statement);

/* Runs a statement likewise. Returns the first column of its first row, or else 0. */
int64_t database_run(struct database *database, const char *sql, const char *types, ...);

/* How many rows the last statement changed, and the id of the last row inserted. */
int64_t database_changes(struct database *database);
int64_t database_last_id(struct database *database);

/* Each lasts until the next row. */
const char *column_text(sqlite3_stmt *statement, int column);
struct bytes column_bytes(sqlite3_stmt *statement, int column);
