/* Writes the values of DuckDB's vectors as JSON. */
#pragma once

#include "common/base/buffer.h"
#include "loader/parquet/duckdb.h"

/* Strings, integers, lists, structs and maps stay what they are. Bytes are written as a string, for
 * the reader to check. Any other value becomes false, which no reader takes for text or a number.
 */
void append_value(Buffer *out, const DuckDb *duck, DuckHandle vector, uint64_t row);

/* What precedes the index-th member's value in an object. */
void append_key(Buffer *out, Bytes key, uint64_t index);
