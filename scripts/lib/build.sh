# shellcheck shell=bash
# Building from a script: in build/, or in UNSPOOL_BUILD. Under CI, warnings are errors.

UNSPOOL_BUILD=$(realpath -m "${UNSPOOL_BUILD:-${BASH_SOURCE[0]%/*}/../../build}")
export UNSPOOL_BUILD

# build TARGET...
build() {
    local options=()
    [[ -f $UNSPOOL_BUILD/CMakeCache.txt ]] || options+=(-G Ninja)
    [[ ! ${CI:-} ]] || options+=(-DUNSPOOL_WERROR=ON)
    cmake -S "${BASH_SOURCE[0]%/*}/../.." -B "$UNSPOOL_BUILD" --log-level=WARNING "${options[@]}" >&2
    cmake --build "$UNSPOOL_BUILD" --parallel "$(nproc)" --target "$@" >&2
}
