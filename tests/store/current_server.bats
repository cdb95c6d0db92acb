#!/usr/bin/env bats
# The stores' tests again, with two shards of a current ClickHouse.

load ../support/common

@test "queries, uploads and the agent work with a current ClickHouse" {
    [[ ${UNSPOOL_LONG_TESTS:-} ]] || skip "downloads a large engine; set UNSPOOL_LONG_TESTS=1"
    CLICKHOUSE_SERVER=$UNSPOOL_SOURCE/scripts/current-clickhouse \
        run -0 bats "$BATS_TEST_DIRNAME"/{query,upload,agent}.bats
    refute_matches "$output" 'skip needs Debian'
}
