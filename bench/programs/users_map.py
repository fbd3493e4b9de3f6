"""Prints the user of each log line, with a count of one."""

import sys


def main() -> None:
    write = sys.stdout.buffer.write
    for line in sys.stdin.buffer:
        start = line.find(b"&xnbc=")
        end = line.find(b"|| HTTP", start)
        if 0 <= start < end:
            write(line[start + 6 : end] + b"\t1\n")


main()
