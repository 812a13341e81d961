#include "kernels/neighbours.h"
#include "kernels/reference/reference.h"

void reference_keep_nearest(const KeepNearest *op) {
    for (int64_t r = 0; r < op->rows; r++)
        for (int64_t c = 0; c < op->columns; c++) {
            const float cosine = op->cosines[r * op->columns + c];
            offer_neighbour(op->of_rows + r * op->row_k, op->row_k, cosine, op->first_column + c);
            offer_neighbour(op->of_columns + c * op->column_k, op->column_k, cosine,
                            op->first_row + r);
        }
}
