/* Usage: sqlite TRACE_FILE. Traces the system's SQLite from inside its allocator, where the stacks
 * are deep and keep changing. Prints the slowdown in percent, the events a second, and their
 * number.
 */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unspool.h>

enum { EVENTS_PER_SECOND = 100000, PAIRS = 1500, WARM_UP = 50 };

static const char work[] =
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, price REAL);"
    "CREATE INDEX by_customer ON orders(customer);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)"
    "  INSERT INTO orders SELECT i, 'customer ' || (i * 7 % 41), i * 1.5 FROM n;"
    "SELECT customer, sum(price), group_concat(id) FROM orders GROUP BY customer ORDER BY 2;"
    "SELECT id, rank() OVER (PARTITION BY customer ORDER BY price) FROM orders WHERE id % 3 = 0;"
    "UPDATE orders SET price = price * 2 WHERE id IN (SELECT max(id) FROM orders GROUP BY "
    "customer);"
    "SELECT json_group_array(upper(customer)) FROM orders WHERE customer LIKE '%1';"
    "DROP TABLE orders;";

static sqlite3_mem_methods allocator;
static double share, credit; /* of allocations that make an event */
static long allocations, events;

static void *traced_malloc(int size)
{
    allocations++;
    if ((credit += share) >= 1) {
        credit--;
        events++;
        unspool_trace_event("sqlite3_malloc");
    }
    return allocator.xMalloc(size);
}

/* CPU time, the kernel's included, so the writes count. */
static double run_work(sqlite3 *database)
{
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    if (sqlite3_exec(database, work, NULL, NULL, NULL) != SQLITE_OK)
        exit(EXIT_FAILURE);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &allocator);
    sqlite3_mem_methods traced = allocator;
    traced.xMalloc = traced_malloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &traced);
    sqlite3 *database;
    if (argc != 2 || sqlite3_open(":memory:", &database) || unspool_trace_start(argv[1]))
        return EXIT_FAILURE;

    double seconds[2] = {0}, warm_up = 0;
    for (int i = 0; i < WARM_UP; i++)
        warm_up += run_work(database);
    for (int i = 0; i < 2 * PAIRS; i++) {
        int is_traced = (i ^ i >> 1) & 1;
        share = is_traced * EVENTS_PER_SECOND * (warm_up + seconds[0] + seconds[1]) / allocations;
        seconds[is_traced] += run_work(database);
    }
    printf("%.2f %.0f %ld\n", (seconds[1] / seconds[0] - 1) * 100, events / seconds[0], events);
    return unspool_trace_stop() != 0;
}
