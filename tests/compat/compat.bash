# shellcheck shell=bash
# Running a program with the drop-in, natively or under qemu-user.

# shellcheck source=tests/hard/builds.bash
source "$UNSPOOL_SOURCE/tests/hard/builds.bash"

COMPAT=$UNSPOOL_BUILD/libunspool-compat.so

# Builds the library for AArch64, for the rest of the test.
use_aarch64() {
    command -v aarch64-linux-gnu-g++ >/dev/null || skip "needs aarch64-linux-gnu-g++"
    local folder
    folder=$(dirname "$(library_for aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS=-mbranch-protection=standard)")
    flock "$folder.lock" ninja -C "$folder" unspool_compat
    # shellcheck disable=SC2034 # for the tests
    COMPAT=$folder/libunspool-compat.so
    EMULATOR=(qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu 'max,pauth-impdef=on')
}

# with_preload LIBRARY COMMAND...
with_preload() {
    if [[ ${EMULATOR:-} ]]; then
        "${EMULATOR[@]}" -E "LD_PRELOAD=$1" "${@:2}"
    else
        LD_PRELOAD=$1 "${@:2}"
    fi
}
