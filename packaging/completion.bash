# shellcheck shell=bash
# Bash completion for keyfold. It knows only what --help tells it.

_keyfold() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 help depth=1 choices
    # A word leads one level down for as long as the help lists commands.
    while
        help=$("$program" "${COMP_WORDS[@]:1:depth-1}" --help 2>/dev/null) || return 0
        choices=$(sed -n '/^  keyfold /d; /^Usage: .* COMMAND /,$s/^  \([a-z][a-z-]*\) .*/\1/p' \
            <<<"$help")
        [[ $choices ]] && ((depth < COMP_CWORD))
    do ((depth++)); done

    # Bash makes three words of --name=value.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    if [[ $choices ]]; then
        [[ $word != -* ]] || choices='--help --version'
    elif [[ $help == *$'\n'"  $previous FILE "* ||
        ($word != -* && ${help%%$'\n'*} == *FILE*) ]]; then
        compopt -o default 2>/dev/null
    elif [[ $help != *$'\n'"  $previous "[A-Z]* && ${COMP_WORDS[1]} != help ]]; then
        choices=$(sed -n 's/^  \(--[a-z-]*\) .*/\1/p' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -F _keyfold keyfold
