# What the tests of both stores share.
# shellcheck disable=SC2034 # the variables are for the tests

FEED=$UNSPOOL_BUILD/tests/store_feed
CLUSTER=$BATS_FILE_TMPDIR/cluster
export TZ=UTC LC_ALL=C no_proxy=127.0.0.1 XDG_STATE_HOME=$BATS_FILE_TMPDIR/state
unset UNSPOOL_STORE

cluster() {
    "$UNSPOOL_SOURCE/scripts/cluster" "$1" "$CLUSTER" "${@:2}"
}

has_clickhouse() {
    [[ ${CLICKHOUSE_SERVER-} ]] || dpkg-query --status clickhouse-common &>/dev/null
}

need_cluster() {
    has_clickhouse || skip "needs Debian's clickhouse-common, or CLICKHOUSE_SERVER"
}

need_https() {
    need_cluster
    [[ ${CLICKHOUSE_SERVER-} != */current-clickhouse ]] || skip "this engine serves no HTTPS"
}

# For setup_file. Leaves each shard's address in SERVER and SERVER2.
start_cluster() {
    has_clickhouse || return 0
    cluster start
    SERVER=$(<"$CLUSTER/url1") SERVER2=$(<"$CLUSTER/url2")
    UNSPOOL_CREDENTIALS=$(<"$CLUSTER/credentials")
    export SERVER SERVER2 UNSPOOL_CREDENTIALS
}

stop_cluster() {
    if has_clickhouse; then cluster kill; fi
}

# create_database NAME
create_database() {
    "$UNSPOOL" agent --init --store "$SERVER/$1" 2>/dev/null
    "$UNSPOOL" agent --init --store "$SERVER2/$1" 2>/dev/null
}

# sql SERVER STATEMENT
sql() {
    curl --silent --show-error --fail-with-body --user "$UNSPOOL_CREDENTIALS" --data-binary "$2" "$1"
}

# drained URL SPOOL: runs an agent for a moment, and tells whether it sent all that the spool held.
drained() {
    "$UNSPOOL" agent --store "$1" --spool "$2" --keep 9999w -- true &&
        (($(sqlite3 "$2" 'SELECT count(*) FROM batches') == 0))
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "waited in vain for: $*" || return
        sleep 0.05
    done
}
