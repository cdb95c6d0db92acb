#!/usr/bin/env bats
# `--source`: whose files it reads, with whose rights, and what it says of them.

load ../support/common

setup() {
    # The test's own folder is private to us, and these files must be within another user's reach.
    work=$(mktemp -d)
    chmod 755 "$work"
    cd "$work" || return
    umask 022
    mkdir src
    write_source src host_text
    gcc -g -Wl,--build-id -o spin "$PWD/src/spin.c"
}

teardown() {
    rm -rf "$work"
}

# write_source FOLDER WORD
write_source() {
    printf '%s\n' '#include <time.h>' 'int main(void) {' \
        "    while (clock() < CLOCKS_PER_SEC / 4) for (volatile int i = 0; i < 99999; i++); /* $2 */" \
        '}' >"$1/spin.c"
    touch -d '1 hour ago' "$1/spin.c"
}

# texts PROFILE: the words of write_source that it holds.
texts() {
    gzip -dc "$1" | grep -aoE '(host|container)_text' | sort -u | xargs
}

make_container() {
    unshare --map-root-user --mount true 2>/dev/null || skip "needs a mount namespace"
    mkdir container
    write_source container container_text
    echo 'exec unshare --map-root-user --mount sh -c "mount --bind container src && exec ./spin"' >contained.sh
}

@test "a process in a container gets the container's text, even once that has ended" {
    make_container
    "$UNSPOOL" record --source -o a.pb.gz -- sh contained.sh
    assert_equal "$(texts a.pb.gz)" container_text
    "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    assert_equal "$(texts b.pb.gz)" container_text
}

@test "a saved profile of a process with another root never gets the host's text" {
    need_root
    mkdir -p "root$PWD/src"
    write_source "root$PWD/src" container_text
    gcc -g -static -Wl,--build-id -o root/spin "$PWD/src/spin.c"
    "$UNSPOOL" record -o a.pb.gz -- chroot root /spin
    run -0 "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    assert_equal "$(texts b.pb.gz)" ''
    assert_matches "$output" "cannot be read: $PWD/src/spin.c"
    "$UNSPOOL" record --source -o c.pb.gz -- chroot root /spin
    assert_equal "$(texts c.pb.gz)" container_text
}

@test "a path that names different files in two processes gets no text" {
    make_container
    run -0 "$UNSPOOL" record --source -o a.pb.gz -- sh -c './spin; sh contained.sh'
    assert_matches "$output" "differs between processes: $PWD/src/spin.c"
    assert_equal "$(texts a.pb.gz)" ''
}

@test "under sudo, only files that the user can reach are read" {
    need_root
    export SUDO_UID=65534 SUDO_GID=65534
    "$UNSPOOL" record --source -o a.pb.gz -- ./spin
    assert_equal "$(texts a.pb.gz)" host_text
    chmod 750 src
    run -0 "$UNSPOOL" record --source -o b.pb.gz -- ./spin
    assert_equal "$(texts b.pb.gz)" ''
    assert_matches "$output" "cannot be read: $PWD/src/spin.c"
}

@test "files that are missing, newer than their binary or without it are named" {
    "$UNSPOOL" record -o a.pb.gz -- ./spin
    run -0 "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    refute_matches "$output" spin.c
    mv spin moved
    run -0 "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    assert_matches "$output" "binary is not here: $PWD/src/spin.c"
    mv moved spin
    touch src/spin.c
    run -0 "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    assert_matches "$output" "lines may have moved: $PWD/src/spin.c"
    assert_equal "$(texts b.pb.gz)" host_text
    rm src/spin.c
    run -0 "$UNSPOOL" report a.pb.gz --source -o b.pb.gz
    assert_matches "$output" "cannot be read: $PWD/src/spin.c"
}
