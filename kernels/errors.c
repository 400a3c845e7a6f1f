#include "errors.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char error_text[ERROR_BYTES];

const char *sampler_error(void) { return error_text; }

void set_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(error_text, sizeof error_text, format, values);
    va_end(values);
}
