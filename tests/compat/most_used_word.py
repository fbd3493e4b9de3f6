"""An mrjob job of two steps, with a combiner and a counter. It knows nothing of Quern."""

from mrjob.job import MRJob
from mrjob.step import MRStep


class MostUsedWord(MRJob):
    def steps(self):
        return [MRStep(mapper=self.split, combiner=self.add, reducer=self.total), MRStep(reducer=self.pick)]

    def split(self, _, line):
        self.increment_counter("text", "lines")
        for word in line.split():
            yield word, 1

    def add(self, word, counts):
        yield word, sum(counts)

    def total(self, word, counts):
        yield None, (sum(counts), word)

    def pick(self, _, totals):
        yield max(totals)


if __name__ == "__main__":
    MostUsedWord.run()
