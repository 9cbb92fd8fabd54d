/* The one error convention: a function that can fail returns false or NULL, and has then filled
 * the caller's `struct error` with a sentence for a person. */
#pragma once

#include <stdbool.h>

#include "base/attributes.h"

struct error {
    char text[1024];
};

/* The arguments may include err->text, to put context around it. */
void error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* return FAIL(err, "cannot %s", what); */
#define FAIL(err, ...) (error_set(err, __VA_ARGS__), false)
