#include "base/ini.h"

#include "scratch.h"

static bool record(void *lines, struct slice section, struct slice name, struct slice value,
                   struct error *err)
{
    buf_printf(lines, "%.*s.%.*s=<%.*s>", SLICE_ARG(section), SLICE_ARG(name), SLICE_ARG(value));
    return !slice_is(name, "refuse") || FAIL(err, "the visitor refuses");
}

static void expect_pairs(const char *text, const char *expected)
{
    struct buf lines = {0};
    struct error err;
    if (!ini_read(scratch_write(text), record, &lines, &err))
        fail_msg("%s", err.text);
    assert_string_equal(buf_text(&lines), expected);
    buf_deinit(&lines);
}

static void expect_error(const char *text, const char *after_path)
{
    struct buf lines = {0};
    struct error err;
    assert_false(ini_read(scratch_write(text), record, &lines, &err));
    assert_true(slice_starts(slice_of(err.text), slice_of(scratch_path)));
    assert_string_equal(err.text + strlen(scratch_path), after_path);
    buf_deinit(&lines);
}

TEST(files_from_any_editor_are_read)
{
    expect_pairs("", "");
    expect_pairs("[s]\na=1", "s.a=<1>");
    expect_pairs("\xef\xbb\xbf[s]\r\n\r\na = 1\r\nb = \"2\"\r\n", "s.a=<1>s.b=<2>");
    expect_pairs("  [ S ]\n\tA\t=\tx y \n    b =\n[t]\nc = d=e\n", "S.A=<x y>S.b=<>t.c=<d=e>");
}

TEST(comments_start_a_line_or_follow_a_space)
{
    expect_pairs("; a=1\n  # b=2\n[s] ; why\nc = 3 ; why\nd = 4\t# why\n", "s.c=<3>s.d=<4>");
    expect_pairs("a = x;y#z\nb = ; nothing\nc = #secret\n", ".a=<x;y#z>.b=<>.c=<#secret>");
}

TEST(quotes_keep_spaces_and_comment_marks)
{
    expect_pairs("a = \" x ; y \" ; why\nb = 'say \"hi\" #1'\nc = \"\"\nd = it's\n",
                 ".a=< x ; y >.b=<say \"hi\" #1>.c=<>.d=<it's>");
}

TEST(long_lines_are_whole)
{
    struct buf value = {0}, text = {0}, expected = {0};
    add_repeated(&value, "0123456789", 10000);
    buf_printf(&text, "a = %s\nb = 2\n", buf_text(&value));
    buf_printf(&expected, ".a=<%s>.b=<2>", buf_text(&value));
    expect_pairs(buf_text(&text), buf_text(&expected));
    buf_deinit(&value);
    buf_deinit(&text);
    buf_deinit(&expected);
}

TEST(variables_are_replaced_once_and_taken_literally)
{
    setenv("KF_ODD", "\"a ; ${KF_EMPTY}", 1);
    setenv("KF_EMPTY", "", 1);
    expect_pairs("a = ${KF_ODD}!${KF_EMPTY}\n", ".a=<\"a ; ${KF_EMPTY}!>");
    expect_pairs("a = \"x${ KF_EMPTY }y\"\nb = $KF_ODD$\nc = 1 ; ${\n",
                 ".a=<xy>.b=<$KF_ODD$>.c=<1>");
}

TEST(errors_give_the_line_and_no_value)
{
    unsetenv("KF_UNSET");
    expect_error("a = 1\n\nb = secret${KF_UNSET}\n",
                 ":3: the environment variable KF_UNSET is not set");
    expect_error("a = ${secret\n", ":1: ${ has no }");
    expect_error("a = \"secret\n", ":1: the value's quotes do not match");
    expect_error("a = 'sec'ret\n", ":1: the value's quotes do not match");
    expect_error("[s]\r\nsecret\r\n", ":2: expected [section] or name = value, in UTF-8");
    expect_error("[s\n", ":1: expected [section] or name = value, in UTF-8");
    expect_error("refuse = secret\nb = ${\n", ":1: the visitor refuses");
}

TEST(an_unreadable_file_is_an_error)
{
    struct error err;
    assert_false(ini_read("/dev/null/keyfold.ini", record, NULL, &err));
    assert_string_equal(err.text, "cannot read /dev/null/keyfold.ini: Not a directory");
    assert_false(ini_read("/", record, NULL, &err));
    assert_string_equal(err.text, "cannot read /: Is a directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_from_any_editor_are_read),
        cmocka_unit_test(comments_start_a_line_or_follow_a_space),
        cmocka_unit_test(quotes_keep_spaces_and_comment_marks),
        cmocka_unit_test(long_lines_are_whole),
        cmocka_unit_test(variables_are_replaced_once_and_taken_literally),
        cmocka_unit_test(errors_give_the_line_and_no_value),
        cmocka_unit_test(an_unreadable_file_is_an_error),
    };
    return cmocka_run_group_tests(tests, scratch_create, scratch_remove);
}
