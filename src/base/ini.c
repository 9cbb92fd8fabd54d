#include "base/ini.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <ini.h>

#include "base/buf.h"

/* inih cuts a title short one byte later. */
enum { LONGEST_LINE = 1 << 20, LONGEST_SECTION = 48 };

struct reader {
    ini_visitor *visit;
    void *context;
    struct error *err;
    bool failed;
};

static bool starts_comment(struct slice text)
{
    return text.len && (text.ptr[0] == ';' || text.ptr[0] == '#');
}

static bool strip(struct slice *value, struct error *err)
{
    struct slice rest = *value;
    if (rest.len && (rest.ptr[0] == '"' || rest.ptr[0] == '\'')) {
        char mark = rest.ptr[0];
        rest = slice_from(rest, 1);
        bool closed = slice_has_byte(rest, mark);
        *value = slice_split(&rest, mark);
        rest = slice_trim(rest);
        return (closed && (!rest.len || starts_comment(rest))) ||
               FAIL(err, "the value's quotes do not match");
    }
    size_t len = 0;
    while (len < rest.len &&
           !(starts_comment(slice_from(rest, len)) &&
             (len ? isspace((unsigned char)rest.ptr[len - 1]) : rest.ptr[0] == ';')))
        len++;
    *value = slice_trim(slice_head(rest, len));
    return true;
}

static bool expand(struct slice value, struct buf *out, struct error *err)
{
    while (value.len) {
        if (!slice_starts(value, SLICE("${"))) {
            buf_add_byte(out, value.ptr[0]);
            value = slice_from(value, 1);
            continue;
        }
        if (!slice_contains(value, SLICE("}")))
            return FAIL(err, "${ has no }");
        char *name = slice_dup(slice_trim(slice_from(slice_split(&value, '}'), 2)));
        const char *text = getenv(name);
        if (text)
            buf_add(out, slice_of(text));
        else
            error_set(err, "the environment variable %s is not set", quote(slice_of(name)).text);
        free(name);
        if (!text)
            return false;
    }
    return true;
}

static int on_pair(void *context, const char *section, const char *name, const char *text)
{
    struct reader *reader = context;
    struct slice value = slice_of(text);
    struct buf expanded = {0};
    reader->failed =
        (strlen(section) > LONGEST_SECTION &&
         !FAIL(reader->err, "a section's title has at most %d bytes", LONGEST_SECTION)) ||
        !strip(&value, reader->err) || !expand(value, &expanded, reader->err) ||
        !reader->visit(reader->context, slice_trim(slice_of(section)), slice_of(name),
                       buf_slice(&expanded), reader->err);
    buf_deinit(&expanded);
    return !reader->failed;
}

bool ini_read(const char *path, ini_visitor *visit, void *context, struct error *err)
{
    ini_allow_multiline = false;
    ini_allow_inline_comments = false; /* it would find them inside quotes */
    ini_stop_on_first_error = true;
    ini_use_stack = false;
    ini_initial_alloc = ini_max_line = LONGEST_LINE;

    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL(err, "cannot read %s: %s", quote(slice_of(path)).text, strerror(errno));
    struct reader reader = {visit, context, err, false};
    int line = ini_parse_file(file, on_pair, &reader), cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return FAIL(err, "cannot read %s: %s", quote(slice_of(path)).text, strerror(cause));
    return line == 0 ||
           FAIL(err, "%s:%d: %s", quote(slice_of(path)).text, line,
                reader.failed ? err->text : "expected [section] or name = value, in UTF-8");
}
