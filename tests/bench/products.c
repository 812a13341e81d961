/* The CPU back end's matmuls beside oneDNN's and OpenBLAS's, in turns. A threaded library call
 * gives different bits at different thread counts, so the libraries run as a back end would have to
 * run them: single-threaded, on tiles cut by the shape alone. */
#include "kernels/cpu/parallel.h"
#include "kernels/device.h"

#include <cblas.h>
#include <dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 9, LIBRARIES = 3 };

typedef struct {
    Device *device;
    int rows, in_width, out_width;
    float *in, *weight, *out, *d_in, *d_weight;
} Layer;

typedef struct Call {
    void (*library)(const struct Call *call);
    bool at, bt; /* transposed */
    int m, n, k;
    const float *a, *b;
    float beta, *c;
    int lda, ldb, ldc;
} Call;

typedef void Sgemm(const Call *call);

static void onednn(const Call *c) {
    dnnl_sgemm(c->at ? 'T' : 'N', c->bt ? 'T' : 'N', c->m, c->n, c->k, 1, c->a, c->lda, c->b,
               c->ldb, c->beta, c->c, c->ldc);
}

static void openblas(const Call *c) {
    cblas_sgemm(CblasRowMajor, c->at ? CblasTrans : CblasNoTrans, c->bt ? CblasTrans : CblasNoTrans,
                c->m, c->n, c->k, 1, c->a, c->lda, c->b, c->ldb, c->beta, c->c, c->ldc);
}

/* Four tiles, the fewest that suit 1, 2 and 4 threads. */
static void run_quarter(const void *argument, Chunk chunk) {
    Call c = *(const Call *)argument;
    c.lda = c.at ? c.m : c.k;
    c.ldb = c.bt ? c.k : c.n;
    c.ldc = c.n;
    c.m /= 2;
    c.n /= 2;
    int64_t i = chunk.index / 2 * c.m, j = chunk.index % 2 * c.n;
    c.a += i * (c.at ? 1 : c.lda);
    c.b += j * (c.bt ? c.ldb : 1);
    c.c += i * c.ldc + j;
    c.library(&c);
}

/* The three matmuls of a linear layer's forward and backward pass. */
static void run_layer(const Layer *l, Sgemm *sgemm) {
    const Call calls[] = {
        {sgemm, false, false, l->rows, l->out_width, l->in_width, l->in, l->weight, 0, l->out},
        {sgemm, true, false, l->in_width, l->out_width, l->rows, l->in, l->out, 1, l->d_weight},
        {sgemm, false, true, l->rows, l->in_width, l->out_width, l->out, l->weight, 0, l->d_in},
    };
    for (int i = 0; sgemm && i < 3; i++) cpu_run(l->device, 4, 1, run_quarter, &calls[i]);
    if (sgemm) return;
    l->device->ops->linear_forward(l->device, &(LinearForward){.rows = l->rows,
                                                               .in_width = l->in_width,
                                                               .out_width = l->out_width,
                                                               .in = l->in,
                                                               .weight = l->weight,
                                                               .out = l->out});
    l->device->ops->linear_backward(l->device, &(LinearBackward){.rows = l->rows,
                                                                 .in_width = l->in_width,
                                                                 .out_width = l->out_width,
                                                                 .in = l->in,
                                                                 .weight = l->weight,
                                                                 .d_out = l->out,
                                                                 .d_in = l->d_in,
                                                                 .d_weight = l->d_weight,
                                                                 .accumulate = true});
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
    Layer layer = {.device = device,
                   .rows = M,
                   .in_width = K,
                   .out_width = N,
                   .in = m,
                   .weight = m + in,
                   .out = m + in + weight,
                   .d_in = m + in + weight + out,
                   .d_weight = m + 2 * in + weight + out};

    Sgemm *const libraries[LIBRARIES] = {NULL, onednn, openblas};
    double flops = 6.0 * M * K * N, rates[LIBRARIES][ROUNDS];
    int repeats = (int)(5e9 / flops) + 1;
    for (int round = 0; round < ROUNDS; round++)
        for (int c = 0; c < LIBRARIES; c++) {
            double start = now();
            for (int i = 0; i < repeats; i++) run_layer(&layer, libraries[c]);
            rates[c][round] = flops * repeats / (now() - start) / 1e9;
        }
    printf("%5d x %4d x %4d", M, K, N);
    for (int c = 0; c < LIBRARIES; c++) {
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
    Device *device = device_open(&(DeviceRequest){.name = "cpu"}, &why);
    if (!device) {
        fprintf(stderr, "%s\n", why);
        return 1;
    }
    printf("Median GFLOP/s, %s, %d threads; OpenBLAS runs its %s kernels\n", device->name,
           device->threads, openblas_get_corename());
    printf(" rows     in    out  Millrace    oneDNN  OpenBLAS\n");
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        measure(device, shapes[i][0], shapes[i][1], shapes[i][2]);
    device_close(device);
    return 0;
}
