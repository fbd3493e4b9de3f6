"""A Luigi Streaming job, as Luigi's users write them."""

import luigi
import luigi.contrib.hadoop
import luigi.contrib.hdfs


class Text(luigi.ExternalTask):
    def output(self):
        return luigi.contrib.hdfs.HdfsTarget("/luigi/text")


class WordCount(luigi.contrib.hadoop.JobTask):
    n_reduce_tasks = 2

    def requires(self):
        return Text()

    def output(self):
        return luigi.contrib.hdfs.HdfsTarget("/luigi/counts")

    def mapper(self, line):
        return ((word, 1) for word in line.split())

    def reducer(self, word, counts):
        yield word, sum(counts)
