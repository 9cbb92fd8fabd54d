/* INI files as people write them. A value may be quoted, may be followed by a comment that starts
 * with ; or # after a space, and has each ${NAME} replaced from the environment. One thread at a
 * time. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

typedef bool ini_visitor(void *context, struct slice section, struct slice name, struct slice value,
                         struct error *err);

/* Errors start with the file and line, and never quote a value. */
MUST_CHECK bool ini_read(const char *path, ini_visitor *visit, void *context, struct error *err);
