"""The job rows in DuckDB. Each line of stdin names a row, an input, an output folder and a count of parts."""

import sys
from pathlib import Path

import duckdb

from ..rows import GREP_PATTERN
from ..workspace import CORES

LINES = "read_csv($source, columns={'line': 'VARCHAR'}, delim='\x01', quote='', escape='', auto_detect=false)"
QUERIES = {
    "wordcount": f"SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word FROM {LINES}) GROUP BY 1",
    "sort": f"SELECT line FROM {LINES} ORDER BY line",
    "grep": f"SELECT line FROM {LINES} WHERE regexp_matches(line, '{GREP_PATTERN}')",
    # Several times faster here than regexp_extract.
    "users": f"SELECT split_part(split_part(line, '&xnbc=', 2), '|| HTTP', 1), count(*) FROM {LINES} GROUP BY 1",
}


def main() -> None:
    database = duckdb.connect(config={"threads": CORES, "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    for request in sys.stdin:
        row, source, output, _parts = request.rstrip("\n").split("\t")
        Path(output).mkdir()
        copy = f"COPY ({QUERIES[row]}) TO $part (FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '')"
        database.execute(
            copy, {"source": f"{source}/*" if Path(source).is_dir() else source, "part": f"{output}/part-0"}
        )
        print("done", flush=True)


if __name__ == "__main__":
    main()
