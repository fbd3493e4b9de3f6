"""The seeded input files and scripts that the jobs use."""

import bz2
import gzip
import random
import tarfile
import zlib
from pathlib import Path

SCRIPTS = {
    "words.awk": '{ for (i = 1; i <= NF; i++) print $i "\\t1" }',
    "sum.awk": 'BEGIN { FS = "\\t" } NR > 1 && $1 "" != k { print k "\\t" n; n = 0 } { k = $1 ""; n += $2 }'
    ' END { if (NR) print k "\\t" n }',
    "functions.awk": """BEGIN { FS = OFS = "\\t" } {
        print "LongValueSum:sum " $1, $3; print "longvaluemax:max " $1, $3; print "LongValueMin:min " $1, $3
        print "DoubleValueSum:halves " $1, $3 ".5"; print "DoubleValueSum:big", "1e9"
        print "StringValueMax:last " $1, $2; print "StringValueMin:first " $1, $2
        print "UniqValueCount:unique " $1, $2; print "ValueHistogram:spread " $1, $2 }""",
    "where.sh": 'echo "${map_input_file##*/} $mapreduce_map_input_start $map_input_length'
    ' $mapred_task_partition $mapreduce_task_ismap $(wc -l)"',
    "settings.sh": 'cat >/dev/null; echo "$GREETING $my_own_key $mapreduce_job_reduces $mapreduce_job_name"',
}

CONF = """<?xml version="1.0"?>
<configuration>
  <property><name>mapred.reduce.tasks</name><value>3</value></property>
  <property><name>mapred.job.name</name><value>a&amp;b</value></property>
  <property><name>my.own-key</name><value>${mapred.job.name}!</value></property>
</configuration>
"""

SHORT_CONF = """<configuration>
  <property name="mapred.reduce.tasks" value="2" final="true"/>
  <property name="mapreduce.job.name" value="a&amp;b"><description>short</description></property>
  <configuration><property name="my.own-key" value="lost"><value>kept</value></property></configuration>
  <property name="GREETING" value="${env.QUERN_UNSET:-one} ${env.QUERN_UNSET-two}"/>
  <property name="mapreduce.job.reduces" value="5"/>
</configuration>
"""


def write_all(root: Path) -> None:
    rng = random.Random(1)
    words = [f"w{n}" for n in range(300)] + ["é", "日本", "😀", "Z", "a", "ab", "007", "7"]

    def prose(lines: int) -> bytes:
        return "".join(" ".join(rng.choices(words, k=rng.randrange(8))) + "\n" for _ in range(lines)).encode()

    def rows(count: int, separator: str) -> bytes:
        numbers = rng.sample(range(-5000, 5000), count)
        fields = ([rng.choice(words[-12:]), rng.choice(words[:9]), str(n), f"{n / 8}"] for n in numbers)
        return "".join(separator.join(row) + "\n" for row in fields).encode()

    files = {
        "prose/large": prose(4000),
        "prose/small": prose(300),
        "prose/empty": b"",
        "prose/_hidden": b"never read\n",
        "prose/.hidden": b"never read\n",
        "table": rows(900, "\t"),
        "dotted": rows(900, "."),
        "colons": rows(900, "::"),
        "ragged": b"a\nb\t\n\n\tc\nd\te\tf\ng\t\th\n i \nj,k\nn\xe9\t1\nn\xe8\t1\nnul\0\tx\nlast",
        "endings": b"\xef\xbb\xbf" + b"".join(b"line %d" % n + rng.choice([b"\n", b"\r\n", b"\r"]) for n in range(400)),
        "delimited": b"".join(b"record %d\nmore" % n + b"<|>" for n in range(200)),
        "fixed": b"".join(b"%07d" % rng.randrange(10**7) for _ in range(200)),
        "pages.xml": b"<all>\n" + b"".join(b"<p>one %d\n two</p>junk\n" % n for n in range(20)) + b"</all>\n",
        "packed/a.gz": gzip.compress(prose(200)) + gzip.compress(prose(100)),
        "packed/b.bz2": bz2.compress(prose(200)),
        "packed/c.deflate": zlib.compress(prose(200)),
        "conf.xml": CONF.encode(),
        "short.xml": SHORT_CONF.encode(),
        "lib/stop": b"w1\nw2\n",
    } | {f"scripts/{name}": text.encode() + b"\n" for name, text in SCRIPTS.items()}
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    with tarfile.open(root / "lib.tgz", "w:gz") as archive:
        archive.add(root / "lib/stop", "stop")
