#!/usr/bin/env bats
# The ptrace sampler: right shares, right stacks, and targets that can't tell.

load ../support/common
load ../support/stopped
load ../fixtures/hard/hard

setup_file() {
    build_tracee
    build_transfers
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    RECORD=("$UNSPOOL" record --sampler ptrace -o out.folded)
}

teardown() {
    end_targets
    [[ -z ${PUBLIC-} ]] || rm -rf "$PUBLIC"
}

# On one CPU, whatever holds the sampler up holds its target up too, so none of that time is missed.
use_one_cpu() {
    taskset -cp "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" "$BASHPID" >/dev/null
}

# samples [REGEX]: how many of out.folded's match; with --wall or --off-cpu, their microseconds.
samples() {
    weight out.folded "${1-}"
}

# assert_near REGEX PERCENT [OF_REGEX]: within 2 points.
assert_near() {
    assert_true "(100 * $(samples "$1") / $(samples "${3-}") - $2) ^ 2 <= 4"
}

@test "with perf events refused, an ordinary user gets a flame graph of whole stacks" {
    use_one_cpu
    PUBLIC=$(mktemp -d /tmp/unspool-test.XXXXXX)
    chmod 777 "$PUBLIC"
    gcc -O2 -o no_perf "$FIXTURES/stopped/no_perf.c"
    install -m 755 no_perf "$UNSPOOL" "$TRACEE" "$PUBLIC"
    cd "$PUBLIC"
    XDG_CACHE_HOME=$PUBLIC run -0 ./no_perf ./unspool record -o out.folded -o out.html -- \
        sh -c "./tracee executed; ./tracee executed"
    assert_matches "$output" ptrace
    assert_true "$(samples '_start;.*main;.*after_exec;burn') >= 8"
    assert_equal "$(samples truncated)" 0
    [[ -s out.html ]]
}

@test "CPU time is shared rightly among threads, children, an exec and short bursts" {
    use_one_cpu
    "${RECORD[@]}" -F 999 -- "$TRACEE" cpu
    assert_near in_thread 30
    assert_near in_child 20
    assert_near after_exec 10
    assert_near 'in_burst|doze' 40
    assert_true "$(samples in_burst) > 5 * $(samples doze)"
    assert_true "$(samples) > 950 && $(samples) < 1100"
    assert_equal "$(samples truncated)" 0
}

@test "--wall and --off-cpu show where the time passed" {
    "${RECORD[@]}" -F 499 --wall -- "$TRACEE" sleep >truth
    assert_near ';nap;doze' "$(sed -n 's/^nap //p' truth)" doze
    assert_true "$(samples 'in_child|unsampled') > 190000 && $(samples in_child) > 100000"
    "${RECORD[@]}" -F 499 --off-cpu -- "$TRACEE" sleep >truth
    assert_near ';slumber;doze' "(100 - $(sed -n 's/^nap //p' truth))"
}

@test "programs that run for less than a period get their true shares" {
    use_one_cpu
    "${RECORD[@]}" -F 499 -- "$TRACEE" brief >truth
    assert_near '^briefer;' "$(sed -n 's/^briefer //p' truth)" '^brief(er)?;'
    assert_true "($(samples '^brief(er)?;') / $(sed -n 's/^total //p' truth) / 499 - 1) ^ 2 < 0.1 ^ 2"
    assert_true "$(samples '^brief;.*burn') > 0"
}

@test "no stop cuts a transfer short" {
    need_x86_64 "only x86-64 can finish one"
    for kind in $("$TRANSFERS" list); do
        run -0 "${RECORD[@]}" -F 4999 --wall -- "$TRANSFERS" "$kind" 20
        assert_matches "$kind: $output" '20 calls, 0 short, 0 wrong bytes'
        assert_equal "$kind $(samples truncated)" "$kind 0"
    done
}

@test "nothing is sent twice or left out when the sampler is killed" {
    need_attach
    start_target "$TRANSFERS" sendmsg
    for _ in {1..10}; do
        "${RECORD[@]}" -F 4999 --wall -p "$TARGET" 3>&- &
        wait_until is_watched_by $!
        kill -KILL $!
        wait $! || true
    done
    assert_transfers '[0-9]+'
}

