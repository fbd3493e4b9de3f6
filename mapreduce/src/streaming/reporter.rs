//! A script's standard error: counters, status lines, and the task's log.

use std::io::Write;

use crate::input::Lines;
use crate::raw::Task;

/// Characters kept of a status line, as in Hadoop.
const STATUS_LENGTH: usize = 512;

#[derive(Debug, PartialEq)]
enum Report<'a> {
    Counter { group: &'a str, name: &'a str, amount: i64 },
    Status(&'a str),
}

/// Acts on the `reporter:` lines of `text`, and passes the others on to the task's log.
pub(super) fn report(task: &Task, text: &[u8]) {
    let prefix = task.settings().get("stream.stderr.reporter.prefix").unwrap_or("reporter:");
    let mut log = Vec::new();
    for line in Lines::new(text) {
        match line.strip_prefix(prefix.as_bytes()).map(String::from_utf8_lossy).as_deref().map(parse) {
            Some(Some(Report::Counter { group, name, amount })) => task.count(group, name, amount),
            Some(Some(Report::Status(status))) => task.set_status(status),
            Some(None) => log.extend([b"warning: cannot parse ", line, b"\n"].concat()),
            None => log.extend(line.iter().chain(b"\n")),
        }
    }
    // The task is worth more than its log.
    _ = std::io::stderr().write_all(&log);
}

fn parse(line: &str) -> Option<Report<'_>> {
    if let Some(status) = line.strip_prefix("status:").map(str::trim) {
        let end = status.char_indices().nth(STATUS_LENGTH).map_or(status.len(), |(index, _)| index);
        return Some(Report::Status(&status[..end]));
    }
    let (group, rest) = line.strip_prefix("counter:")?.trim().split_once(',')?;
    let (name, amount) = rest.split_once(',')?;
    Some(Report::Counter { group, name, amount: amount.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn a_counter_has_exactly_three_parts() {
        assert_eq!(
            parse("counter:My group,a b,-3"),
            Some(Report::Counter { group: "My group", name: "a b", amount: -3 })
        );
        assert_eq!(parse(&format!("status: {} ", "é".repeat(600))), Some(Report::Status(&"é".repeat(512))));
        for malformed in ["counter:g,n", "counter:g,n,1,2", "counter:g,n,1.5", "count:g,n,1"] {
            assert_eq!(parse(malformed), None, "{malformed}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_reports(line in fuzz::text(&["counter:g,n,-3", &format!("status:{}", "é".repeat(511))])) {
            match parse(&line) {
                Some(Report::Status(status)) => prop_assert!(status.chars().count() <= STATUS_LENGTH),
                Some(Report::Counter { group, name, amount }) => {
                    let again = format!("counter:{group},{name},{amount}");
                    prop_assert_eq!(parse(&again), parse(&line));
                }
                None => prop_assert!(!line.starts_with("status:")),
            }
        }
    }
}
