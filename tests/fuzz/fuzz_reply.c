/* Input: a byte that sets the number of replies expected, one that sets the size of a read, and
 * what a server sends. */
#include "fuzz.h"
#include "resp/reply.h"
#include "resp/write.h"

enum { MOST_READS = 64 };

static enum resp_status receive(struct slice sent, size_t step, size_t count, size_t *len)
{
    struct resp_framer framer = {0};
    enum resp_status status = RESP_INCOMPLETE;
    for (size_t end = 0, reads = 0; status == RESP_INCOMPLETE && end < sent.len;) {
        end = ++reads < MOST_READS ? MIN_OF(end + step, sent.len) : sent.len;
        struct slice held = fence_new(slice_head(sent, end));
        status = resp_frame_replies(&framer, held, count, len);
        fence_free(held);
    }
    return status;
}

static void write_item(struct buf *out, struct resp_item item)
{
    if (item.type == RESP_NULL) {
        resp_add_null(out, out->len % 2);
    } else if (item.type == RESP_STRING) {
        resp_add_verbatim(out, item.text, out->len % 2);
    } else if (item.type == RESP_ERROR) {
        resp_add_header(out, '!', (int64_t)item.text.len);
        buf_add(out, item.text);
        buf_add(out, SLICE("\r\n"));
    } else {
        resp_add_header(out, item.type == RESP_INT ? ':' : '*', item.number);
    }
}

/* The items of a framed reply fill it exactly, and are the same once written out again. */
static void check_reply(struct slice reply)
{
    struct buf written = {0};
    struct slice rest = reply;
    for (int64_t left = 1; left; left--) {
        struct resp_item item = resp_next(&rest);
        assert(item.type != RESP_END && lies_within(item.text, reply));
        left += item.type == RESP_ARRAY ? item.number : 0;
        written.len %= 2;
        size_t start = written.len;
        write_item(&written, item);
        struct slice again = slice_from(buf_slice(&written), start);
        struct resp_item back = resp_next(&again);
        assert(back.type == item.type && back.number == item.number);
        assert(slice_equal(back.text, item.text) && !again.len);
    }
    assert(!rest.len && resp_is_error(reply) >= (resp_peek(reply).type == RESP_ERROR));
    buf_deinit(&written);
}

/* These are given replies of any shape. */
static void check_readers(struct slice reply)
{
    struct slice text = resp_peek(reply).text;
    assert(lies_within(resp_map_get(reply, "name"), reply));
    assert(lies_within(resp_info_field(text, "name"), text));
    assert(lies_within(resp_pair_field(text, ' ', "name"), text));
    assert(!resp_is_error_code(reply, "ASK") || slice_starts(text, SLICE("ASK")));
    assert(!resp_time_ms(reply) || reply.len > 4);
    while (reply.len) {
        size_t before = reply.len;
        resp_next(&reply);
        assert(reply.len < before);
    }
}

FUZZ(input)
{
    size_t count = 1 + take_byte(&input) % 4, step = 1 + take_byte(&input) % 16, len, piecewise;
    enum resp_status status = receive(input, input.len, count, &len);
    assert(receive(input, step, count, &piecewise) == status);
    check_readers(input);
    if (status != RESP_COMPLETE)
        return;
    assert(len == piecewise && len <= input.len);
    struct slice replies = slice_head(input, len);
    while (count--)
        check_reply(resp_take(&replies));
    assert(!replies.len);
}
