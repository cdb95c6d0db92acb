# shellcheck shell=bash
# What the tests and the benchmark of language runtimes share.

# go_build GO OUTPUT PACKAGE_FOLDER [FLAG...]: builds stripped, with cgo unless CGO_ENABLED is 0.
go_build() {
    (cd "$3" && GOCACHE=$UNSPOOL_BUILD/go-cache GOPATH=$UNSPOOL_BUILD/go-path GOENV=off GOFLAGS='' \
        GOTOOLCHAIN=local CGO_ENABLED=${CGO_ENABLED:-1} CC=${GO_CC:-gcc} CXX=g++ \
        "$1" build -buildvcs=false -ldflags="-s -w ${GO_LDFLAGS:-}" -o "$2" "${@:4}" .)
}

# use_python VERSION: leaves its prefix in PREFIX and the program in PYTHON. 3.11 is Debian's, and a
# version that ends in t is free-threaded.
# shellcheck disable=SC2034 # for the caller
use_python() {
    local package=python=$1
    [[ $1 != *t ]] || package=python-freethreading=${1%t}
    PREFIX=/usr
    if [[ $1 != 3.11 ]]; then
        need_conda "python$1" "$package"
        PREFIX=$CONDA_PREFIX_DIR
    fi
    PYTHON=$PREFIX/bin/python$1
}

# without_bpf COMMAND...
without_bpf() {
    ((EUID != 0)) || set -- setpriv --bounding-set=-bpf,-sys_admin --inh-caps=-all "$@"
    "$@"
}

# percent_whole FOLDED_FILE
percent_whole() {
    awk '{ all += $NF } !/^[^;]*;\[truncated\]/ { whole += $NF }
         END { printf "%.2f", all ? 100 * whole / all : 0 }' "$1"
}

# python_stacks PROFILE: "COUNT STACK" for each sample, as places.py prints a stack. A frame of the
# interpreter's loop stands for Python frames that are missing. Go's pprof reads the profile.
python_stacks() {
    /usr/bin/go tool pprof -symbolize=none -sample_index=0 -traces -lines "$1" 2>/dev/null |
        awk 'function flush() { if (stack) print count, stack; stack = count = "" }
             /^-+\+-+$/ { flush(); next }
             /^ *[a-z_]+:  / { next }
             count == "" { count = $1; $1 = "" }
             { $1 = $1; sub(/^ /, "") }
             / [^ ]*(\.py|>)(:[0-9]+)?$|_PyEval_EvalFrameDefault|^\[python\]/ {
                 stack = $0 (stack ? ";" stack : "")
             }
             END { flush() }'
}

# judge_places REPORTED_FILE PROFILE: prints "PERCENT UNSEEN WRONG". Of the samples at the places
# that places.py reported, and all that lack Python frames, PERCENT have exactly the reported stack.
# UNSEEN places had no such sample, and WRONG samples had another stack.
judge_places() {
    python_stacks "$2" | awk '
        NR == FNR { unseen[$0]; reported[$0]; sub(/.*;/, ""); leaves[$0]; next }
        { count = $1; sub(/^[^ ]* /, ""); leaf = $0; sub(/.*;/, "", leaf) }
        $0 in reported { right += count; delete unseen[$0]; next }
        /_PyEval_EvalFrameDefault|\[python\]/ { lacking += count; print >"/dev/stderr"; next }
        leaf in leaves { wrong += count; print >"/dev/stderr" }
        END {
            for (place in unseen) { missing++; print "unseen:", place >"/dev/stderr" }
            printf "%.2f %d %d\n", right ? 100 * right / (right + wrong + lacking) : 0, missing, wrong
        }' "$1" -
}
