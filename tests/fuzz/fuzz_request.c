/* Input: a byte that sets the limits, one that sets the size of a read, and what a client sends. */
#include "fuzz.h"
#include "resp/reply.h"
#include "resp/write.h"

enum { MOST_READS = 64 };

/* What is forwarded is exactly what was understood, so Redis cannot read it another way. */
static void check_command(const struct resp_command *command, struct resp_limits limits,
                          bool inlined)
{
    struct buf written = {0};
    VEC_FOREACH (arg, command->args) {
        assert(lies_within(*arg, buf_slice(&command->raw)));
        assert(inlined || (int64_t)arg->len <= limits.max_bulk);
    }
    resp_add_args(&written, command->args.items, command->args.count);
    assert(!command->args.count || slice_equal(buf_slice(&written), buf_slice(&command->raw)));

    struct resp_parser parser = {0};
    struct error err;
    size_t len;
    limits = (struct resp_limits){INT32_MAX, true};
    assert(resp_frame_request(&parser, buf_slice(&written), limits, &len, &err) == RESP_COMPLETE);
    assert(len == written.len);
    buf_deinit(&written);
}

/* Writes down the requests that `sent` holds, and the error that ends them, if it arrives `step`
 * bytes at a time. */
static void receive(struct slice sent, size_t step, struct resp_limits limits, struct buf *story)
{
    struct resp_parser parser = {0};
    struct resp_command command = {0};
    struct error err;
    enum resp_status status = RESP_INCOMPLETE;
    for (size_t start = 0, end = 0, reads = 0; status != RESP_INVALID && end < sent.len;) {
        end = ++reads < MOST_READS ? MIN_OF(end + step, sent.len) : sent.len;
        struct slice held = fence_new(slice_from(slice_head(sent, end), start)), rest = held;
        size_t len;
        while ((status = resp_frame_request(&parser, rest, limits, &len, &err)) == RESP_COMPLETE) {
            assert(len > 0 && len <= rest.len);
            if (!resp_command_load(&command, slice_head(rest, len), &err)) {
                status = RESP_INVALID;
                break;
            }
            check_command(&command, limits, rest.ptr[0] != '*');
            buf_add(story, buf_slice(&command.raw));
            rest = slice_from(rest, len);
            start += len;
        }
        fence_free(held);
    }
    if (status == RESP_INVALID)
        resp_add_error(story, "ERR %s", err.text);
    resp_command_deinit(&command);
}

FUZZ(input)
{
    unsigned choice = take_byte(&input);
    struct resp_limits limits = {choice & 2 ? 8 : 512 << 20, choice & 1};
    size_t step = 1 + take_byte(&input) % 16;
    struct buf whole = {0}, pieces = {0};
    receive(input, input.len, limits, &whole);
    receive(input, step, limits, &pieces);
    assert(slice_equal(buf_slice(&whole), buf_slice(&pieces)));
    buf_deinit(&whole);
    buf_deinit(&pieces);
}
