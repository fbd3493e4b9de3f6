#!/usr/bin/env bash
# Counts the words in FILE… (by default, Quern's own docs) on a throwaway cluster of three nodes.
# Usage: examples/quickstart.sh [FILE…]      Set DFS to use a dfs that is already built.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [ -z "${DFS:-}" ] && [ -f "$root/Cargo.toml" ]; then
    echo "Building Quern. The first time takes a few minutes."
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "${CARGO_TARGET_DIR:=$root/target}"
    DFS=$CARGO_TARGET_DIR/release/dfs
fi
DFS=${DFS:-$root/bin/dfs}
[ $# -gt 0 ] || set -- "$root"/README.md "$root"/docs/*.md

unset DFS_CLUSTER DFS_TOKEN
DFS_HOME=$(mktemp -d)
export DFS_HOME
trap '"$DFS" down; rm -rf "$DFS_HOME"' EXIT

show() {
    printf '\n$ dfs %s\n' "$*" >&2
    "$DFS" "$@"
}

show up --nodes 3
show mkdir -p /books
show put -- "$@" /books
show ls -h /books
show job run wordcount --input /books --output /counts
show cat '/counts/part-*' | LC_ALL=C sort -t "$(printf '\t')" -k 2,2nr -k 1,1 | sed -n 1,10p
show down
