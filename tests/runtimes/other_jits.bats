#!/usr/bin/env bats
# .NET and Erlang, from conda-forge: whole stacks with their perf maps, and advice without them.

load ../support/common
load ../support/stopped
load ../../scripts/lib/conda.sh

setup() {
    need_x86_64 "these have not been tried on another CPU"
    [[ ${UNSPOOL_LONG_TESTS:-} ]] || skip "large downloads; set UNSPOOL_LONG_TESTS=1"
    command -v micromamba >/dev/null || skip "needs micromamba"
    need_sampler bpf
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    [[ ! -s pid ]] || sed 's|.*|/tmp/perf-&.map /tmp/jit-&.dump|' pid | xargs rm -f
}

# record COMMAND...: leaves the command's pid in a file, so that its map can be removed.
record() {
    # shellcheck disable=SC2016 # for the inner shell
    "$UNSPOOL" record -o out.folded -- sh -c 'echo $$ >>pid; exec "$@"' - "$@" 2>notes
}

assert_chain() {
    local right cut wrong
    read -r right cut wrong < <(awk -f "$FIXTURES/jit/chain.awk" out.folded)
    echo "# $right right, $cut cut short, $wrong wrong" >&3
    assert_true "$wrong == 0 && $right > 1000"
    assert_whole out.folded 99
    assert_equal "$(grep -c 'start it with' notes)" 0
}

@test ".NET" {
    local home framework
    home=$(conda_prefix dotnet dotnet-sdk dotnet-runtime)/lib/dotnet
    framework=$(echo "$home"/shared/Microsoft.NETCore.App/*)
    export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
    "$home/dotnet" "$home"/sdk/*/Roslyn/bincore/csc.dll -optimize -out:chain.dll "$FIXTURES/jit/Chain.cs" \
        "-r:$framework"/System.{Private.CoreLib,Runtime,Diagnostics.Process,ComponentModel.Primitives}.dll
    jq -n --arg version "${framework##*/}" '.runtimeOptions.framework = {name: "Microsoft.NETCore.App", $version}' \
        >chain.runtimeconfig.json
    record "$home/dotnet" chain.dll 1
    assert_equal "$(grep -c 'DOTNET_PerfMapEnabled=1' notes)" 1
    DOTNET_PerfMapEnabled=1 record "$home/dotnet" chain.dll 3
    assert_chain
}

@test "Erlang" {
    local bin
    bin=$(conda_prefix erlang erlang)/bin
    "$bin/erlc" "$FIXTURES/jit/chain.erl"
    record "$bin/erl" -noshell -run chain main 1
    assert_equal "$(grep -c "ERL_FLAGS='+JPperf true'" notes)" 1
    ERL_FLAGS='+JPperf true' record "$bin/erl" -noshell -run chain main 3
    assert_chain
    assert_share out.folded ';chain:link3/1;[^;]*;erts_trapping_length' erts_trapping_length 97
}
