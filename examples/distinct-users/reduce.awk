#!/usr/bin/awk -f
# Sums the counts of adjacent equal keys. Joining "" compares keys as text, so 7 and 07 differ.
BEGIN { FS = "\t" }
NR > 1 && $1 "" != cookie { print cookie "\t" total; total = 0 }
{ cookie = $1 ""; total += $2 }
END { if (NR) print cookie "\t" total }
