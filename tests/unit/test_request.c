#include "resp/request.h"

#include "resp/write.h"
#include "unit.h"

static const struct resp_limits member = {1 << 20, true}, stranger = {1 << 20, false};

/* Parses `input` as it would arrive: `first` bytes, and then `step` at a time. Appends "[arg|arg|]"
 * for each request, and at the end an error, or "..." if bytes are left over. */
static void transcribe(struct slice input, struct resp_limits limits, size_t first, size_t step,
                       struct buf *out)
{
    struct resp_parser parser = {0};
    struct resp_command command = {0};
    struct error err;
    for (size_t start = 0, end = first, len; start < input.len;) {
        struct slice arrived = fenced(slice_from(slice_head(input, end), start));
        enum resp_status status = resp_frame_request(&parser, arrived, limits, &len, &err);
        if (status == RESP_INCOMPLETE && end < input.len) {
            end += step;
            continue;
        }
        if (status != RESP_COMPLETE ||
            !resp_command_load(&command, slice_head(arrived, len), &err)) {
            buf_add(out, slice_of(status == RESP_INCOMPLETE ? "..." : err.text));
            break;
        }
        buf_add_byte(out, '[');
        VEC_FOREACH (arg, command.args) {
            buf_add(out, *arg);
            buf_add_byte(out, '|');
        }
        buf_add_byte(out, ']');
        start += len;
    }
    resp_command_deinit(&command);
}

/* A short input is cut at every point, and a long one at a few. */
static void expect_within(struct resp_limits limits, struct slice input, struct slice expected)
{
    size_t step = 1 + input.len / 200;
    struct buf out = {0};
    transcribe(input, limits, 0, step, &out);
    assert_slice(buf_slice(&out), expected);
    for (size_t cut = 0; cut <= input.len; cut += step) {
        out.len = 0;
        transcribe(input, limits, cut, input.len, &out);
        assert_slice(buf_slice(&out), expected);
    }
    buf_deinit(&out);
}

#define EXPECT(input, expected) expect_within(member, SLICE(input), SLICE(expected))
#define EXPECT_ERROR(input, cause) EXPECT(input, "Protocol error: " cause)

TEST(arrays_hold_any_bytes)
{
    EXPECT("*3\r\n$3\r\nSET\r\n$0\r\n\r\n$10\r\n\r\n\0*1\r\n$\xff \r\n",
           "[SET||\r\n\0*1\r\n$\xff |]");
    EXPECT("*1\r\n$1\r\na\r\nb c\r\n*1\r\n$1\r\nd\r\n*1\r\n$1\r\ne\r", "[a|][b|c|][d|]...");
}

TEST(empty_requests_have_no_arguments)
{
    EXPECT("*0\r\n*-1\r\n*-9223372036854775808\r\n\r\n\n \t\r\nPING\n", "[][][][][][][PING|]");
}

TEST(inline_words_are_quoted_as_in_redis)
{
    EXPECT("  SET\tk   v \r\n", "[SET|k|v|]");
    EXPECT("\"a b\" '' \"\" 'c \"d\"'\n", "[a b|||c \"d\"|]");
    EXPECT("\"\\n\\r\\t\\b\\a\\\\\\\"\\q\"\n", "[\n\r\t\b\a\\\"q|]");
    EXPECT("\"\\x00\\xfF\\x4g\\x4\"\n", "[\0\xffx4gx4|]");
    EXPECT("'it\\'s \\n\\x41' a\\n\n", "[it's \\n\\x41|a\\n|]");
    EXPECT("a\"b c\"\n", "[ab c|]");
    EXPECT_ERROR("\"a\n", "unbalanced quotes in request");
    EXPECT_ERROR("'a\\'\n", "unbalanced quotes in request");
    EXPECT_ERROR("\"a\\\n", "unbalanced quotes in request");
    EXPECT_ERROR("\"a\"b\n", "unbalanced quotes in request");
}

TEST(an_inline_command_becomes_an_array)
{
    struct resp_command command = {0};
    struct error err;
    assert_true(resp_command_load(&command, SLICE("GET 'a b'\r\n"), &err));
    assert_bytes(buf_slice(&command.raw), "*2\r\n$3\r\nGET\r\n$3\r\na b\r\n");
    resp_command_deinit(&command);
}

