/* Stands in for libFuzzer: gives a target each seed in a file, and each beginning of one. A seed is
 * a line, in which \r, \n, \\ and \xNN stand for bytes. */
#include <stdio.h>

#include "fuzz.h"

static void unescape(struct slice line, struct buf *seed)
{
    while (line.len) {
        int byte = take_byte(&line), escape = byte == '\\' ? take_byte(&line) : 0;
        if (escape == 'x') {
            char digits[3] = {(char)take_byte(&line)};
            digits[1] = (char)take_byte(&line);
            byte = (int)strtol(digits, NULL, 16);
        }
        buf_add_byte(seed, escape == 'r' ? '\r' : escape == 'n' ? '\n' : byte);
    }
}

int main(int argc, char **argv)
{
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file) {
        fprintf(stderr, "usage: %s FILE.seeds\n", argv[0]);
        return 2;
    }
    char *line = NULL;
    size_t room = 0, seeds = 0;
    for (; getline(&line, &room, file) > 0; seeds++) {
        struct buf seed = {0};
        fprintf(stderr, "%s", line);
        unescape((struct slice){line, strcspn(line, "\n")}, &seed);
        for (size_t len = 0; len <= seed.len; len++) {
            struct slice input = fence_new(slice_head(buf_slice(&seed), len));
            LLVMFuzzerTestOneInput((const uint8_t *)input.ptr, input.len);
            fence_free(input);
        }
        buf_deinit(&seed);
    }
    free(line);
    fclose(file);
    return seeds == 0;
}
