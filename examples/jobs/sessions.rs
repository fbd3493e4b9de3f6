//! Cuts each user's clicks into sessions, by a secondary sort on time.
//!
//! Clicks are lines of a user and a time in seconds, in any order. A session ends after `session.gap` seconds
//! without a click, and is written as JSON.
//!
//! ```text
//! dfs job run target/release/examples/sessions --input /clicks --output /sessions -D session.gap=1800
//! ```

use mapreduce::{Context, Job, Mapper, Record, Reducer, Result, Serde, Values};
use serde::{Deserialize, Serialize};

/// A user and a time.
type Click = (String, u64);

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    start: u64,
    end: u64,
    clicks: u64,
}

struct Clicks;

impl Mapper<Click, ()> for Clicks {
    fn map(&mut self, line: Record, cx: &mut Context<Click, ()>) -> Result<()> {
        let (user, time) = line.text()?.split_once(' ').ok_or("a click needs a user and a time")?;
        cx.emit((user, time.parse::<u64>()?), ())
    }
}

struct Sessions {
    gap: u64,
}

impl Reducer<Click, (), String, Serde<Session>> for Sessions {
    fn reduce(
        &mut self,
        (user, first): &Click,
        clicks: &mut Values<Click, ()>,
        cx: &mut Context<String, Serde<Session>>,
    ) -> Result<()> {
        let starting = |time| Session { start: time, end: time, clicks: 0 };
        let mut session = starting(*first);
        while let Some((&(_, time), ())) = clicks.next_with_key()? {
            if time - session.end > self.gap {
                cx.emit(user, Serde(std::mem::replace(&mut session, starting(time))))?;
            }
            session.end = time;
            session.clicks += 1;
        }
        cx.emit(user, Serde(session))
    }
}

fn main() -> std::process::ExitCode {
    mapreduce::main(|settings| {
        let gap = settings.parse("session.gap")?.unwrap_or(1800);
        Ok(Job::new(Clicks).group_by_first().reduce(Sessions { gap }))
    })
}
