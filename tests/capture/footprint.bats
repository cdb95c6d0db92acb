#!/usr/bin/env bats
# The memory that capture may use.

load ../support/common

@test "capture takes 1 MiB a process, 16 KiB a live thread and 4 KiB of stack, at most" {
    cd "$BATS_TEST_TMPDIR"
    echo 'void call_without_tables(void (*f)(int), int n) { f(n); f(n); __asm__(""); }' |
        cc -O2 -fno-asynchronous-unwind-tables -fPIC -shared -nostdlib -x c - -o libbare.so
    cc -O2 -D_GNU_SOURCE -I"$UNSPOOL_SOURCE/include" "$FIXTURES/library/footprint.c" -o footprint \
        -L. -L"$UNSPOOL_BUILD" -lbare -lunspool -Wl,-z,now,-rpath,"$PWD:$UNSPOOL_BUILD"
    run -0 ./footprint
    read -r process_kib thread_kib ended_kib stack_bytes <<<"$output"
    assert_true "$process_kib > 256 && $process_kib <= 1024"
    assert_true "$thread_kib > 0 && $thread_kib <= 16"
    assert_true "$ended_kib <= 16"
    assert_true "$stack_bytes > 256 && $stack_bytes <= 4096"
}
