#!/usr/bin/env bats
# A capture at every instruction of real libraries.

load ../support/common
load oracle

setup_file() {
    [[ $(uname -m) != x86_64 ]] || oracle_build_workloads "$BATS_FILE_TMPDIR/workloads"
}

setup() {
    [[ $(uname -m) == x86_64 ]] || skip "the oracle steps with x86's trap flag"
}

step() {
    ORACLE_VERBOSE=1 oracle_run "$BATS_FILE_TMPDIR/workloads" "$1"
}

@test "exact in libc, its PLT and the lazy resolver" {
    assert_exact 99.9 "$(step libc)"
}

@test "exact in libm" {
    assert_exact 99.9 "$(step libm)"
}

@test "exact in the dynamic loader" {
    assert_exact 99.9 "$(step loader)"
}

@test "exact while exceptions are in flight" {
    assert_exact 99.9 "$(step exceptions)"
}

@test "exact in OpenSSL, whose CFA is often behind an expression" {
    assert_exact 99.9 "$(step openssl)"
}

@test "exact in GMP, whose assembly has no CFI" {
    assert_exact 95 "$(step gmp)"
}

@test "exact at every instruction of another capture" {
    assert_exact 99.9 "$(step unspool)"
}

@test "the oracle catches a frame-pointer walk out" {
    read -r exact cut wrong _ <<<"$(ORACLE_UNWINDER=fp oracle_run "$BATS_FILE_TMPDIR/workloads" libc)"
    assert_true "$wrong > 0 && $cut + $wrong > $exact"
}
