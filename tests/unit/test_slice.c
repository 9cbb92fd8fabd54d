#include "base/slice.h"

#include <inttypes.h>
#include <stdio.h>

#include "unit.h"

TEST(words_match_whole_and_in_any_case)
{
    assert_true(slice_is(SLICE("gEt"), "GET"));
    assert_true(slice_is((struct slice){0}, ""));
    assert_false(slice_is(SLICE("ge"), "get"));
    assert_false(slice_is(SLICE("gets"), "get"));
    assert_false(slice_is(SLICE("get\0"), "get"));
}

TEST(searches_see_past_a_zero_byte)
{
    assert_true(slice_contains(SLICE("a\0bc"), SLICE("bc")));
    assert_false(slice_contains(SLICE("a\0bc"), SLICE("ab")));
    assert_false(slice_contains((struct slice){0}, SLICE("a")));
    assert_true(slice_starts(SLICE("a\0b"), SLICE("a\0")));
    assert_false(slice_starts(SLICE("a\0b"), SLICE("a\0c")));
    assert_false(slice_starts(SLICE("a"), SLICE("a\0")));
}

TEST(order_is_by_unsigned_bytes_and_then_length)
{
    static const struct slice sorted[] = {{0},         BYTES("\0"), BYTES("a"),   BYTES("a\0"),
                                          BYTES("ab"), BYTES("b"),  BYTES("\x80")};
    for (size_t i = 0; i < COUNT_OF(sorted); i++)
        for (size_t j = 0; j < COUNT_OF(sorted); j++) {
            int order = slice_compare(sorted[i], sorted[j]);
            assert_int_equal(order < 0, i < j);
            assert_int_equal(order > 0, i > j);
            assert_int_equal(slice_equal(sorted[i], sorted[j]), i == j);
        }
}

TEST(trim_takes_white_space_off_both_ends)
{
    assert_bytes(slice_trim(SLICE(" \t a b\r\n")), "a b");
    assert_bytes(slice_trim(SLICE(" \n")), "");
    assert_bytes(slice_trim(SLICE("\xa0x\0")), "\xa0x\0");
}

TEST(split_keeps_empty_parts_and_is_safe_past_the_end)
{
    struct slice rest = SLICE("a,,bc");
    assert_bytes(slice_split(&rest, ','), "a");
    assert_bytes(slice_split(&rest, ','), "");
    assert_bytes(rest, "bc");
    assert_bytes(slice_split(&rest, ','), "bc");
    assert_bytes(slice_split(&rest, ','), "");
}

TEST(integers_are_those_of_redis)
{
    static const char *const refused[] = {"",
                                          "-",
                                          "-0",
                                          "00",
                                          "007",
                                          "-07",
                                          "+1",
                                          " 1",
                                          "1 ",
                                          "1.0",
                                          "1e3",
                                          "0x1",
                                          "--1",
                                          "1/",
                                          "1:",
                                          "9223372036854775808",
                                          "-9223372036854775809",
                                          "9999999999999999999",
                                          "18446744073709551617"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_int_equal(slice_int_or(fenced(slice_of(refused[i])), 42), 42);
    assert_int_equal(slice_int_or(SLICE("0"), 42), 0);
    assert_int_equal(slice_int_or(SLICE("-1"), 42), -1);
    assert_int_equal(slice_int_or(SLICE("9223372036854775807"), 42), INT64_MAX);
    assert_int_equal(slice_int_or(SLICE("-9223372036854775808"), 42), INT64_MIN);
}

TEST(integers_are_written_and_read_as_printf_has_them)
{
    uint64_t seed = 1;
    for (int turn = 0; turn < 5000; turn++) {
        int64_t number = turn ? (int64_t)draw(&seed) >> turn % 64 : INT64_MIN, read;
        char expected[32], text[INT_TEXT_MAX];
        snprintf(expected, sizeof(expected), "%" PRId64, number);
        struct slice written = {text, int_to_text(number, text)};
        assert_slice(written, slice_of(expected));
        assert_true(slice_to_int(written, &read));
        assert_int_equal(read, number);
    }
}

TEST(quote_escapes_what_is_not_printable)
{
    assert_string_equal(quote(SLICE("a ~\r\n\0\x1b\x7f\xff")).text,
                        "a ~\\x0d\\x0a\\x00\\x1b\\x7f\\xff");
}

TEST(quote_cuts_long_text_between_escapes)
{
    for (size_t plain = 188; plain <= 200; plain++) {
        struct buf text = {0};
        add_repeated(&text, "a", plain);
        add_repeated(&text, "\xff", 10);
        struct quoted quoted = quote(buf_slice(&text));
        assert_string_equal(quoted.text + strspn(quoted.text, "a"), plain == 188   ? "\\xff\\xff..."
                                                                    : plain <= 192 ? "\\xff..."
                                                                                   : "...");
        buf_deinit(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_match_whole_and_in_any_case),
        cmocka_unit_test(searches_see_past_a_zero_byte),
        cmocka_unit_test(order_is_by_unsigned_bytes_and_then_length),
        cmocka_unit_test(trim_takes_white_space_off_both_ends),
        cmocka_unit_test(split_keeps_empty_parts_and_is_safe_past_the_end),
        cmocka_unit_test(integers_are_those_of_redis),
        cmocka_unit_test(integers_are_written_and_read_as_printf_has_them),
        cmocka_unit_test(quote_escapes_what_is_not_printable),
        cmocka_unit_test(quote_cuts_long_text_between_escapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
