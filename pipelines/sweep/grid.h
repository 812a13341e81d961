/* A sweep's arguments: the keys that it varies, and the settings that hold for every run.
 *
 * A list in brackets is swept. Where a key's own value is a list, a flat list is that one value,
 * and only a list with lists in it is swept. A Grid starts as {0}; free it after a failure too. */
#pragma once

#include "common/run/sweep_record.h"

typedef struct {
    /* Each is {"key", "assignments", "values"}, with an override and a setting_json for each value.
     */
    json_t *axes;
    json_t *fixed; /* overrides */
    size_t points;
    Buffer notes; /* lines on arguments that could have been meant otherwise */
} Grid;

bool grid_parse(Grid *grid, char *const *arguments, int count, Error *error);
void grid_free(Grid *grid);

/* Gives `settings` a point's values by key, and appends all its overrides to the array. The last
 * key varies fastest. */
void grid_point(const Grid *grid, size_t index, json_t *settings, json_t *overrides);

/* Appends text as a quoted YAML scalar. */
void yaml_append_quoted(Buffer *out, const char *text);
