//! `index`: each word, with the files that hold it.

use mapreduce::{Context, Job, Mapper, Reducer, Result, Values, words};

/// A word and a file. Sorting by both puts each word's files in order, and combining drops repeats.
type Posting = (Vec<u8>, Vec<u8>);

pub fn job() -> Job<Posting, ()> {
    Job::new(Postings).combine(|(), ()| ()).group_by_first().reduce(Lists::default())
}

struct Postings;

impl Mapper<Posting, ()> for Postings {
    fn run(&mut self, cx: &mut Context<Posting, ()>) -> Result<()> {
        let mut scratch = Vec::new();
        while let Some(block) = cx.next_block()? {
            words(block.text(&mut scratch)).try_for_each(|word| cx.emit((word, block.path()), ()))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Lists {
    list: Vec<u8>,
}

impl Reducer<Posting, (), Vec<u8>, Vec<u8>> for Lists {
    fn reduce(
        &mut self,
        (word, first): &Posting,
        postings: &mut Values<Posting, ()>,
        cx: &mut Context<Vec<u8>, Vec<u8>>,
    ) -> Result<()> {
        self.list.clone_from(first);
        let mut last = 0;
        while let Some(((_, file), ())) = postings.next_with_key()? {
            if self.list[last..] != *file {
                self.list.push(b',');
                last = self.list.len();
                self.list.extend_from_slice(file);
            }
        }
        cx.emit(word, &self.list)
    }
}
