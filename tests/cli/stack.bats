#!/usr/bin/env bats
# `unspool stack` on live processes, and against gdb.

load ../support/common
load ../support/stopped
load frames
load ../fixtures/hard/hard

setup_file() {
    build_tracee
    build_transfers
}

setup() {
    need_attach
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_targets
}

@test "frames and lines match gdb's for 200 C++ threads, live and in gcore's core" {
    g++ -O2 -g -pthread -o workers "$FIXTURES/stopped/workers.cc"
    start_target with_cores ./workers 200
    wait_until in_state "$TARGET" S
    our_frames "$TARGET" >live
    gdb_frames -p "$TARGET" -ex 'gcore dump' >expected
    assert_equal "$(wc -l <expected)" 200
    diff expected live
    diff expected <(our_frames dump)

    run -0 "$UNSPOOL" stack "$TARGET"
    assert_equal "${lines[0]}" "pid $TARGET (workers): 200 threads, 21 distinct stacks"
    assert_matches "$output" '10 threads: [0-9, ]+ \(workers\), sleeping'
    assert_matches "$output" 'server::serve.* at [^ ]*/workers.cc:[0-9]+'
    assert_matches "$output" '\(inlined\) std::mutex::lock'
}

@test "the hard cases are exact, live and in the kernel's cores" {
    need_kernel_cores
    hard_build "$PWD/hard"
    expectations=()
    for name in $(./hard list); do
        STACK_KIB=8192 start_target with_cores ./hard "$name" sleep
        read -r _ pid _ < <(grep ^ready target.out) || continue
        end_later "$pid"
        mv target.out "$name"
        "$UNSPOOL" stack --json "$pid" >>dumps
        expectations+=("$name")
        # What a memfd held is gone with the process.
        if [[ $name != *memfd* ]]; then
            kill -ABRT "$pid"
            wait "$TARGET" || true
            "$UNSPOOL" stack --json core* >>dumps
            expectations+=("$name")
        fi
        end_targets
        rm -f core*
    done 2>/dev/null
    folded_stacks <dumps >stacks
    assert_true "${#expectations[@]} > 60"
    for i in "${!expectations[@]}"; do
        name=${expectations[i]}
        assert_equal "$name $(grep "^$((i + 1));" stacks | hard_judge "$name")" "$name 1 0 0"
    done
}

@test "a snapshot is of one moment" {
    start_target "$TRACEE" ring
    for _ in {1..20}; do
        "$UNSPOOL" stack --json "$TARGET"
    done | folded_stacks | awk '/;hold_token/ { in_dump[$1 + 0] += $NF } END { for (i in in_dump) print in_dump[i] }' >holders
    assert_equal "$(sort -n holders | tail -1)" 1
}

@test "no signal is lost, even when unspool is killed part way" {
    start_target "$TRACEE" signals
    for delay in $(seq 0.001 0.0003 0.012); do
        timeout -s KILL "$delay" "$UNSPOOL" stack "$TARGET" >/dev/null || true
    done
    "$UNSPOOL" stack "$TARGET" >/dev/null
    kill "$TARGET"
    wait "$TARGET" || fail "$(cat target.out)"
}

@test "a thread that sleeps in plain code is not disturbed at all" {
    start_target "$TRACEE" vfork
    wait_for_vfork
    wait_until in_state "$CHILD" S
    before=$(cut -d' ' -f3 "/proc/$CHILD/schedstat")
    assert_equal "$("$UNSPOOL" stack --json "$CHILD" | jq -c '[.stopped_ns, .stacks[].truncated]')" '[0,null]'
    assert_equal "$(cut -d' ' -f3 "/proc/$CHILD/schedstat")" "$before"
}

@test "a call that a stop would fail with EINTR goes on" {
    start_target "$TRACEE" listen
    wait_until in_state "$TARGET" S
    run -0 "$UNSPOOL" stack "$TARGET"
    assert_matches "$output" 'listen_for_signal.* main '
    kill -USR1 "$TARGET"
    wait "$TARGET" || fail "$(cat target.out)"
}

@test "a blocked transfer is shown as it is, twice, and ends in full once unspool has gone" {
    need_x86_64 "only x86-64 can finish one"
    for kind in write writev send sendmsg sendfile; do
        HOLD=1 start_target "$TRANSFERS" "$kind"
        for _ in 1 2; do
            wait_until in_state "$TARGET" S
            run -0 "$UNSPOOL" stack "$TARGET"
            assert_matches "$output" "#0 [^#]*${kind}[^#]*(#[^#]*)?#[12] [^#]* by_$kind .* main "
        done
        assert_transfers 0
    done
}

