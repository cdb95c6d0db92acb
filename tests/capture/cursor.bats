#!/usr/bin/env bats
# The cursor's registers against gdb's, through libc, a signal and a realigned frame.

load ../support/common

@test "each frame's pc, sp, callee-saved registers and CFA are those that gdb shows" {
    [[ $(uname -m) == x86_64 ]] || skip "the fixture names x86-64's registers"
    cd "$BATS_TEST_TMPDIR"
    cat >script <<'END'
set backtrace past-main on
set debug-file-directory /nonexistent
handle SIGUSR1 nostop noprint
run
frame apply all -q printf "gdb %lx %lx %lx %lx %lx %lx %lx %lx\n", $pc, $sp, $rbx, $rbp, $r12, $r13, $r14, $r15
END
    for compiler in 'gcc -O2' 'gcc -O0' 'clang -O2'; do
        $compiler -I"$UNSPOOL_SOURCE/include" "$FIXTURES/library/registers.c" "$UNSPOOL_BUILD/libunspool.a" -o registers
        gdb -nx -batch -x script ./registers >log 2>&1
        grep -qx 'end: whole' log
        local count
        count=$(grep -c '^cursor ' log)
        assert_true "$count >= 10"
        # A frame's CFA is its caller's sp.
        grep '^gdb ' log | tail -n "$count" |
            awk '{ $1 = "cursor" } NR > 1 { print last, $3 } { last = $0 } END { print last, 0 }' >expected
        grep '^cursor ' log | diff expected -
    done
}
