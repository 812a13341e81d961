/* Cells of CSV and TSV that a spreadsheet shows as text. */
#pragma once

#include "common/base/buffer.h"

/* Whether a spreadsheet would run the text as a formula, in quotes or not. */
bool starts_as_formula(Bytes text);

/* For a guard that can be undone: the text is a formula after any apostrophes that it starts with.
 * Without those, "'=1" would read back as "=1". */
bool needs_reversible_guard(Bytes text);

/* The text of a cell that was guarded by that rule. */
Bytes cell_unguarded(Bytes cell);

/* `guarded` puts an apostrophe before the text, which keeps it from being run. */
void cell_append(Buffer *out, Bytes text, bool guarded, bool quoted);