@test "a signal cuts a transfer short only if it has a handler" {
    need_x86_64 "only x86-64 can finish one"
    need_attach
    HOLD=1 start_target "$TRANSFERS" write
    wait_until in_state "$TARGET" S
    "${RECORD[@]}" -p "$TARGET" 3>&- &
    recorder=$!
    end_later "$recorder"
    wait_until is_watched_by "$recorder"
    for signal in WINCH CHLD USR2; do
        kill "-$signal" "$TARGET"
        wait_until grep -q '^ShdPnd:.0*$' "/proc/$TARGET/status"
        wait_until in_state "$TARGET" S
    done
    wait_until grep -q 'took signal' target.out
    assert_transfers 1
    wait "$recorder"
}

@test "the hard cases are exact" {
    use_one_cpu
    hard_build "$PWD/hard"
    for name in $(./hard list); do
        status=0
        "${RECORD[@]}" -F 999 -- ./hard "$name" spin 0.03 >truth || status=$?
        ((status != 77)) || continue
        assert_matches "$name $status $(hard_judge truth <out.folded)" ' 0 [1-9][0-9]* 0 0$'
    done
}

@test "the command's exit status and fatal signal come through" {
    run -7 "${RECORD[@]}" -- sh -c 'exit 7'
    run -139 "${RECORD[@]}" -- "$TRACEE" crash
}

@test "every signal arrives, also when the sampler is killed" {
    need_attach
    start_target "$TRACEE" signals
    "${RECORD[@]}" -d 0.2 -p "$TARGET"
    for _ in {1..5}; do
        "${RECORD[@]}" -p "$TARGET" 3>&- &
        wait_until is_watched_by $!
        kill -KILL $!
        wait $! || true
    done
    kill "$TARGET"
    wait "$TARGET" || fail "$(cat target.out)"
}

@test "job control stops and continues the command" {
    start_target "${RECORD[@]}" --wall -- "$TRACEE" spin
    read -r _ pid <target.out
    end_later "$pid"
    has_used_cpu_since() { (($(cut -d' ' -f1 "/proc/$pid/schedstat") > $1 + 20000000)); }
    kill -STOP "$pid"
    wait_until in_state "$pid" T
    used=$(cut -d' ' -f1 "/proc/$pid/schedstat")
    run -124 timeout 0.2 tail --pid="$pid" -f /dev/null
    run -1 has_used_cpu_since "$used"
    kill -CONT "$pid"
    wait_until has_used_cpu_since "$used"
    kill "$pid"
    wait "$TARGET"
    assert_true "$(samples ';main') > 150000"
}

@test "a timeout expires as usual, with no EINTR" {
    run -0 timeout 20 "${RECORD[@]}" -- "$TRACEE" epoll
    run -0 timeout 20 "${RECORD[@]}" --wall -- "$TRACEE" epoll
    assert_true "$(samples 'wait_for_events;epoll_wait') > 400000"
}

@test "-p takes present and future threads, and leaves them running" {
    need_attach
    start_target "$TRACEE" churn
    wait_until grep -q churning target.out
    "${RECORD[@]}" -F 999 --wall -d 0.3 -p "$TARGET"
    assert_true "$(samples ';main;') > 0 && $(samples 'start_thread|clone') > 0"
    run -1 is_traced "$TARGET"
    kill "$TARGET"
    wait "$TARGET"
}

@test "a thread that can't be stopped is sampled all the same" {
    need_attach
    start_target "$TRACEE" vfork
    wait_for_vfork
    "${RECORD[@]}" --wall -d 0.2 -p "$TARGET"
    assert_true "$(samples vfork) > 50000"
    kill "$CHILD"
    wait "$TARGET"
}

@test "libraries that take each other's address are never confused" {
    use_one_cpu
    build_workload .
    "${RECORD[@]}" -F 999 -- ./workload swap 0.002 50 ./first.so ./second.so
    assert_share out.folded ';main;.*run_first;run_plugin;enter;in_first;spin' ';in_first;spin' 100
    assert_share out.folded ';main;.*run_second;run_plugin;enter;in_second;spin' ';in_second;spin' 100
}
