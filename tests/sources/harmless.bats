#!/usr/bin/env bats
# Samplers and dumps leave a target's timers alone, and never make it wait for us.

load ../support/common
load ../support/stopped

setup_file() {
    build_tracee
    build_transfers
    cd "$BATS_FILE_TMPDIR" || return
    gcc -O2 -g -fno-omit-frame-pointer -o timer "$FIXTURES/stopped/timer.c"
    go build -o go_timer "$FIXTURES/stopped/timer.go"
}

setup() {
    need_attach
    cd "$BATS_TEST_TMPDIR" || return
    TIMER=$BATS_FILE_TMPDIR/timer
    TIMERS=("$TIMER epoll" "$TIMER varying_frame" "$TIMER sigtimedwait" "$TIMER recv"
        "/usr/bin/python3 $FIXTURES/stopped/timer.py" "node $FIXTURES/stopped/timer.js"
        "$BATS_FILE_TMPDIR/go_timer")
}

teardown() {
    end_targets
}

# start_timers [WRAPPER...]: runs them all, each into timer.N, and leaves their pids in PIDS.
start_timers() {
    for i in "${!TIMERS[@]}"; do
        echo "${TIMERS[i]} >>timer.$i &"
    done >timers.sh
    echo wait >>timers.sh
    "$@" sh timers.sh 3>&- &
    TARGET=$!
    end_later "$TARGET"
    PIDS=()
    for i in "${!TIMERS[@]}"; do
        wait_until grep -qs ^ready "timer.$i"
        PIDS+=("$(sed -n 's/^ready //p' "timer.$i")")
        end_later "${PIDS[i]}"
    done
}

# is_punctual N: load only ever makes a timer later, so one that is on time shows that we don't.
# The first may have begun before the test did.
is_punctual() {
    awk 'NR > 1 && $1 ^ 2 <= 20 ^ 2 { found = 1 } END { exit !found }' "timer.$1"
}

# until_punctual N COMMAND...
until_punctual() {
    local deadline=$((SECONDS + 15))
    until is_punctual "$1"; do
        ((SECONDS < deadline)) || fail "${TIMERS[$1]} was late by: $(xargs <"timer.$1")"
        "${@:2}"
    done
}

send_ignored_signals() {
    kill -CHLD "${PIDS[@]}"
    sleep 0.05
}

check_timers_under() {
    start_timers "$UNSPOOL" record -o out.folded "$@" --
    truncate -s 0 timer.?
    for i in "${!TIMERS[@]}"; do
        until_punctual "$i" send_ignored_signals
    done
    kill -KILL "${PIDS[@]}"
    wait "$TARGET"
}

@test "timers end on time under the ptrace sampler, while ignored signals arrive" {
    check_timers_under --sampler ptrace
}

@test "with --wall too, and their stacks are whole" {
    check_timers_under --sampler ptrace --wall
    for wait in 'main;in_epoll;epoll_wait' 'main;in_varying_frame;epoll_wait' 'main;in_sigtimedwait;' \
        'main;in_recv;' '_start;.*run_forever.*;epoll_wait' '_start;.*uv_run;.*epoll_p?wait'; do
        assert_true "$(weight out.folded "$wait") > 200000"
    done
    run -1 grep -E 'truncated.*(epoll|sigtimedwait|recv)' out.folded
}

@test "timers end on time under the stream sampler" {
    need_root
    check_timers_under --sampler stream
}

@test "timers end on time under the eBPF sampler" {
    "$UNSPOOL" record --sampler bpf -o out.folded -- true || skip "eBPF is not available"
    check_timers_under --sampler bpf
}

@test "timers end on time under repeated dumps, whose stacks are whole" {
    dump() { "$UNSPOOL" stack --json "${PIDS[i]}" >>"dumps.$i"; }
    start_timers
    for i in "${!TIMERS[@]}"; do
        : >"timer.$i"
        until_punctual "$i" dump
    done
    run -1 grep truncated <(cat dumps.[0-4] | folded_stacks)
    run -1 grep 'truncated.*poll' <(cat dumps.[56] | folded_stacks)
    assert_matches "$(folded_stacks <dumps.4)" 'run_forever.*;epoll_wait'
}

