#!/usr/bin/env bats
# The recorder, fed saved reports. Each expected profile was checked by hand against its reports.

load ../support/common

setup_file() {
    export REPLAY=$UNSPOOL_BUILD/tests/record_replay BINARY=$BATS_FILE_TMPDIR/replayed
    clang -target x86_64-linux-gnu -fuse-ld=lld -nostdlib -static -Wl,-z,separate-code,--eh-frame-hdr \
        "$UNSPOOL_SOURCE/tests/fixtures/record/replayed.s" -o "$BINARY"
}

check_replay() {
    "$REPLAY" "$BINARY" <"$BATS_TEST_DIRNAME/saved/$1.reports" | diff "$BATS_TEST_DIRNAME/saved/$1.profile" -
}

@test "each sample is read against its own process's mappings of that moment" {
    check_replay processes
}

@test "waits and ticks add up to the time that passed" {
    check_replay waits
}

@test "what can't be known is counted as lost" {
    check_replay losses
}

@test "a replay looks at no process, though its ids are those of live ones" {
    cd "$BATS_TEST_TMPDIR"
    cat "$BATS_TEST_DIRNAME"/saved/processes.reports >reports
    ASAN_OPTIONS=detect_leaks=0 strace -f -o calls "$REPLAY" "$BINARY" <reports >profile
    assert_matches "$(<calls)" 'open.*replayed'
    assert_equal "$(grep -E '/proc/[0-9]|kallsyms|kill\(|ptrace\(|process_vm_' calls)" ''
}
