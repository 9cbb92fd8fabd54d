/* A temporary file for a group of tests. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#include "unit.h"

static char scratch_path[] = "/tmp/keyfold-unit-XXXXXX";

static inline int scratch_create(void **state UNUSED)
{
    return close(mkstemp(scratch_path));
}

static inline int scratch_remove(void **state UNUSED)
{
    return unlink(scratch_path);
}

/* Replaces the file's contents, and returns its path. */
static inline const char *scratch_write_bytes(struct slice bytes)
{
    FILE *file = fopen(scratch_path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes.ptr, 1, bytes.len, file), bytes.len);
    assert_int_equal(fclose(file), 0);
    return scratch_path;
}

static inline const char *scratch_write(const char *text)
{
    return scratch_write_bytes(slice_of(text));
}
