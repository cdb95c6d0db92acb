# shellcheck shell=bash
# Toolchains that Debian lacks, from conda-forge, for tests and benchmarks.

# conda_prefix NAME PACKAGE...: installs the packages on first use, and prints their prefix.
conda_prefix() {
    local home=${UNSPOOL_TOOLCHAINS:-$HOME/.cache/unspool-toolchains}
    local prefix=$home/$1
    shift
    mkdir -p "$home"
    (
        flock 9
        [[ -f $prefix/.complete ]] && exit
        rm -rf "$prefix"
        micromamba create --quiet --yes --root-prefix "$home/.root" --prefix "$prefix" \
            --override-channels --channel conda-forge "$@" >&2 && touch "$prefix/.complete"
    ) 9>"$prefix.lock" && echo "$prefix"
}
