#!/usr/bin/env bats
# `unspool record -- COMMAND` as a wrapper, with whichever sampler this user gets.
# shellcheck disable=SC2016,SC2154 # scripts for another shell; bats sets $stderr

load ../support/common
load record

setup_file() {
    build_workload "$BATS_FILE_TMPDIR"
}

setup() {
    WORKLOAD=$BATS_FILE_TMPDIR/workload
    cd "$BATS_TEST_TMPDIR" || return
}

@test "the command keeps its stdin, stdout and exit status" {
    run -7 --separate-stderr "$UNSPOOL" record -o p.folded -- sh -c 'cat; exit 7' <<<hello
    assert_equal "$output" hello
    [[ -f p.folded ]]
}

@test "the command gets our descriptors, limits and signal state, and no more" {
    local script='ls /proc/$$/fd; ulimit -n; exec grep -E "^Sig(Blk|Ign)" /proc/self/status'
    ulimit -S -n 200
    assert_equal "$("$UNSPOOL" record -o p.folded -- sh -c "$script" 2>/dev/null)" "$(sh -c "$script" 2>/dev/null)"
}

@test "options after the command are the command's" {
    run -0 --separate-stderr "$UNSPOOL" record -o p.folded echo -a -o x
    assert_equal "$output" '-a -o x'
}

@test "a command that a signal kills gives 128 plus its number" {
    run -137 "$UNSPOOL" record -o p.folded -- sh -c 'kill -KILL $$'
}

@test "the summary gives the samples, the whole share, the lost count and the file" {
    run -0 --separate-stderr "$UNSPOOL" record -o p.folded -- "$WORKLOAD" spin 0.2
    assert_matches "$stderr" "unspool: $(weight p.folded) samples in [0-9.]+ s, [0-9.]+% whole, [0-9]+ lost .*; wrote p.folded$"
    assert_equal "$(stat -c %a p.folded)" 600
}

@test "the default output is a page, and never replaces a file" {
    "$UNSPOOL" record -- true
    "$UNSPOOL" record -- true
    "$UNSPOOL" record -- true
    assert_equal "$(find . -name 'unspool-*.html' | wc -l)" 3
}

@test "a command that can't run fails as in a shell, and writes nothing" {
    touch plain
    printf '#!/no/such/shell\n' >script
    chmod +x script
    run -127 "$UNSPOOL" record -o p.folded -- no-such-command
    assert_equal "$output" 'unspool: cannot run no-such-command: no such command on the PATH'
    run -126 "$UNSPOOL" record -o p.folded -- ./plain
    assert_equal "$output" 'unspool: cannot run ./plain: Permission denied'
    run -127 "$UNSPOOL" record -o p.folded -- ./script
    assert_matches "$output" 'interpreter or loader is missing'
    [[ ! -e p.folded ]]
}

@test "an output that can't be written fails before the command runs" {
    run -1 "$UNSPOOL" record -o missing/p.folded -- touch ran
    assert_matches "$output" 'missing/p.folded'
    [[ ! -e ran ]]
}

@test "bad options are refused, each by name" {
    local arguments
    for arguments in '-F 0 true' '-F fast true' '-d -1 true' '-d nan true' '-p 1x' '--sampler best true' \
        '--unwind lbr true' '--wall --off-cpu true'; do
        # shellcheck disable=SC2086
        run -2 "$UNSPOOL" record $arguments
        assert_matches "${lines[0]}" "${arguments%% *}"
    done
    run -2 "$UNSPOOL" record
    assert_matches "$output" 'say what to sample'
    run -2 "$UNSPOOL" record -p $$ true
    assert_matches "$output" 'only one'
    run -1 "$UNSPOOL" record -p 2147483647
    assert_equal "$output" 'unspool: cannot sample pid 2147483647: there is no such process'
    run -1 "$UNSPOOL" record --cgroup no/such/group
    assert_matches "$output" 'no such cgroup'
}

# on_terminal COMMAND_LINE: runs it on a terminal of its own, typing what comes on stdin.
on_terminal() {
    SHELL=/bin/bash TERM=xterm script --quiet --return --flush --command "exec $1" screen >/dev/null
}

@test "Ctrl-C reaches the command once, which is sampled to its end" {
    cat >trapping.sh <<END
trap 'echo interrupted >>log; "$WORKLOAD" spin 0.1; exit 9' INT
touch started
while :; do sleep 0.05; done
END
    run -9 on_terminal "env --default-signal '$UNSPOOL' record -o p.folded -- sh trapping.sh" \
        < <(wait_until test -e started && printf '\003' && wait_until test -e p.folded)
    assert_equal "$(<log)" interrupted
    assert_true "$(weight p.folded '^workload;.*;spin') > 0"
}

@test "a terminal shows progress, and Ctrl-C ends the recording of a process" {
    start_server
    run -0 on_terminal "'$UNSPOOL' record -o p.folded -p $SERVER" \
        < <(wait_until grep -qs 'samples in.*Ctrl-C stops' screen && printf '\003' && wait_until test -e p.folded)
    assert_true "$(weight p.folded ';spin') > 0"
    kill -0 "$SERVER"
}

@test "SIGTERM is passed on to the command, and the profile is written" {
    "$UNSPOOL" record -o p.folded -- sh -c "'$WORKLOAD' spin 0.1; touch started; exec sleep 60" 3>&- &
    local pid=$! status=0
    wait_until test -e started
    kill -TERM "$pid"
    wait "$pid" || status=$?
    assert_equal "$status" 143
    assert_true "$(weight p.folded ';spin') > 0"
}

@test "-d ends the recording, and lets the command finish" {
    run -5 "$UNSPOOL" record -d 0.1 -o p.folded -- sh -c 'until [ -e p.folded ]; do sleep 0.02; done; exit 5'
    assert_matches "$output" 'wrote p.folded'
}

teardown() {
    end_server
}
