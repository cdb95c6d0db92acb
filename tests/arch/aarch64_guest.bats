#!/usr/bin/env bats
# The command, cross-built, on Debian's arm64 kernel under qemu: samplers, dumps, cores and crashes,
# with and without pointer authentication. The guest boots once and runs aarch64_guest.sh.

load ../support/common
load ../support/guest
load ../support/stopped
load ../fixtures/hard/hard
load ../runtimes/runtimes

BEYOND_A_COPY='deep|frame_1m|alternate_stack_.*|stack_overflow|call_into_data|dlopened_from_memfd'

setup_file() {
    [[ ${UNSPOOL_LONG_TESTS-} == 1 ]] || return 0
    cd "$BATS_FILE_TMPDIR" || return
    local sysroot build=$UNSPOOL_BUILD/arm64 compiler=aarch64-linux-gnu-gcc
    sysroot=$("$UNSPOOL_SOURCE/scripts/arm64-sysroot")
    cmake -S "$UNSPOOL_SOURCE" -B "$build" -G Ninja -DBUILD_TESTING=OFF -DUNSPOOL_WERROR=ON \
        --toolchain "$UNSPOOL_SOURCE/cmake/aarch64-linux-gnu.cmake" -DCMAKE_SYSROOT="$sysroot"
    cmake --build "$build"

    guest_new "$PWD/guest" aarch64 "$sysroot"
    # The programs know their plugins by path, so those go to the same path in the guest.
    hard_build "$PWD/plain" "$compiler" -mbranch-protection=none
    hard_build "$PWD/signed" "$compiler" -mbranch-protection=standard
    install -D -m 755 -t "guest/root$PWD" ./*.so
    build_tracee "$compiler" -mbranch-protection=standard
    build_transfers "$compiler"
    GOARCH=arm64 CGO_ENABLED=0 go_build /usr/bin/go "$PWD/calls" "$FIXTURES/go/calls"
    guest_add calls plain signed "$TRACEE" "$TRANSFERS" "$build/unspool" "$sysroot/lib/aarch64-linux-gnu/libgcc_s.so.1"
    mv guest/root/bin/libgcc_s.so.1 guest/root/lib
    cp -r "$build/preload" guest/root/bin
    GUEST_TIMEOUT=1200 guest_run <"$BATS_TEST_DIRNAME/aarch64_guest.sh"
}

setup() {
    [[ ${UNSPOOL_LONG_TESTS-} == 1 ]] ||
        skip "downloads a sysroot, cross-builds and emulates for minutes; set UNSPOOL_LONG_TESTS=1"
    cd "$BATS_FILE_TMPDIR/guest/out" || return
}

# stacks_of PROCESS (SAMPLER | live | core): a memfd is gone with its process, names and all.
stacks_of() {
    if [[ -f $2.folded ]]; then grep "^$1;" "$2.folded"; else folded_stacks <"$1.$2.json"; fi |
        sed 's/truncated];memfd:[^;]*;/truncated];/; s/truncated];.unknown.;/truncated];/'
}

# assert_exact (SAMPLER | live | core) [REGEX]: the cases that match may be cut short, never wrong.
assert_exact() {
    local process name
    while read -r process name; do
        grep -q ^skipped "$process.truth" ||
            echo "$process $name $(stacks_of "$process" "$1" | hard_judge "$process.truth")"
    done <cases >verdicts
    # When the host is busy, a case's time can pass while the guest does not run.
    assert_true "$(grep -cE ' [1-9][0-9]* 0 0$' verdicts) > 60"
    assert_equal "$(grep -vE " [0-9]+ 0 0$| (${2-none}) [0-9]+ [0-9]+ 0$" verdicts)" ''
}

@test "the eBPF sampler is exact on the hard cases" {
    # Until it has a new process's tables, it can only copy the one stack.
    assert_exact bpf "$BEYOND_A_COPY"
    assert_share bpf.folded '^[^;]*;[^[]' 'on_raised;raise;.*on_raised;arrive' 50
}

@test "the stream sampler is exact on the hard cases that fit its copy" {
    assert_exact stream "$BEYOND_A_COPY"
}

@test "the ptrace sampler is exact on the hard cases" {
    assert_exact ptrace
}

@test "--wall shows where a thread slept" {
    for sampler in bpf ptrace; do
        assert_true "$(weight "$sampler.wall.folded" '^tracee;_start;.*;main;share_sleep;slumber;doze') > 400000"
    done
}

@test "Go's stacks are whole, across its system stack" {
    for sampler in bpf ptrace; do
        assert_whole "$sampler.go.folded" 95
        assert_share "$sampler.go.folded" '^calls;runtime.goexit;.*;main.allocate;' 'allocLarge;.*systemstack;' 95
    done
}

@test "the lazy resolver's callers are right, though glibc's CFI for it is not" {
    assert_share resolver.folded '^tracee;_start;.*;main;resolve_often;' 'resolve_often;ld-linux' 100
}

@test "live dumps are exact on the hard cases" {
    assert_exact live
}

@test "the kernel's cores are exact on the hard cases" {
    assert_exact core dlopened_from_memfd
}

@test "those cores read the same on this CPU" {
    for core in plain*.core signed*.core; do
        diff <(folded_stacks <"$core.json") <("$UNSPOOL" stack --json --sysroot ../root "$core" | folded_stacks)
    done
}

@test "a blocked call is neither failed nor cut short" {
    assert_matches "$(folded_stacks <listen.json)" '^1;_start;.*;listen_for_signal;'
    assert_equal "$(tail -1 listen.out)" heard
    assert_equal "$(tail -1 write.out)" '1 calls, 0 short, 0 wrong bytes'
}

@test "the crash handler reports every thread, with lines" {
    assert_matches "$(<crash.report)" 'SIGSEGV.* crash .*tracee\.c:[0-9]+.* main .* idle .* idle .* idle '
}
