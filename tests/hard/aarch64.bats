#!/usr/bin/env bats
# Every hard case on AArch64, under qemu-user.

load ../support/common
load builds

setup() {
    command -v aarch64-linux-gnu-gcc >/dev/null || skip "needs aarch64-linux-gnu-gcc"
    hard=$BATS_TEST_TMPDIR/hard
    export HARD_EMULATED=1 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
}

# build FLAG...: the library signs its own return addresses, which an older CPU ignores.
build() {
    local library
    library=$(library_for aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS=-mbranch-protection=standard)
    build_checked "$hard" "$library" aarch64-linux-gnu-gcc "$@"
}

@test "without pointer authentication" {
    build
    check_cases qemu-aarch64 -cpu cortex-a57 "$hard"
}

@test "with pointer authentication and frame pointers" {
    build -mbranch-protection=pac-ret+leaf -fno-omit-frame-pointer
    check_cases qemu-aarch64 -cpu max,pauth-impdef=on "$hard"
}

@test "with pointer authentication, static, and no CFI" {
    build -mbranch-protection=standard -static -fno-asynchronous-unwind-tables -fno-unwind-tables
    check_cases qemu-aarch64 -cpu max,pauth-impdef=on "$hard"
}
