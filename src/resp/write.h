/* Appending RESP to a buffer. `resp3` chooses the form where the two versions differ. */
#pragma once

#include "base/buf.h"

#define RESP_OK SLICE("+OK\r\n")

/* A line of `kind` and a number: the start of an aggregate or of a bulk string, or an integer. */
static inline void resp_add_header(struct buf *out, char kind, int64_t number)
{
    char *at = buf_reserve(out, INT_TEXT_MAX + 3);
    size_t len = 1;
    if (number < 0 || number > 99) {
        len += int_to_text(number, at + 1);
    } else {
        at[1] = (char)('0' + number / 10);
        len += number > 9;
        at[len++] = (char)('0' + number % 10);
    }
    at[0] = kind;
    at[len] = '\r';
    at[len + 1] = '\n';
    out->len += len + 2;
}

static inline void resp_add_array(struct buf *out, size_t count)
{
    resp_add_header(out, '*', (int64_t)count);
}

static inline void resp_add_int(struct buf *out, int64_t value)
{
    resp_add_header(out, ':', value);
}

static inline void resp_add_bulk(struct buf *out, struct slice bytes)
{
    resp_add_header(out, '$', (int64_t)bytes.len);
    buf_add(out, bytes);
    buf_add(out, SLICE("\r\n"));
}

static inline void resp_add_text(struct buf *out, const char *text)
{
    resp_add_bulk(out, slice_of(text));
}

void resp_add_bulk_int(struct buf *out, int64_t value);
void resp_add_null(struct buf *out, bool resp3);
void resp_add_map(struct buf *out, size_t pairs, bool resp3);
void resp_add_push(struct buf *out, size_t count, bool resp3);
void resp_add_verbatim(struct buf *out, struct slice text, bool resp3);

/* The text starts with its code, such as ERR. Line breaks in it become spaces. */
void resp_add_error(struct buf *out, const char *format, ...) PRINTF_LIKE(2);
void resp_add_verror(struct buf *out, const char *format, va_list args);

void resp_add_args(struct buf *out, const struct slice *args, size_t count);
/* A command from words separated by single spaces. A word may be a placeholder, which takes one
 * argument whatever bytes that holds: %s a C string, %b a slice, %i an int64_t. */
void resp_add_command(struct buf *out, const char *words, ...);
void resp_add_vcommand(struct buf *out, const char *words, va_list args);
