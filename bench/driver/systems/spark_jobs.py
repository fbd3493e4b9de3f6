"""The job rows in Spark. Each line of stdin names a row, an input, an output folder and a count of parts."""

import os
import sys
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from ..rows import GREP_PATTERN, USER_PATTERN
from ..workspace import CORES, stream_commands

PARTITIONS = 2 * CORES


def counts(keys: DataFrame) -> DataFrame:
    return keys.toDF("key").groupBy("key").count().select(f.concat_ws("\t", "key", "count"))


def query(row: str, lines: DataFrame) -> DataFrame:
    match row:
        case "sort":
            return lines.sort("value")
        case "grep":
            return lines.filter(f.col("value").rlike(GREP_PATTERN))
        case "users":
            return counts(lines.select(f.regexp_extract("value", USER_PATTERN, 1)))
        case _:
            return counts(lines.select(f.explode(f.split("value", " "))))


def pipe(spark: Any, row: str, source: str, output: str) -> None:
    """Uses the JVM's `RDD.pipe`: PySpark's would pass every line through Python as well."""
    mapper, reducer = stream_commands(row)
    strings = spark._jvm.org.apache.spark.sql.Encoders.STRING()
    mapped = spark._jsparkSession.createDataset(spark._jsc.textFile(source).pipe(mapper).rdd(), strings)
    key = f.substring_index("value", "\t", 1)
    grouped: Any = DataFrame(mapped.toDF(), spark).repartition(PARTITIONS, key).sortWithinPartitions("value")
    getattr(grouped._jdf, "as")(strings).toJavaRDD().pipe(reducer).saveAsTextFile(output)


def main() -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings: dict[str, Any] = {
        "spark.driver.memory": "8g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.local.dir": os.getcwd(),
        "spark.sql.shuffle.partitions": PARTITIONS,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
    for request in sys.stdin:
        row, source, output, parts = request.rstrip("\n").split("\t")
        if row.startswith("users-"):
            pipe(spark, row, source, output)
        elif int(parts):
            ranges = spark.read.text(source).repartitionByRange(int(parts), "value")
            ranges.sortWithinPartitions("value").write.text(output)
        else:
            query(row, spark.read.text(source)).write.text(output)
        print("done", flush=True)


if __name__ == "__main__":
    main()
