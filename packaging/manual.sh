#!/bin/bash
# manual.sh KEYFOLD OUTPUT: writes the compressed man page, with the commands and options that
# KEYFOLD's own help gives.
set -euo pipefail
keyfold=$1 output=$2
source=$(dirname "$0")/keyfold.1.scd

# Turns lines of help into scdoc's markup.
mark_up() {
    sed -E -e 's/[\\*_]/\\&/g' \
        -e 's/^Usage: keyfold (.*) \[OPTIONS\]$/## \1\n/' \
        -e 's/^  (--[a-z-]+) ([A-Z][^ ]*) +(.*)/*\1* _\2_\n\t\3\n/' \
        -e 's/^  (--[a-z-]+) +(.*)/*\1*\n\t\2\n/' \
        -e 's/^  (.*)/\n\t\1/'
}

# describe COMMAND...: the help of that command, or of each that is under it.
describe() {
    local help children child
    help=$("$keyfold" "$@" --help)
    children=$(sed -n '/^  keyfold /d; /^Usage: .* COMMAND /,$s/^  \([a-z][a-z-]*\) .*/\1/p' \
        <<<"$help")
    [[ $children ]] || printf '%s\n\n' "$help"
    for child in $children; do describe "$@" "$child"; done
}

commands=$(describe)
shared=$(describe serve | grep '^  --' | grep -Fx -f <(describe status))
{
    sed '/^@HELP@$/,$d' "$source"
    printf '# OPTIONS\n\nEvery command takes these.\n\n'
    mark_up <<<"$shared"
    printf '# COMMANDS\n\n'
    grep -Fxv -e "$shared" <<<"$commands" | mark_up
    sed '1,/^@HELP@$/d' "$source"
} | cat -s | scdoc | gzip -9n >"$output"
