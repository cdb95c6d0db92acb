/* Independent jobs on threads. */
#include "symbols/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

struct job_queue {
    parallel_job_fn *run;
    void *context;
    size_t count;
    atomic_size_t next_job;
    atomic_uint next_worker;
};

static void take_jobs(struct job_queue *queue, unsigned worker)
{
    for (size_t job; (job = queue->next_job++) < queue->count;)
        queue->run(queue->context, job, worker);
}

static void *help(void *argument)
{
    struct job_queue *queue = argument;
    take_jobs(queue, ++queue->next_worker);
    return NULL;
}

static size_t start_helpers(struct job_queue *queue, size_t wanted, pthread_t *threads)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && (size_t)CPU_COUNT(&cpus) <= wanted)
        wanted = CPU_COUNT(&cpus) - 1;

    /* The host's signals are meant for its own threads. Faults must still reach its handlers. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    size_t started = 0;
    while (started < wanted && pthread_create(&threads[started], NULL, help, queue) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void usp_parallel(size_t count, size_t workers, parallel_job_fn *run, void *context)
{
    struct job_queue queue = {.run = run, .context = context, .count = count};
    workers = workers < count ? workers : count;
    workers = workers < MAX_WORKERS ? workers : MAX_WORKERS;
    pthread_t threads[MAX_WORKERS];
    size_t helpers = workers > 1 ? start_helpers(&queue, workers - 1, threads) : 0;
    take_jobs(&queue, 0);
    while (helpers)
        pthread_join(threads[--helpers], NULL);
}
