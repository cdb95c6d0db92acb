/* Usage: pairs THREADS ROUNDS
 * Prints the nanoseconds for a malloc and its free, in the slowest thread's best of several passes.
 * Every thread replaces a few hundred live blocks of 16 to 256 bytes, from the same stack.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LIVE = 256, PASSES = 7, MOST_THREADS = 64 };

static long rounds;
static pthread_barrier_t in_step;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void *work(void *result)
{
    void *volatile blocks[LIVE] = {0};
    double best = 1e9;
    for (int pass = 0; pass < PASSES; pass++) {
        pthread_barrier_wait(&in_step);
        double start = now_ns();
        for (long i = 0; i < rounds; i++) {
            free(blocks[i % LIVE]);
            blocks[i % LIVE] = malloc(16 + i % 16 * 16);
        }
        pthread_barrier_wait(&in_step);
        double each = (now_ns() - start) / (double)rounds;
        best = each < best ? each : best;
    }
    *(double *)result = best;
    return NULL;
}

int main(int argc, char **argv)
{
    long count = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    rounds = strtol(argv[2], NULL, 10);
    pthread_barrier_init(&in_step, NULL, count);
    pthread_t threads[MOST_THREADS];
    double results[MOST_THREADS];
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, &results[i]);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%f\n", results[0]);
}