TEST(malformed_arrays_get_the_errors_of_redis)
{
    EXPECT_ERROR("*\r\n", "invalid multibulk length");
    EXPECT_ERROR("*01\r\n", "invalid multibulk length");
    EXPECT_ERROR("*+1\r\n", "invalid multibulk length");
    EXPECT_ERROR("*1\rx", "invalid multibulk length");
    EXPECT_ERROR("*2147483648\r\n", "invalid multibulk length");
    EXPECT_ERROR("*18446744073709551617\r\n", "invalid multibulk length");
    EXPECT_ERROR("*1\r\n:1\r\n", "expected '$', got ':'");
    EXPECT_ERROR("*1\r\n$-1\r\n", "invalid bulk length");
    EXPECT_ERROR("*1\r\n$01\r\n", "invalid bulk length");
    EXPECT_ERROR("*1\r\n$1x\r\n", "invalid bulk length");
    EXPECT_ERROR("*1\r\n$1\r\nab\r\n", "invalid CRLF in request");
}

TEST(a_blank_line_in_place_of_an_argument_is_refused_at_once)
{
    struct resp_parser parser = {0};
    struct error err;
    size_t len;
    assert_int_equal(resp_frame_request(&parser, SLICE("*1\r\n\r\n"), member, &len, &err),
                     RESP_INVALID);
    assert_mentions(err.text, "expected '$'");
}

TEST(limits_apply_before_the_data_arrives)
{
    EXPECT("*2147483647\r\n$1048576\r\n", "...");
    EXPECT_ERROR("*1\r\n$1048577\r\n", "invalid bulk length");
    expect_within(stranger, SLICE("*10\r\n$16384\r\n"), SLICE("..."));
    expect_within(stranger, SLICE("*11\r\n"),
                  SLICE("Protocol error: unauthenticated multibulk length"));
    expect_within(stranger, SLICE("*1\r\n$16385\r\n"),
                  SLICE("Protocol error: unauthenticated bulk length"));
}

TEST(lines_end_within_64_kib)
{
    static const char *const cases[][2] = {
        {"GET ", "Protocol error: too big inline request"},
        {"*", "Protocol error: too big mbulk count string"},
        {"*1\r\n$", "Protocol error: too big bulk count string"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf input = {0};
        buf_add(&input, slice_of(cases[i][0]));
        add_repeated(&input, "1", 65536);
        expect_within(member, slice_head(buf_slice(&input), 65536), SLICE("..."));
        expect_within(member, buf_slice(&input), slice_of(cases[i][1]));
        buf_deinit(&input);
    }
}

TEST(damaged_input_reads_the_same_however_it_is_cut)
{
    uint64_t seed = 1;
    struct buf input = {0}, whole = {0};
    for (int turn = 0; turn < 1000; turn++) {
        input.len = whole.len = 0;
        if (turn % 2)
            resp_add_command(&input, "SET %i value", (int64_t)turn);
        draw_text(&seed, turn % 3 ? "*$01-\r\n\n \"'\\xa" : NULL, 1 + draw_below(&seed, 16),
                  &input);
        input.ptr[draw_below(&seed, input.len)] = "*$019-\r\n"[draw_below(&seed, 9)];
        transcribe(buf_slice(&input), member, input.len, 1, &whole);
        expect_within(member, buf_slice(&input), buf_slice(&whole));
    }
    buf_deinit(&input);
    buf_deinit(&whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrays_hold_any_bytes),
        cmocka_unit_test(empty_requests_have_no_arguments),
        cmocka_unit_test(inline_words_are_quoted_as_in_redis),
        cmocka_unit_test(an_inline_command_becomes_an_array),
        cmocka_unit_test(malformed_arrays_get_the_errors_of_redis),
        cmocka_unit_test(a_blank_line_in_place_of_an_argument_is_refused_at_once),
        cmocka_unit_test(limits_apply_before_the_data_arrives),
        cmocka_unit_test(lines_end_within_64_kib),
        cmocka_unit_test(damaged_input_reads_the_same_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
