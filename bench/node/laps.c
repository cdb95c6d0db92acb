/* The same as laps.cjs, in C. */
#include <stdio.h>
#include <time.h>

static __attribute__((noinline)) unsigned descend(int depth)
{
    volatile unsigned sum = 0;
    if (depth)
        return descend(depth - 1) + sum;
    for (unsigned i = 0; i < 1500000; i++)
        sum = sum * 31 + i;
    return sum;
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(void)
{
    double least = 1e9;
    for (int lap = 0; lap < 150; lap++) {
        double start = now_us();
        descend(100);
        double took = now_us() - start;
        least = took < least ? took : least;
    }
    printf("%f\n", least);
    return 0;
}
