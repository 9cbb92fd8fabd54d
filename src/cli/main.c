#include <signal.h>
#include <stdio.h>

#include "cli/cli.h"

static const struct subcommand program = {
    "",
    .summary = "a Redis proxy that packs small keys into a fraction of the memory",
    .children =
        (const struct subcommand *const[]){
            &analyze_subcommand, &serve_subcommand, &pack_subcommand, &unpack_subcommand,
            &flush_subcommand, &unpersist_subcommand, &spread_subcommand, &gather_subcommand,
            &tags_subcommand, &queue_subcommand, &verify_subcommand, &status_subcommand,
            &doctor_subcommand, NULL},
};

static const char *last_word(const struct subcommand *subcommand)
{
    const char *space = strrchr(subcommand->name, ' ');
    return space ? space + 1 : subcommand->name;
}

static void print_usage(const struct subcommand *parent, FILE *out)
{
    const char *space = *parent->name ? " " : "";
    int width = 0;
    fprintf(out, "keyfold%s%s: %s\n\nUsage: keyfold%s%s COMMAND [OPTIONS]\n\n", space, parent->name,
            parent->summary, space, parent->name);
    for (const struct subcommand *const *child = parent->children; *child; child++)
        width = MAX_OF(width, (*child)->operand ? (int)strlen((*child)->operand) : 0);
    for (const struct subcommand *const *child = parent->children; *child; child++)
        fprintf(out, "  %-9s %-*s %s\n", last_word(*child), width,
                (*child)->operand ? (*child)->operand : "", (*child)->summary);
    fprintf(out,
            "\n`keyfold%s%s COMMAND --help` gives a command's options, and `keyfold --version` "
            "the version.\n",
            space, parent->name);
}

static int run(const struct subcommand *subcommand, int argc, char **argv)
{
    struct arguments arguments;
    int status = arguments_parse(&arguments, subcommand, argc, argv);
    if (status < 0)
        status = subcommand->run ? subcommand->run(&arguments) : tool_run(subcommand, &arguments);
    arguments_deinit(&arguments);
    if (fflush(stdout) == 0)
        return status;
    perror("keyfold: cannot write the output");
    return EXIT_FAILURE;
}

static int choose(const struct subcommand *parent, int argc, char **argv)
{
    struct slice word = slice_of(argc > 1 ? argv[1] : "");
    for (const struct subcommand *const *child = parent->children; *child; child++)
        if (slice_is(word, last_word(*child)))
            return ((*child)->children ? choose : run)(*child, argc - 1, argv + 1);
    if (slice_is(word, "--version")) {
        puts("keyfold " KEYFOLD_VERSION);
        return EXIT_SUCCESS;
    }
    if (slice_is(word, "--help") || slice_is(word, "-h") || slice_is(word, "help")) {
        print_usage(parent, stdout);
        return EXIT_SUCCESS;
    }
    /* A flag out of place may hold a URL, and that a password. */
    if (slice_starts(word, SLICE("-")) || slice_contains(word, SLICE("@")))
        fputs("keyfold: the command comes first, and its options after it\n\n", stderr);
    else if (word.len)
        fprintf(stderr, "keyfold: unknown command '%s'\n\n", quote(word).text);
    print_usage(parent, stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    return choose(&program, argc, argv);
}
