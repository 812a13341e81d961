/* The CPU back end's matrix products beside oneDNN's and OpenBLAS's, on one thread, in turns.
 * One thread, because a threaded library call gives different bits at different thread counts. */
#include "kernels/device.h"

#include <cblas.h>
#include <dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 9, CONTESTANTS = 3 };

typedef struct {
    Device *device;
    int rows, in_width, out_width;
    float *in, *weight, *out, *d_in, *d_weight;
} Layer;

typedef void Sgemm(bool a_transposed, bool b_transposed, int m, int n, int k, const float *a,
                   const float *b, float beta, float *c);

static void onednn(bool at, bool bt, int m, int n, int k, const float *a, const float *b,
                   float beta, float *c) {
    dnnl_sgemm(at ? 'T' : 'N', bt ? 'T' : 'N', m, n, k, 1, a, at ? m : k, b, bt ? k : n, beta, c,
               n);
}

static void openblas(bool at, bool bt, int m, int n, int k, const float *a, const float *b,
                     float beta, float *c) {
    cblas_sgemm(CblasRowMajor, at ? CblasTrans : CblasNoTrans, bt ? CblasTrans : CblasNoTrans, m, n,
                k, 1, a, at ? m : k, b, bt ? k : n, beta, c, n);
}

/* The three products of a linear layer's forward and backward pass. */
static void run_layer(const Layer *l, Sgemm *sgemm) {
    if (sgemm) {
        sgemm(false, false, l->rows, l->out_width, l->in_width, l->in, l->weight, 0, l->out);
        sgemm(true, false, l->in_width, l->out_width, l->rows, l->in, l->out, 1, l->d_weight);
        sgemm(false, true, l->rows, l->in_width, l->out_width, l->out, l->weight, 0, l->d_in);
        return;
    }
    l->device->ops->linear_forward(l->device,
                                   &(LinearForward){l->rows, l->in_width, l->out_width, .in = l->in,
                                                    .weight = l->weight, .out = l->out});
    l->device->ops->linear_backward(l->device, &(LinearBackward){l->rows, l->in_width, l->out_width,
                                                                 .in = l->in, .weight = l->weight,
                                                                 .d_out = l->out, .d_in = l->d_in,
                                                                 .d_weight = l->d_weight});
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(Device *device, int M, int K, int N) {
    size_t in = (size_t)M * (size_t)K, weight = (size_t)K * (size_t)N, out = (size_t)M * (size_t)N;
    size_t count = 2 * in + 2 * weight + out;
    float *m = device->ops->allocate(device, count * sizeof *m);
    if (!m) return;
    for (size_t i = 0; i < count; i++) m[i] = (float)(i * 2654435761U % 1000) * 1e-4F - 0.05F;
    Layer layer = {device,
                   M,
                   K,
                   N,
                   m,
                   m + in,
                   m + in + weight,
                   m + in + weight + out,
                   m + 2 * in + weight + out};

    Sgemm *const contestants[CONTESTANTS] = {NULL, onednn, openblas};
    double flops = 6.0 * M * K * N, rates[CONTESTANTS][ROUNDS];
    int repeats = (int)(5e9 / flops) + 1;
    for (int round = 0; round < ROUNDS; round++)
        for (int c = 0; c < CONTESTANTS; c++) {
            double start = now();
            for (int i = 0; i < repeats; i++) run_layer(&layer, contestants[c]);
            rates[c][round] = flops * repeats / (now() - start) / 1e9;
        }
    printf("%5d x %4d x %4d", M, K, N);
    for (int c = 0; c < CONTESTANTS; c++) {
        qsort(rates[c], ROUNDS, sizeof **rates, ascending);
        printf(" %9.1f", rates[c][ROUNDS / 2]);
    }
    printf("\n");
    device->ops->release(device, m, count * sizeof *m);
}

int main(void) {
    static const int shapes[][3] = {{768, 128, 384},   {768, 128, 128},  {768, 512, 128},
                                    {2048, 384, 1536}, {256, 768, 3072}, {1024, 3072, 768}};
    const char *why = NULL;
    Device *device = device_open(&(DeviceRequest){.name = "cpu", .threads = 1}, &why);
    if (!device) {
        fprintf(stderr, "%s\n", why);
        return 1;
    }
    printf("Median GFLOP/s, %s; OpenBLAS runs its %s kernels\n", device->name,
           openblas_get_corename());
    printf(" rows     in    out  Millrace    oneDNN  OpenBLAS\n");
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        measure(device, shapes[i][0], shapes[i][1], shapes[i][2]);
    device_close(device);
    return 0;
}
