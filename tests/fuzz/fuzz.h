/* What the fuzz targets share. A target is one function, which libFuzzer or replay.c calls with
 * each input, and which aborts if a property does not hold. */
#pragma once

#include <assert.h>

#include "base/buf.h"
#include "base/mem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ(input)                                                                                \
    static void fuzz(struct slice input);                                                          \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)                                   \
    {                                                                                              \
        fuzz((struct slice){(const char *)data, size});                                            \
        return 0;                                                                                  \
    }                                                                                              \
    static void fuzz(struct slice input)

/* A copy that ends where its allocation does, so that AddressSanitizer sees a read past the end. */
static inline struct slice fence_new(struct slice bytes)
{
    char *block = mem_new(1 + bytes.len);
    if (bytes.len)
        memcpy(block + 1, bytes.ptr, bytes.len);
    return (struct slice){block + 1, bytes.len};
}

static inline void fence_free(struct slice fenced)
{
    free((char *)fenced.ptr - 1);
}

/* 0 if there is none left. */
static inline unsigned char take_byte(struct slice *rest)
{
    unsigned char byte = rest->len ? (unsigned char)rest->ptr[0] : 0;
    *rest = slice_from(*rest, rest->len > 0);
    return byte;
}

static inline bool lies_within(struct slice part, struct slice whole)
{
    return !part.len || (part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len);
}

/* Whether it can go to a terminal or a log as it is. */
static inline bool is_printable(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}
