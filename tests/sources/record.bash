# shellcheck shell=bash
# What the tests of `unspool record` share. A profile is a folded file: "process;root;...;leaf count".

# Without the C library's debug info, these two frames have no names.
# shellcheck disable=SC2034
THREAD_START='^[^;]*;(_*clone3?|thread_start|libc[^;]*);(start_thread|libc[^;]*)'

# build_workload DIR: the workload and its two plugins, with no frame pointers.
build_workload() {
    local flags=(-O2 -g -fomit-frame-pointer -fno-ipa-icf -D_GNU_SOURCE) source=$FIXTURES/record
    gcc "${flags[@]}" -pthread -o "$1/workload" "$source/workload.c" &&
        gcc "${flags[@]}" -shared -fPIC -o "$1/first.so" "$source/plugin.c" &&
        gcc "${flags[@]}" -shared -fPIC -DFRAME_WORDS=64 -DPLUGIN_FUNCTION=in_second -o "$1/second.so" "$source/plugin.c"
}

# need_sampler NAME [OPTION...]: skips unless the kernel lets this user have it.
need_sampler() {
    local said
    said=$("$UNSPOOL" record --sampler "$@" -o "$BATS_TEST_TMPDIR/probe.folded" -- true 2>&1) && return
    [[ $said =~ needs\ root|paranoid|seccomp|UNSPOOL_BPF|Linux\ 6|btf ]] || fail "$said" || return
    skip "${said#unspool: }"
}

# weight FILE [REGEX]: of the stacks that match.
weight() {
    PATTERN=${2:-} awk '$0 ~ ENVIRON["PATTERN"] { sum += $NF } END { print sum + 0 }' "$1"
}

# assert_share FILE REGEX OF_REGEX LEAST_PERCENT: of the stacks that match OF_REGEX, and there must be some.
assert_share() {
    local all part
    all=$(weight "$1" "$3")
    part=$(PATTERN=$3 awk '$0 ~ ENVIRON["PATTERN"]' "$1" | weight - "$2")
    assert_true "$all > 0 && 100 * $part >= $4 * $all" || {
        grep -aE -- "$3" "$1" | grep -avE -- "$2" | head -5 | cut -c 1-600 >&2
        return 1
    }
}

# assert_whole FILE LEAST_PERCENT
assert_whole() {
    local all cut
    all=$(weight "$1") cut=$(weight "$1" ';.truncated.')
    assert_true "$all > 0 && 100 * ($all - $cut) >= $2 * $all" || {
        grep -aF '[truncated]' "$1" | head -5 | cut -c 1-600 >&2
        return 1
    }
}

# wait_until COMMAND...
wait_until() {
    local tries
    for ((tries = 0; tries < 3000; tries++)); do
        "$@" && return
        sleep 0.02
    done
    fail "gave up waiting for: $*"
}

# is_sampling PID: whether that unspool has started.
is_sampling() {
    [[ $(readlink /proc/"$1"/fd/*) == *perf_event* && $(<"/proc/$1/wchan") == *poll* ]]
}

# start_server [WRAPPER...]: leaves its pid in SERVER, for teardown to end.
start_server() {
    "$@" "$WORKLOAD" server >ready 3>&- &
    SERVER=$!
    wait_until grep -qs ready ready
}

end_server() {
    [[ -z ${SERVER:-} ]] || { kill -KILL "$SERVER" && wait "$SERVER"; } 2>/dev/null || true
}

# The line that sums up a recording, taken apart: "SAMPLES WHOLE_PERCENT LOST IN_KERNEL_PERCENT".
summary_figures() {
    awk '/ samples? in / {
        for (i = 2; i <= NF; i++) {
            if ($i ~ /^samples?$/) samples = $(i - 1)
            if ($i == "whole,") whole = $(i - 1) + 0
            if ($i == "lost") lost = $(i - 1)
            if ($i == "walked") in_kernel = $(i - 1) + 0
        }
    } END { print samples + 0, whole + 0, lost + 0, in_kernel + 0 }'
}
