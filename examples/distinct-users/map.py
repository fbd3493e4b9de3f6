#!/usr/bin/env python3
"""Prints "cookie<TAB>1" for each log line that has a cookie between "&xnbc=" and "|| HTTP"."""

import sys


def main() -> None:
    write = sys.stdout.buffer.write
    for line in sys.stdin.buffer:
        cookie, found, _ = line.partition(b"&xnbc=")[2].partition(b"|| HTTP")
        if found:
            write(cookie + b"\t1\n")


if __name__ == "__main__":
    main()
