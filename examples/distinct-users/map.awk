#!/usr/bin/awk -f
# Prints "cookie<TAB>1" for each log line that has a cookie between "&xnbc=" and "|| HTTP".
start = index($0, "&xnbc=") {
    rest = substr($0, start + 6)
    if (end = index(rest, "|| HTTP"))
        print substr(rest, 1, end - 1) "\t1"
}
