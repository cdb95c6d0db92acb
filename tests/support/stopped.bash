# What the tests of dumps and of the ptrace sampler share: targets to start, wait for and end.
# shellcheck disable=SC2034 # TARGET is for the tests

# shellcheck source=tests/sources/record.bash
source "$UNSPOOL_SOURCE/tests/sources/record.bash"

TRACEE=$BATS_FILE_TMPDIR/tracee
TRANSFERS=$BATS_FILE_TMPDIR/transfers
STARTED=()

# build_tracee [COMPILER [ARGUMENT...]]
build_tracee() {
    "${1:-gcc}" -O2 -g -D_GNU_SOURCE -pthread -o "$TRACEE" "$FIXTURES/stopped/tracee.c" "${@:2}"
}

build_transfers() {
    "${1:-gcc}" -O2 -g -D_GNU_SOURCE -fno-omit-frame-pointer -fno-optimize-sibling-calls -pthread \
        -o "$TRANSFERS" "$FIXTURES/stopped/transfers.c"
}

need_x86_64() {
    [[ $(uname -m) == x86_64 ]] || skip "$1"
}

need_attach() {
    local scope
    scope=$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)
    ((scope == 0 || (EUID == 0 && scope < 3))) || skip "kernel.yama.ptrace_scope forbids attaching"
}

has_kernel_cores() {
    [[ $(</proc/sys/kernel/core_pattern) =~ ^core[^/]*$ && $(ulimit -Hc) == unlimited ]]
}

need_kernel_cores() {
    has_kernel_cores || skip "the kernel does not write cores to the working directory here"
}

# in_state PID LETTERS: whether each of its threads is in one of those states.
in_state() {
    ! grep -hs '^State:' /proc/"$1"/task/*/status | grep -qv "^State:.[$2]"
}

# wait_for_vfork: leaves the child of TARGET in CHILD.
wait_for_vfork() {
    CHILD=$(wait_until pgrep -P "$TARGET")
    end_later "$CHILD"
    wait_until in_state "$TARGET" D
}

is_traced() {
    [[ $(grep -hs '^TracerPid:' /proc/"$1"/task/*/status) == *[1-9]* ]]
}

# is_watched_by PID: whether that ptrace sampler has found its first thread.
is_watched_by() {
    [[ $(readlink /proc/"$1"/fd/*) == */schedstat* ]]
}

# start_target COMMAND...: leaves its pid in TARGET, once it has said in target.out that it is ready.
start_target() {
    : >target.out
    "$@" >>target.out 3>&- &
    TARGET=$!
    end_later "$TARGET"
    wait_until grep -qE '^(ready|skipped)' target.out
}

# assert_transfers REGEX: ends TARGET, a run of TRANSFERS, and checks its count of short calls.
assert_transfers() {
    kill -USR1 "$TARGET"
    kill "$TARGET"
    wait "$TARGET"
    assert_matches "$(tail -1 target.out)" "^[0-9]+ calls, $1 short, 0 wrong bytes$"
}

# end_later PID
end_later() {
    STARTED+=("$1")
}

end_targets() {
    ((${#STARTED[@]})) || return 0
    kill -KILL "${STARTED[@]}" 2>/dev/null || true
    wait "${STARTED[@]}" 2>/dev/null || true
    STARTED=()
}

# with_cores COMMAND...: becomes the command, with cores allowed and kept small.
with_cores() {
    ulimit -c unlimited -s "${STACK_KIB:-512}"
    MALLOC_ARENA_MAX=1 exec "$@"
}

# folded_stacks <JSON: a dump's stacks as a profile would fold them, counting threads.
# Each line starts with the number of its dump in place of a process's name.
folded_stacks() {
    jq -r '.stacks[] | ["\(input_line_number)", (select(.truncated) | "[truncated]"), (.frames | reverse[].function)]
           as $frames | "\($frames | join(";")) \(.threads | length)"'
}
