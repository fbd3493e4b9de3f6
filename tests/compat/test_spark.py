"""Spark reads text and writes Parquet through webhdfs://."""

import subprocess
import sys

import pandas

JOB = """
import sys
from pyspark.sql import SparkSession, functions
root = sys.argv[1]
settings = {"spark.ui.enabled": False, "spark.sql.shuffle.partitions": 2, "spark.sql.files.maxPartitionBytes": 50_000}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
words = spark.read.text(f"{root}/text").select(functions.explode(functions.split("value", " ")).alias("word"))
words.groupBy("word").count().write.parquet(f"{root}/counts")
print(spark.read.parquet(f"{root}/counts").count())
"""


def test_word_count(quern, java_env, tmp_path):
    quern.dfs("put", "-", "/spark/text/a", stdin=b"fig pear fig\n" * 10_000)
    quern.dfs("put", "-", "/spark/text/b", stdin=b"plum\n")
    root = f"webhdfs://{quern.address}/spark"
    env = java_env | {"SPARK_LOCAL_IP": "127.0.0.1"}
    assert subprocess.check_output([sys.executable, "-c", JOB, root], env=env, cwd=tmp_path).split() == [b"3"]
    quern.dfs("get", "/spark/counts", tmp_path / "counts")
    counts = pandas.read_parquet(tmp_path / "counts")
    assert dict(zip(counts["word"], counts["count"], strict=True)) == {
        "fig": 20_000,
        "pear": 10_000,
        "plum": 1,
    }
    assert (tmp_path / "counts/_SUCCESS").exists()
