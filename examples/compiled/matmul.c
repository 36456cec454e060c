/* Times a naive n x n matrix product, and prints the result as CSV. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    size_t n = argc > 1 ? strtoul(argv[1], NULL, 10) : 256;
    double *a = malloc(n * n * sizeof *a), *c = calloc(n * n, sizeof *c), checksum = 0;
    if (!a || !c) return 1;
    for (size_t i = 0; i < n * n; i++) a[i] = i % 7;

    puts("multiplying");
    double start = now();
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < n; k++)
            for (size_t j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * a[k * n + j];
    double seconds = now() - start;

    for (size_t i = 0; i < n * n; i++) checksum += c[i];
    printf("seconds,checksum\n%.9f,%.0f\n", seconds, checksum);
    return 0;
}
