/* A traced server: four workers answer requests that the main thread sends them over sockets.
 *
 *   cc -O2 -g -D_GNU_SOURCE server.c $(pkg-config --cflags --libs unspool) -o server
 *   ./server server.trace
 *   unspool report server.trace -o server.json      # for ui.perfetto.dev
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <unspool.h>

enum { WORKERS = 4, REQUESTS = 200, CACHE_SIZE = 32 };

struct worker {
    pthread_t thread;
    int sockets[2]; /* the worker's end, and the client's */
    long cache[CACHE_SIZE];
};

static long count_primes_below(long limit)
{
    unspool_trace_begin("count primes");
    long count = 0;
    for (long n = 2; n < limit; n++) {
        long divisor = 2;
        while (divisor * divisor <= n && n % divisor)
            divisor++;
        count += divisor * divisor > n;
    }
    unspool_trace_end();
    return count;
}

static long answer(struct worker *worker, int key)
{
    if (worker->cache[key])
        unspool_trace_event("cache hit");
    else
        worker->cache[key] = count_primes_below(100 + key * 200);
    return worker->cache[key];
}

static void *serve(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), "worker");
    for (int key; read(worker->sockets[0], &key, sizeof key) == sizeof key;) {
        char name[32];
        snprintf(name, sizeof name, "GET /primes/%d", key);
        unspool_trace_begin(name);
        long result = answer(worker, key);
        send(worker->sockets[0], &result, sizeof result, 0);
        unspool_trace_end();
    }
    return NULL;
}

static void send_requests(struct worker *workers)
{
    for (int i = 0; i < REQUESTS; i++) {
        int key = i * 7 % CACHE_SIZE, socket = workers[i % WORKERS].sockets[1];
        long result;
        unspool_trace_begin("request");
        send(socket, &key, sizeof key, 0);
        recv(socket, &result, sizeof result, MSG_WAITALL);
        unspool_trace_end();
    }
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "server.trace";
    if (unspool_trace_start(path) != 0) {
        perror(path);
        return EXIT_FAILURE;
    }
    static struct worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, workers[i].sockets) != 0 ||
            pthread_create(&workers[i].thread, NULL, serve, &workers[i]) != 0)
            return EXIT_FAILURE;
    send_requests(workers);
    for (int i = 0; i < WORKERS; i++) {
        close(workers[i].sockets[1]);
        pthread_join(workers[i].thread, NULL);
    }
    return unspool_trace_stop() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
