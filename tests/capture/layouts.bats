#!/usr/bin/env bats
# Captures in programs that are laid out, or built, in unusual ways.

load ../support/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    include=-I$UNSPOOL_SOURCE/include
}

@test "a stack that switches to a higher stack and then to a lower one is whole" {
    [[ $(uname -m) == x86_64 ]] || skip "the fixture is x86-64 assembly"
    cc -O2 "$include" "$FIXTURES/library/switches.c" "$UNSPOOL_BUILD/libunspool.a" -o switches
    run -0 ./switches
    assert_equal "$output" whole
}

@test "a library whose program headers lie past its first page, as after BOLT, is read" {
    {
        echo 'PHDRS { self PT_PHDR PHDRS; all PT_LOAD FILEHDR PHDRS; dynamic PT_DYNAMIC; eh PT_GNU_EH_FRAME;'
        printf 'unused%d PT_NULL;\n' {1..80}
        echo '} SECTIONS { . = SIZEOF_HEADERS; .text : { *(.text*) } :all'
        echo '.eh_frame_hdr : { *(.eh_frame_hdr) } :all :eh .eh_frame : { *(.eh_frame) } :all'
        echo '.dynamic : { *(.dynamic) } :all :dynamic .data : { *(.data* .got* .bss*) } :all }'
    } >script
    cc -O2 -fPIC -shared -fuse-ld=lld -T script -Dmain=library_main "$include" "$FIXTURES/library/chain.c" -o libchain.so
    assert_matches "$(readelf -hW libchain.so)" 'Number of program headers: +8[0-9]'
    echo 'int library_main(int, char **); int main(int c, char **v) { return library_main(c, v); }' |
        cc -x c - -L. -L"$UNSPOOL_BUILD" -lchain -lunspool -Wl,-rpath,"$PWD:$UNSPOOL_BUILD" -o chain
    run -0 ./chain
    assert_equal "$output" "4 of 4 frames"
}

@test "the library works on AArch64 when clang builds it" {
    shopt -s globstar
    clang --target=aarch64-linux-gnu -fuse-ld=lld -static -O1 -D_GNU_SOURCE "$include" -I"$UNSPOOL_SOURCE/src" \
        "$UNSPOOL_SOURCE"/src/{image,arch,rules,walk,capture}/**/*.c "$FIXTURES/library/chain.c" -o chain
    run -0 qemu-aarch64 ./chain
    assert_equal "$output" "4 of 4 frames"
}

@test "a child with its parent's pid, in a new namespace, shares no thread's memory" {
    need_root
    cc -O2 -D_GNU_SOURCE "$include" -I"$UNSPOOL_SOURCE/src" "$FIXTURES/library/same_pid.c" "$UNSPOOL_BUILD/libunspool.a" -o same_pid
    run -0 unshare --pid --fork ./same_pid
    assert_equal "$output" "pid 1, then 1: apart"
}
