/* Cells of CSV and TSV that a spreadsheet shows as text. */
#pragma once

#include "common/base/buffer.h"

/* Whether a spreadsheet would run the text as a formula, in quotes or not. */
bool starts_as_formula(Bytes text);

/* `guarded` puts an apostrophe before the text, which keeps it from being run. */
void cell_append(Buffer *out, Bytes text, bool guarded, bool quoted);
