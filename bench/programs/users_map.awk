# Prints the user of each log line, with a count of one.
{
    start = index($0, "&xnbc=") + 6
    end = index($0, "|| HTTP")
    if (start > 6 && end >= start) print substr($0, start, end - start) "\t1"
}
