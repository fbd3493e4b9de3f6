# Sums the counts of adjacent equal keys. Appending "" keeps awk from comparing keys such as 1e5 as numbers.
BEGIN { FS = "\t" }
NR == 1 || $1 "" != key { if (NR > 1) print key "\t" sum; key = $1 ""; sum = 0 }
{ sum += $2 }
END { if (NR) print key "\t" sum }
