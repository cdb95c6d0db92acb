/* Usage: sqlite statements|allocations TRACE_FILE
 *
 * Traces the system's SQLite: with a span around each statement, as a server would, or from inside
 * its allocator, where each stack differs from the last. Prints the slowdown in percent, the events
 * a second, and their number.
 */
#include <sqlite3.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unspool.h>

enum { EVENTS_PER_SECOND = 100000, PAIRS = 1000, WARM_UP = 50, LOOKUPS = 200 };

static const char work[] =
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, price REAL);"
    "CREATE INDEX by_customer ON orders(customer);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)"
    "  INSERT INTO orders SELECT i, 'customer ' || (i * 7 % 41), i * 1.5 FROM n;"
    "SELECT customer, sum(price), group_concat(id) FROM orders GROUP BY customer ORDER BY 2;"
    "SELECT id, rank() OVER (PARTITION BY customer ORDER BY price) FROM orders WHERE id % 3 = 0;"
    "UPDATE orders SET price = price * 2 WHERE id IN (SELECT max(id) FROM orders GROUP BY "
    "customer);"
    "SELECT json_group_array(upper(customer)) FROM orders WHERE customer LIKE '%1';";

static sqlite3_mem_methods allocator;
static double share, credit; /* of the chances that are taken */
static long chances, events;
static bool is_traced;

/* Runs that are not traced make the same choices, so that only the events differ. */
static bool take_chance(int event_count)
{
    chances += event_count;
    if ((credit += share) < 1)
        return false;
    credit--;
    events += is_traced * event_count;
    return is_traced;
}

static void *traced_malloc(int size)
{
    if (take_chance(1))
        unspool_trace_event("sqlite3_malloc");
    return allocator.xMalloc(size);
}

static int on_statement(unsigned type, void *context, void *statement, void *detail)
{
    (void)context, (void)statement, (void)detail;
    static bool in_span;
    if (type == SQLITE_TRACE_STMT && (in_span = take_chance(2)))
        unspool_trace_begin("statement");
    else if (in_span)
        unspool_trace_end();
    return 0;
}

static void execute(sqlite3 *database, const char *statements)
{
    if (sqlite3_exec(database, statements, NULL, NULL, NULL) != SQLITE_OK)
        exit(EXIT_FAILURE);
}

/* CPU time, the kernel's included, so the writes count. */
static double run_work(sqlite3 *database)
{
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    execute(database, work);
    for (int i = 0; i < LOOKUPS; i++)
        execute(database, "SELECT price FROM orders WHERE customer = 'customer 7' LIMIT 1");
    execute(database, "DROP TABLE orders");
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    bool in_allocator = strcmp(argv[1], "allocations") == 0;
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &allocator);
    sqlite3_mem_methods traced = allocator;
    traced.xMalloc = traced_malloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, in_allocator ? &traced : &allocator);
    sqlite3 *database;
    if (sqlite3_open(":memory:", &database) || unspool_trace_start(argv[2]))
        return EXIT_FAILURE;
    if (!in_allocator)
        sqlite3_trace_v2(database, SQLITE_TRACE_STMT | SQLITE_TRACE_PROFILE, on_statement, NULL);

    double seconds[2] = {0}, warm_up = 0;
    for (int i = 0; i < WARM_UP; i++)
        warm_up += run_work(database);
    for (int i = 0; i < 2 * PAIRS; i++) {
        is_traced = (i ^ i >> 1) & 1;
        share = EVENTS_PER_SECOND * (warm_up + seconds[0] + seconds[1]) / chances;
        seconds[is_traced] += run_work(database);
    }
    printf("%.2f %.0f %ld\n", (seconds[1] / seconds[0] - 1) * 100, events / seconds[0], events);
    return unspool_trace_stop() != 0;
}
