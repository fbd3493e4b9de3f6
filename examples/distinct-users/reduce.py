#!/usr/bin/env python3
"""Sums the counts of adjacent equal keys."""

import sys
from itertools import groupby
from operator import itemgetter


def main() -> None:
    records = (line.split(b"\t") for line in sys.stdin.buffer)
    for cookie, group in groupby(records, key=itemgetter(0)):
        sys.stdout.buffer.write(b"%b\t%d\n" % (cookie, sum(int(count) for _, count in group)))


if __name__ == "__main__":
    main()
