#!/usr/bin/env bats
# Our rows and tables against readelf's reading of the same CFI.

load ../support/common

# agrees_with_readelf FILE LEAST_ROWS: leaves the counts in `rows` and `packed`.
agrees_with_readelf() {
    readelf -wNF "$1" >"$BATS_TEST_TMPDIR/rows"
    run -0 "$UNSPOOL_BUILD/tests/rules_readelf_check" "$1" <"$BATS_TEST_TMPDIR/rows"
    assert_matches "$output" '^([0-9]+) rows, ([0-9]+) packed, 0 wrong$'
    rows=${BASH_REMATCH[1]} packed=${BASH_REMATCH[2]}
    assert_true "$rows >= $2"
}

@test "every row of libc, libstdc++ and libcrypto agrees, and nearly all pack" {
    for library in libc.so.6 libstdc++.so.6 libcrypto.so.3; do
        agrees_with_readelf "$(cc -print-file-name=$library)" 20000
        assert_true "$packed / $rows > 0.98"
    done
}

@test "every row of cc1plus agrees" {
    agrees_with_readelf "$(g++ -print-prog-name=cc1plus)" 400000
}

@test "every row of AArch64's libc agrees" {
    agrees_with_readelf "$(aarch64-linux-gnu-gcc -print-file-name=libc.so.6)" 15000
}

@test "every CFA instruction gives the row that readelf gives" {
    [[ $(uname -m) == x86_64 ]] || skip "the fixture is x86-64 assembly"
    cc -shared -nostdlib "$FIXTURES/library/opcodes.s" -o "$BATS_TEST_TMPDIR/opcodes.so"
    agrees_with_readelf "$BATS_TEST_TMPDIR/opcodes.so" 13
}

@test ".debug_frame agrees, from gcc and from clang, in 32-bit and 64-bit DWARF" {
    for compiler in gcc clang 'clang -gdwarf64 -fno-dwarf2-cfi-asm' 'gcc -gdwarf64 -fno-dwarf2-cfi-asm'; do
        $compiler -w -O2 -g -fno-asynchronous-unwind-tables -fPIC -shared -nostdlib \
            -I"$UNSPOOL_SOURCE/src" "$UNSPOOL_SOURCE/src/image/elf.c" -o "$BATS_TEST_TMPDIR/debug.so"
        objcopy -R .eh_frame -R .eh_frame_hdr "$BATS_TEST_TMPDIR/debug.so"
        agrees_with_readelf "$BATS_TEST_TMPDIR/debug.so" 30
    done
}

@test "the .eh_frame of a static program is found with no header and no sections" {
    cd "$BATS_TEST_TMPDIR"
    echo 'int main(void) { return 0; }' | cc -static -x c - -o static
    refute_matches "$(readelf -lW static)" GNU_EH_FRAME
    cp static bare
    head -c 8 /dev/zero | dd of=bare bs=1 seek=40 conv=notrunc status=none # e_shoff
    readelf -wNF static >rows
    run -0 "$UNSPOOL_BUILD/tests/rules_readelf_check" bare <rows
    assert_matches "$output" '^[0-9]{4,} rows, [0-9]+ packed, 0 wrong$'
}

@test "AArch64's lazy-binding resolver has its return address on the stack from its first byte" {
    local loader start
    loader=$(aarch64-linux-gnu-gcc -print-file-name=ld-linux-aarch64.so.1)
    start=$(readelf -wNF "$loader" | awk '/FDE/ { split($6, pc, /[=.]/) } / c\+8 / { print pc[2]; exit }')
    run -0 "$UNSPOOL" inspect --rules "0x$start" "$loader"
    assert_matches "$(grep -m 1 'cfa=' <<<"$output")" 'ra=\[cfa\+8\]'
}
