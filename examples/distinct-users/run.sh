#!/bin/sh
# Prints how many distinct users a day's hourly logs hold, and leaves each one's count in OUTPUT.
# Usage: run.sh awk|c|python LOGS OUTPUT      for example: run.sh awk '/logs/2026-01-05/*' /users/2026-01-05
set -eu
usage="usage: run.sh awk|c|python LOGS OUTPUT"
language=${1:?$usage} logs=${2:?$usage} output=${3:?$usage}
dir=$(dirname "$0")

case $language in
awk) mapper="awk -f map.awk" reducer="awk -f reduce.awk" files=$dir/map.awk,$dir/reduce.awk ;;
python) mapper=map.py reducer=reduce.py files=$dir/map.py,$dir/reduce.py ;;
c)
    build=$(mktemp -d)
    trap 'rm -r "$build"' EXIT
    cc -O2 -o "$build/map" "$dir/map.c"
    cc -O2 -o "$build/reduce" "$dir/reduce.c"
    mapper=map reducer=reduce files=$build/map,$build/reduce
    ;;
*) echo "$usage" >&2 && exit 2 ;;
esac

dfs job stream -files "$files" -input "$logs" -output "$output" \
    -mapper "$mapper" -reducer "$reducer" -numReduceTasks 2
dfs cat "$output/part*" | wc -l
