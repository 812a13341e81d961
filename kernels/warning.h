/* A device's warning: one line for the user, which whoever opened the device shows. */
#pragma once

#include "kernels/ops.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Appends to a warning of WARNING_SIZE bytes, after "; ". What does not fit is cut off. */
__attribute__((format(printf, 2, 3))) static inline void warning_add(char *warning,
                                                                     const char *format, ...) {
    size_t used = strlen(warning);
    if (used > 0) snprintf(warning + used, WARNING_SIZE - used, "; ");
    used = strlen(warning);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning + used, WARNING_SIZE - used, format, arguments);
    va_end(arguments);
}
