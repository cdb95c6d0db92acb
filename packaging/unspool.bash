# shellcheck shell=bash
# Bash completion for unspool. Commands and options are read from --help, so they stay current.

_unspool() {
    local cur prev words cword offset
    _init_completion || return

    if ((cword == 1)); then
        mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')" -- "$cur")
        return
    fi
    for ((offset = 2; offset < COMP_CWORD; offset++)); do
        if [[ ${COMP_WORDS[offset]} == -- ]]; then
            _command_offset $((offset + 1))
            return
        fi
    done

    if [[ $prev == -p || $prev == --pid ]]; then
        _pids
    elif [[ $cur == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$("$1" "${words[1]}" --help 2>/dev/null |
            sed -n 's/^ \{2,6\}\(-., \)\?\(--[a-z-]\+\).*/\2/p')" -- "$cur")
    else
        _filedir
    fi
} && complete -F _unspool unspool
