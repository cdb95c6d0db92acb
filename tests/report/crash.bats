#!/usr/bin/env bats
# Each kind of crash: its line, its signal, and the core that it leaves, as gdb reads it.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

setup_file() {
    build_both
}

setup() {
    enter_test
}

# check CASE SIGNAL CAUSE MARK FRAME [ADDRESS]: "printed" stands for the address that it prints.
check() {
    crash linked "$1"
    assert_report "${@:2:4}"

    local dumps=false
    [[ $(</proc/sys/kernel/core_pattern) == core* ]] && ulimit -S -c unlimited && dumps=true
    crash run "$1"
    assert_report "${@:2:4}"
    local address=${6:-}
    [[ $address != printed ]] || address=$output
    [[ -z $address ]] || assert_matches "$stderr" "at address $address"$'\n'
    $dumps || skip "the report is right, but cores can't be written to the current folder"

    # shellcheck disable=SC2016 # these variables are gdb's
    gdb -nx -batch -readnever "$PLAIN" core* -ex 'printf "signal %d\npc %#018lx\n", $_siginfo.si_signo, $pc' \
        -ex 'printf "address 0x%lx\n", $_siginfo._sifields._sigfault.si_addr' >gdb.out 2>&1
    rm core*
    assert_equal "$(sed -n 's/^signal //p' gdb.out)" "$(kill -l "$2")"
    assert_equal "$(($(sed -n 's/^pc //p' gdb.out)))" "$(($(awk '$1 == "#0" { print $2; exit }' <<<"$stderr")))"
    if [[ $stderr =~ ', at address '(0x[0-9a-f]+) ]]; then
        assert_equal "$(sed -n 's/^address //p' gdb.out)" "${BASH_REMATCH[1]}"
    fi
}

@test "a write through a null pointer, in an inlined call" {
    check null SEGV '(write|access) to a null pointer' null 0 0x18
    assert_matches "$stderr" "in store at [^#]*inlined[^#]*#0 [^#]* in write_null at [^#]*$(place_of inlined)[: ]"
    assert_matches "$stderr" "build id $(readelf -n "$PLAIN" | sed -n 's/.*Build ID: //p')"
}

@test "a call through a null pointer" {
    check null_call SEGV 'call through a null pointer' null_call 1 0x0
}

@test "a read past the end of a file" {
    check bus BUS 'access past the end of a mapped file' bus 0 printed
}

@test "an illegal instruction" {
    [[ $(uname -m) == x86_64 ]] || skip "the marked line is x86-64's"
    check illegal ILL 'illegal instruction' illegal 0
}

@test "a breakpoint" {
    [[ $(uname -m) == x86_64 ]] || skip "the marked line is x86-64's"
    check trap TRAP breakpoint trap 0
}

@test "a division by zero" {
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64 faults on it"
    check divide FPE 'integer division by zero' divide 0
}

@test "a failed assertion" {
    check abort ABRT 'the program aborted' abort ''
}

@test "a stack overflow, whose report is short and reaches main" {
    check overflow SEGV 'stack overflow' overflow 0
    assert_matches "$stderr" 'frame above repeats [0-9]{5,} more times.* in main '
}

@test "a stack overflow in a thread" {
    check thread_overflow SEGV 'stack overflow' overflow 0
}

@test "a stack overflow in a thread that blocks every signal" {
    crash run blocked_overflow
    assert_report SEGV 'stack overflow' overflow 0
}

@test "a crash inside malloc, with its lock held" {
    check in_malloc SEGV '' in_malloc ''
    assert_matches "$stderr" ' in (__libc_)?malloc'
}

@test "two threads that crash at once" {
    check two_threads SEGV '' null 0 0x18
}

@test "a signal from another process" {
    coproc { exec "$UNSPOOL" run -o report -- "$PLAIN" sent; }
    local pid=$COPROC_PID status=0
    read -r -u "${COPROC[0]}"
    kill -BUS "$pid"
    wait "$pid" || status=$?
    assert_died BUS
    assert_matches "$(<report)" "SIGBUS: sent by process $BASHPID "
    assert_equal "$(stat -c %a report)" 600
}

@test "other threads are shown on request, even if they block every signal" {
    crash run bystanders
    assert_equal "$(grep -c '^stack of thread' <<<"$stderr")" 1
    crash run bystanders --threads
    assert_report SEGV '' null 0
    assert_equal "$(grep -c '^stack of thread' <<<"$stderr")" 4
    assert_equal "$(grep -c ' in bystander at' <<<"$stderr")" 3
}

@test "the JSON form holds the same facts" {
    crash run bystanders --json --threads
    assert_died SEGV
    assert_equal "$(jq -r '[.signal.name, .signal.address, (.threads | length)] | join(" ")' <<<"$stderr")" \
        'SIGSEGV 0x18 4'
    assert_equal "$(jq -r '.threads[0].frames[0].source | map("\(.file | split("/") | last):\(.line)") | join(" ")' <<<"$stderr")" \
        "$(place_of null) $(place_of inlined)"
    assert_equal "$(jq '.threads[0].frames[0].pc == (.registers.rip // .registers.pc)' <<<"$stderr")" true
    crash run overflow --json --no-helper
    assert_equal "$(jq '.threads[0] | .depth == (.frames | map(.skipped // 1) | add)' <<<"$stderr")" true
}

@test "1,000 crashes inside malloc and the loader all end with a report" {
    COUNT=980 crash run under_load --no-helper -o reports
    assert_equal "$output" 980
    COUNT=20 crash run under_load -o reports
    assert_equal "$output" 20
    assert_equal "$(grep -c '^unspool: crash in process' reports)" 1000
    assert_equal "$(grep -c '^unspool: end of crash report' reports)" 1000
    assert_equal "$(grep -A2 '^stack of thread.*):$' reports | grep -c '#0 .* in write_null')" 1000
}
