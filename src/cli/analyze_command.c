/* The commands that `analyze` suggests, as lines to paste into a shell. */
#include <ctype.h>

#include "cli/analyze.h"

static bool all_are(struct slice word, const char *punctuation)
{
    for (size_t i = 0; i < word.len; i++)
        if (!isalnum((unsigned char)word.ptr[i]) &&
            !slice_has_byte(slice_of(punctuation), word.ptr[i]))
            return false;
    return true;
}

static bool is_printable(struct slice word)
{
    for (size_t i = 0; i < word.len; i++)
        if (!isprint((unsigned char)word.ptr[i]))
            return false;
    return true;
}

/* $'...' keeps other bytes off the terminal, and still gives them to keyfold. */
static void add_word(struct buf *line, struct slice word)
{
    bool bare = word.len && all_are(word, "-_./:@,+"), printable = is_printable(word);
    buf_add(line, bare ? SLICE(" ") : printable ? SLICE(" '") : SLICE(" $'"));
    for (size_t i = 0; i < word.len; i++) {
        unsigned char byte = (unsigned char)word.ptr[i];
        if (printable && byte == '\'')
            buf_add(line, SLICE("'\\''"));
        else if (printable || (isprint(byte) && byte != '\'' && byte != '\\'))
            buf_add_byte(line, byte);
        else
            buf_printf(line, "\\%03o", byte);
    }
    if (!bare)
        buf_add_byte(line, '\'');
}

static void add_setting(struct buf *line, const struct target *target, struct slice name,
                        struct slice value)
{
    buf_add(line, SLICE(" --"));
    for (size_t i = 0; i < name.len; i++)
        buf_add_byte(line, name.ptr[i] == '_' ? '-' : name.ptr[i]);
    if (slice_is(name, "redis") && (target->authenticates || slice_has_byte(value, '@')))
        buf_add(line, SLICE(" \"$KEYFOLD_REDIS\""));
    else if (slice_is(name, "sentinel_password"))
        buf_add(line, SLICE(" \"$SENTINEL_PASSWORD\""));
    else
        add_word(line, value);
}

json_t *analyze_command(const struct analysis *analysis, const struct arguments *arguments,
                        const char *verb, struct slice operand, const struct bag *excludes)
{
    const struct bag *settings = &arguments->source.overrides;
    bool like_an_option = slice_starts(operand, SLICE("-"));
    struct buf line = {0};
    buf_printf(&line, "keyfold %s", verb);
    if (!like_an_option)
        add_word(&line, operand);
    for (size_t i = 0; excludes && i < bag_count(excludes); i++) {
        buf_add(&line, SLICE(" --exclude"));
        add_word(&line, bag_at(excludes, i));
    }
    if (arguments->source.file) {
        buf_add(&line, SLICE(" --config"));
        add_word(&line, slice_of(arguments->source.file));
    }
    for (size_t i = 0; i + 1 < bag_count(settings); i += 2)
        add_setting(&line, analysis->backend->options.target, bag_at(settings, i),
                    bag_at(settings, i + 1));
    if (like_an_option) {
        buf_add(&line, SLICE(" --"));
        add_word(&line, operand);
    }
    json_t *command = json_string(buf_text(&line));
    buf_deinit(&line);
    return command;
}
