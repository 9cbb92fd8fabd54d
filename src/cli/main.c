#include <signal.h>
#include <stdio.h>

#include "cli/cli.h"

static const struct subcommand *const subcommands[] = {
    &analyze_subcommand, &serve_subcommand,     &pack_subcommand,   &unpack_subcommand,
    &flush_subcommand,   &unpersist_subcommand, &spread_subcommand, &gather_subcommand,
    &verify_subcommand,  &status_subcommand,    &doctor_subcommand,
};

static void print_usage(FILE *out)
{
    fputs("keyfold: a Redis proxy that packs small keys into a fraction of the memory\n\n"
          "Usage: keyfold COMMAND [OPTIONS]\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        fprintf(out, "  %-9s %-9s %s\n", subcommands[i]->name,
                subcommands[i]->operand ? subcommands[i]->operand : "", subcommands[i]->summary);
    fputs("\n`keyfold COMMAND --help` gives a command's options, and `keyfold --version` the "
          "version.\n",
          out);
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

int main(int argc, char **argv)
{
    struct slice word = slice_of(argc > 1 ? argv[1] : "");
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        if (slice_is(word, subcommands[i]->name))
            return run(subcommands[i], argc - 1, argv + 1);
    if (slice_is(word, "--version")) {
        puts("keyfold " KEYFOLD_VERSION);
        return EXIT_SUCCESS;
    }
    if (slice_is(word, "--help") || slice_is(word, "-h") || slice_is(word, "help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    /* A flag out of place may hold a URL, and that a password. */
    if (slice_starts(word, SLICE("-")) || slice_contains(word, SLICE("@")))
        fputs("keyfold: the command comes first, and its options after it\n\n", stderr);
    else if (word.len)
        fprintf(stderr, "keyfold: unknown command '%s'\n\n", quote(word).text);
    print_usage(stderr);
    return EXIT_USAGE;
}
