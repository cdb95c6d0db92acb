#!/usr/bin/env bats
# SFrame, as each version of binutils writes it.

load ../support/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# rules_agree VERSION COMPILER...
rules_agree() {
    "${@:2}" -O2 -Wa,--gsframe -D_GNU_SOURCE -fPIC -shared -I"$UNSPOOL_SOURCE/src" -I"$UNSPOOL_SOURCE/include" \
        "$UNSPOOL_SOURCE"/src/{image/elf,rules/table_builder}.c "$FIXTURES/library/chain.c" -o both.so
    run -0 "$UNSPOOL_BUILD/tests/rules_sframe_check" both.so
    assert_matches "$output" "^version $1, [0-9]{4,} addresses, 0 wrong$"
}

# unwinds_without_eh_frame COMPILER...
unwinds_without_eh_frame() {
    "$@" -O2 -Wa,--gsframe -I"$UNSPOOL_SOURCE/include" "$FIXTURES/library/chain.c" \
        -L"$UNSPOOL_BUILD" -Wl,-rpath,"$UNSPOOL_BUILD" -lunspool -o chain
    llvm-objcopy -R .eh_frame -R .eh_frame_hdr chain
    run -0 ./chain
    assert_equal "$output" "4 of 4 frames"
    llvm-objcopy -R .sframe chain
    run -1 ./chain
}

# with_binutils RELEASE SFRAME_VERSION
with_binutils() {
    [[ $(uname -m) == x86_64 ]] || skip "uses conda-forge's binutils for x86-64"
    need_conda "binutils-$1" "binutils_impl_linux-64=$1"
    local compiler=(gcc -B"$CONDA_PREFIX_DIR/x86_64-conda-linux-gnu/bin" -fno-use-linker-plugin "-Wl,--sysroot=/")
    rules_agree "$2" "${compiler[@]}"
    unwinds_without_eh_frame "${compiler[@]}"
}

@test "version 1 agrees with the CFI, and unwinds a program with no .eh_frame" {
    rules_agree 1 gcc
    unwinds_without_eh_frame gcc
}

@test "version 1 agrees with the CFI on AArch64, with signed return addresses" {
    rules_agree 1 aarch64-linux-gnu-gcc -mbranch-protection=standard
}

@test "version 2 does both, with addresses that count from the section" {
    with_binutils 2.43 2
}

@test "version 2 does both, with addresses that count from their field" {
    with_binutils 2.45 2
}

@test "version 3 does both" {
    with_binutils 2.46 3
}
