#!/usr/bin/env bats
# What a capture may not do to its process, and processes that make it hard.

load ../support/common
load builds

setup_file() {
    hard_build_plugins "$BATS_FILE_TMPDIR/" gcc
    export PLUGIN=$BATS_FILE_TMPDIR/small.so OTHER_PLUGIN=$BATS_FILE_TMPDIR/large.so
}

setup() {
    program=$BATS_TEST_TMPDIR/program
    flags=(-O2 -D_GNU_SOURCE -I"$UNSPOOL_SOURCE/include" -o "$program")
    static=$UNSPOOL_BUILD/libunspool.a
}

@test "no capture allocates, locks or keeps a descriptor: linked statically" {
    gcc "${flags[@]}" -rdynamic "$FIXTURES/no_allocator.c" -Wl,-u,unspool_backtrace "$static"
    "$program" unspool_backtrace
}

@test "no capture allocates, locks or keeps a descriptor: preloaded, or opened late" {
    gcc "${flags[@]}" -rdynamic "$FIXTURES/no_allocator.c"
    LD_PRELOAD=$UNSPOOL_BUILD/libunspool.so "$program" unspool_backtrace
    "$program" unspool_backtrace "$UNSPOOL_BUILD/libunspool.so"
}

@test "the same check catches libunwind" {
    gcc "${flags[@]}" -rdynamic "$FIXTURES/no_allocator.c"
    run -3 "$program" unw_backtrace libunwind.so.8
}

@test "captures work before libc is set up, and inside the loader's mallocs" {
    gcc "${flags[@]}" "$FIXTURES/early_capture.c" "$UNSPOOL_BUILD/libunspool.so" -Wl,-rpath,"$UNSPOOL_BUILD"
    run -0 "$program"
    assert_matches "$output" '^[1-9][0-9]* 0$'
}

@test "a 10 kHz signal captures while 8 threads load, unload, allocate, throw and capture" {
    g++ "${flags[@]}" "$FIXTURES/storm.cc" "$static"
    run -0 timeout 60 "$program" 2 "$BATS_FILE_TMPDIR"/{small,large}{,-no-id}.so
    read -r signals own cut stale <<<"$output"
    assert_true "$signals > 0 && $own > 0 && $stale == 0 && $cut <= $signals / 100"
}

@test "a binary with 3 million CFI rows" {
    [[ $(uname -m) == x86_64 ]] || skip "the filler is x86 code"
    gcc -c -x assembler -o "$program-0.o" - <<'END'
.rept 1000
.cfi_startproc
.rept 15
push %rax; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8
.endr
ret
.cfi_endproc
.endr
.section .note.GNU-stack, "", @progbits
END
    local copies=() i
    for ((i = 0; i < 100; i++)); do
        copies+=("$program-0.o")
    done
    build_checked "$program" "$static" gcc -static "${copies[@]}"
    "$program" nested_signals check
    "$program" realigned check
}

@test "Rust: a thread, a panic hook and a drop during unwinding" {
    command -v rustc >/dev/null || skip "needs rustc"
    rustc -O --edition 2021 -C link-arg="$static" -C link-arg=-lc -o "$program" "$FIXTURES/capture_from.rs"
    run -0 "$program"
    assert_equal "$output" $'same\nsame\nsame'
}

@test "Go: a capture in C stops where Go switched stacks" {
    command -v go >/dev/null || skip "needs go"
    cp "$FIXTURES/capture_from.go" "$BATS_TEST_TMPDIR"
    CGO_CFLAGS="-O2 -I$UNSPOOL_SOURCE/include" CGO_LDFLAGS=$static \
        go build -o "$program" "$BATS_TEST_TMPDIR/capture_from.go"
    run -0 "$program"
    assert_equal "$output" runtime.asmcgocall
}