@test "a dump wakes no thread of a sleeping Python or node" {
    for program in "/usr/bin/python3 -uc" "node -e"; do
        code='console.log("ready"); setTimeout(() => {}, 1e6)'
        [[ $program == node* ]] || code='import asyncio; print("ready"); asyncio.run(asyncio.sleep(1000))'
        # shellcheck disable=SC2086
        start_target $program "$code"
        is_untouched() { [[ $("$UNSPOOL" stack --json "$TARGET" | jq -c '[.stopped_ns, .stacks[].truncated // 0] | unique') == '[0]' ]]; }
        wait_until is_untouched
    done
}

@test "a sleeping thread has its Python frames with no robust list, as under musl" {
    need_x86_64 "has the number of a system call in it"
    start_target /usr/bin/python3 -uc 'import asyncio, ctypes
ctypes.CDLL(None).syscall(273, None, 24); print("ready"); asyncio.run(asyncio.sleep(1000))'
    wait_until grep -qE '^(232|281) ' "/proc/$TARGET/syscall"
    before=$(<"/proc/$TARGET/schedstat")
    assert_matches "$("$UNSPOOL" stack "$TARGET")" 'python.*run_forever'
    "$UNSPOOL" record --sampler ptrace --wall -d 0.3 -o out.folded -p "$TARGET"
    assert_matches "$(<out.folded)" 'run_forever.*epoll_wait'
    assert_equal "$(<"/proc/$TARGET/schedstat")" "$before"
}

@test "killing a dump shortens no transfer" {
    need_x86_64 "only x86-64 can finish one"
    start_target "$TRANSFERS" write
    for _ in {1..15}; do
        "$UNSPOOL" stack "$TARGET" >/dev/null 3>&- &
        # No subshell and no sleep, since the stop is brief.
        while [[ -e /proc/$!/exe ]]; do
            read -rd '' status <"/proc/$TARGET/status" || true
            [[ $status != *'tracing stop'* ]] || kill -KILL $! || true
        done 2>/dev/null
        wait $! || true
    done
    assert_transfers 0
}

# Whether TARGET, which is passing signals to and fro, uses another 50 ms of CPU time.
assert_runs_on() {
    used() { cat "/proc/$TARGET"/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
    has_used() { (($(used) > $1)); }
    wait_until has_used $(($(used) + 50000000))
}

@test "a target runs on while its recording is suspended" {
    start_target "$TRACEE" signals
    set -m
    "$UNSPOOL" record --sampler ptrace -F 999 -o out.folded -p "$TARGET" 3>&- &
    recorder=$!
    set +m
    end_later "$recorder"
    wait_until is_watched_by "$recorder"
    for _ in {1..3}; do
        kill -TSTP "$recorder"
        wait_until in_state "$recorder" T
        run -1 is_traced "$TARGET"
        assert_runs_on
        kill -CONT "$recorder"
        assert_runs_on
    done
}

@test "a target runs on after Ctrl-S" {
    start_target "$TRACEE" signals
    mkfifo keys
    exec {keys}<>keys
    TERM=xterm script -qfc "echo \$\$ >pid; exec $UNSPOOL record --sampler ptrace -o out.folded -p $TARGET" \
        screen <keys >/dev/null 3>&- &
    end_later $!
    wait_until grep -qs 'Ctrl-C stops' screen
    end_later "$(<pid)"
    printf '\023' >&"$keys"
    sleep 1.2
    assert_runs_on
    before=$(<"/proc/$(<pid)/schedstat")
    has_run() { [[ $(<"/proc/$(<pid)/schedstat") != "$before" ]]; }
    wait_until has_run
}

@test "a target runs on while nobody reads its dump" {
    start_target "$TRACEE" spin
    mkfifo pipe
    exec {pipe}<>pipe
    dd if=/dev/zero of=pipe bs=1 oflag=nonblock 2>/dev/null || true
    "$UNSPOOL" stack "$TARGET" 1>&"$pipe" 2>&1 3>&- &
    end_later $!
    wait_until grep -q pipe_write "/proc/$!/wchan"
    run -1 is_traced "$TARGET"
}