@test "a transfer that is being finished still fails when its reader goes" {
    need_x86_64 "only x86-64 can finish one"
    mkfifo pipe
    # Only a stop finds the way out of libffi's frame.
    start_target /usr/bin/python3 -uc 'import ctypes, os; print("ready")
print(ctypes.CDLL(None).write(os.open("pipe", os.O_WRONLY), bytes(10 ** 7), 10 ** 7))'
    {
        head -c 1 >/dev/null
        wait_until in_state "$TARGET" S
        assert_true "$("$UNSPOOL" stack --json "$TARGET" | jq .stopped_ns) > 0"
        wait_until in_state "$TARGET" S
        assert_matches "$("$UNSPOOL" stack "$TARGET")" 'ffi_call .*<module>.* _start '
    } <pipe
    wait "$TARGET"
    assert_true "$(tail -1 target.out) > 0 && $(tail -1 target.out) < 10 ^ 7"
}

@test "a stopped process is dumped, stays stopped, and can be continued" {
    start_target "$TRACEE" spin
    kill -STOP "$TARGET"
    wait_until in_state "$TARGET" T
    run -0 "$UNSPOOL" stack "$TARGET"
    assert_matches "$output" "thread $TARGET \(tracee\), stopped.* main at "
    wait_until in_state "$TARGET" T
    kill -CONT "$TARGET"
    kill "$TARGET"
    wait "$TARGET"
}

@test "a thread that can't be stopped is shown, and left as it was" {
    start_target "$TRACEE" vfork
    wait_for_vfork
    run -0 "$UNSPOOL" stack "$TARGET"
    assert_matches "$output" 'in uninterruptible sleep.*#0 [^#]*vfork'
    kill "$CHILD"
    wait "$TARGET"
    grep -q woke target.out
}

@test "threads that start and end all the time are caught, and run on" {
    start_target "$TRACEE" churn
    wait_until grep -q churning target.out
    for _ in {1..15}; do
        "$UNSPOOL" stack --json "$TARGET"
    done | folded_stacks >stacks
    assert_equal "$(grep -c ';main;' stacks)" 15
    run -1 grep truncated stacks
    # Each of its two chains has a thread at all times.
    assert_true "$(awk '{ n[$1 + 0] += $NF } END { for (i in n) print n[i] }' stacks | sort -n | head -1) >= 3"
    kill "$TARGET"
    wait "$TARGET"
}

@test "an exec by any thread, in the middle of a dump or of attaching, holds nothing up" {
    start_target "$TRACEE" exec_forever
    for _ in {1..15}; do
        run timeout -s KILL 30 "$UNSPOOL" stack "$TARGET"
        assert_true "$status <= 1"
        refute_matches "$output" 'not permitted'
        run -0 timeout -s KILL 30 "$UNSPOOL" record --sampler ptrace -d 0.01 -o out.folded -p "$TARGET"
    done
}

@test "a deleted binary is named, and odd bytes in its path stay text" {
    cp "$TRACEE" $'odd \e[31m\xff'
    strip -g odd*
    start_target ./odd* spin
    rm odd*
    run -0 "$UNSPOOL" stack "$TARGET"
    assert_matches "$output" 'main \(.*odd \\x1b\[31m\\xff'
    refute_matches "$output" $'\e'
    assert_equal "$("$UNSPOOL" stack --json "$TARGET" | jq -r .name)" 'odd \x1b[31m\xff'
}

@test "the commands of docs/dumps.md work" {
    start_target with_cores "$TRACEE" spin
    gdb -nx -batch -p "$TARGET" -ex 'gcore core' >/dev/null 2>&1
    run_page_commands dumps "s/4121/$TARGET/; s|\./server|$TRACEE|; s|/srv/root|.|"
}

@test "what can't be dumped gets one message with the cause" {
    run -1 "$UNSPOOL" stack 2147483647
    assert_equal "$output" 'unspool: cannot read pid 2147483647: there is no such process'
    run -2 "$UNSPOOL" stack 99999999999
    assert_matches "$output" 'not a process id'

    start_target "$TRACEE" spin
    strace -qq -e none -p "$TARGET" 3>&- &
    end_later $!
    wait_until is_traced "$TARGET"
    run -1 "$UNSPOOL" stack "$TARGET"
    assert_matches "$output" "strace \(pid $!\) is tracing it already"
}
