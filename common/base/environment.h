/* Reading environment variables. An empty one counts as unset. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The value of the first of these that is set, or NULL. */
#define ENVIRONMENT(...) environment_first((const char *const[]){__VA_ARGS__, NULL})
const char *environment_first(const char *const *names);

/* Whether it is 1, true, yes or on. */
bool environment_is_true(const char *name);

/* Its value where that is a positive number. */
double environment_seconds(const char *name, double otherwise);
