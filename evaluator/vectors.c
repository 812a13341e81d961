#include "evaluator/vectors.h"

#include "common/base/files.h"
#include "common/data/stores/npy.h"
#include "kernels/precision.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool vectors_resize(Vectors *v, int64_t rows, int64_t width, Error *error) {
    free(v->values);
    v->rows = rows;
    v->width = width;
    v->values = calloc((size_t)rows + 1, (size_t)width * sizeof(float));
    return v->values || FAIL_MEMORY(error);
}

void vectors_free(Vectors *v) {
    free(v->values);
    *v = (Vectors){0};
}

static float number_at(const char *values, int width, int64_t index) {
    union {
        uint16_t half;
        float single;
        double twice;
    } number;
    memcpy(&number, values + index * width, (size_t)width);
    float wide = width == sizeof(double) ? (float)number.twice : number.single;
    if (width == sizeof(uint16_t)) precision_to_float(PRECISION_FP16, &wide, &number.half, 1);
    return wide;
}

static bool copy_matrix(Vectors *v, Bytes file, const char *name, Error *error) {
    Npy npy;
    if (!npy_parse(file, name, &npy, error)) return false;
    if (npy.kind != 'f' || npy.width == 1 || npy.dimensions != 2 || npy.rows == 0 ||
        npy.columns == 0)
        return FAIL(error, BAD_INPUT, "%s must be a matrix of floats, with a row for each sentence",
                    name);
    if (!vectors_resize(v, npy.rows, npy.columns, error)) return false;
    for (int64_t r = 0; r < v->rows; r++)
        for (int64_t c = 0; c < v->width; c++) {
            vector_at(v, r)[c] = number_at(file.data + npy.offset, npy.width,
                                           npy.by_columns ? c * v->rows + r : r * v->width + c);
            if (!isfinite(vector_at(v, r)[c]))
                return FAIL(error, BAD_INPUT,
                            "%s: row %" PRId64 " (from 0) has a value that is not finite", name, r);
        }
    return true;
}

bool vectors_load(Vectors *v, const char *path, Error *error) {
    SCOPED(mapping_close) Mapping file = {0};
    return mapping_open(&file, path, error) && copy_matrix(v, file.bytes, path_short(path), error);
}

double vector_dot(const float *a, const float *b, int64_t width) {
    double sum = 0;
    for (int64_t c = 0; c < width; c++) sum += (double)a[c] * b[c];
    return sum;
}

void vectors_normalise(const Vectors *v) {
    for (int64_t r = 0; r < v->rows; r++) {
        float *row = vector_at(v, r);
        const double length = sqrt(vector_dot(row, row, v->width));
        for (int64_t c = 0; length > 0 && c < v->width; c++) row[c] = (float)(row[c] / length);
    }
}
