#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

enum { COLUMNS_PER_TASK = 64 };

static void forward_rows(const void *argument, Chunk rows) {
    const EmbedForward *op = argument;
    for (int64_t r = rows.first; r < rows.end; r++) {
        const float *tokens = op->token_table, *positions = op->position_table;
        float *out = (float *)op->out + r * op->width;
        row_copy(out, 1, tokens + op->tokens[r] * op->width, op->width);
        if (positions) row_add(out, 1, positions + op->positions[r] * op->width, op->width);
        if (op->type) row_add(out, 1, op->type, op->width);
    }
}

void ISA(embed_forward)(Device *device, const EmbedForward *op) {
    cpu_run(device, op->rows, rows_per_task(op->width), forward_rows, op);
}

/* Rows share tokens, so tasks divide the columns and each adds the rows in order. */
static void backward_columns(const void *argument, Chunk columns) {
    const EmbedBackward *op = argument;
    int64_t count = columns.end - columns.first;
    for (int64_t r = 0; r < op->rows; r++) {
        const float *d_out = (const float *)op->d_out + r * op->width + columns.first;
        if (op->tokens[r] != op->padding_id)
            row_add(op->d_token_table + op->tokens[r] * op->width + columns.first, 1, d_out, count);
        if (op->d_position_table)
            row_add(op->d_position_table + op->positions[r] * op->width + columns.first, 1, d_out,
                    count);
        if (op->d_type) row_add(op->d_type + columns.first, 1, d_out, count);
    }
}

void ISA(embed_backward)(Device *device, const EmbedBackward *op) {
    cpu_run(device, op->width, COLUMNS_PER_TASK, backward_columns, op);
}
