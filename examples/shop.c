/* A small server with the faults that docs/recipes.md hunts down. It knows nothing of unspool.
 *
 *   cc -O2 -g -pthread shop.c -o shop
 *   ./shop [slower|crash|hang]
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

enum { WORKERS = 3, ORDERS = 100 };

static const char *fault = "";
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, stock = PTHREAD_MUTEX_INITIALIZER;
static char *volatile last_receipt;

static inline void compute(int steps)
{
    for (volatile int i = 0; i < steps; i++)
        continue;
}

static NOINLINE void parse_order(void)
{
    compute(strcmp(fault, "slower") == 0 ? 3000000 : 500000);
}

static NOINLINE void find_price(void)
{
    compute(2000000);
}

static NOINLINE void make_receipt(int order)
{
    last_receipt = order == 42 && strcmp(fault, "crash") == 0 ? NULL : malloc(4096);
    *last_receipt = '\0';
}

static NOINLINE void write_ledger(void)
{
    pthread_mutex_lock(&ledger);
    usleep(2000); /* stands for a slow disk */
    pthread_mutex_lock(&stock);
    pthread_mutex_unlock(&stock);
    if (pthread_mutex_unlock(&ledger) != 0)
        abort();
}

static NOINLINE void count_stock(void)
{
    pthread_mutex_lock(&stock);
    usleep(100000);
    if (pthread_mutex_lock(&ledger) != 0)
        abort();
}

static void *serve(void *unused)
{
    for (int order = 0; order < ORDERS; order++) {
        parse_order();
        find_price();
        make_receipt(order);
        write_ledger();
    }
    return unused;
}

int main(int argc, char **argv)
{
    fault = argc > 1 ? argv[1] : "";
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, serve, NULL);
    if (strcmp(fault, "hang") == 0)
        count_stock();
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    return 0;
}
