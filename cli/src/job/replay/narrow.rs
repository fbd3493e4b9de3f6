//! Finding the record that makes a task fail, by running it on less and less.

use std::ops::Range;

/// Given `records` that fail, finds a short run of them that still does. Its last record is the cause.
///
/// Halving reads about as many records again as there are. It stops where neither half fails alone, as when
/// one record only fails after another; the run is then trimmed from its end and from its start.
pub async fn narrow<E, F: Future<Output = Result<bool, E>>>(
    mut records: Range<u64>,
    fails: impl Fn(Range<u64>) -> F,
) -> Result<Range<u64>, E> {
    while records.end - records.start > 1 {
        let Range { start, end } = records;
        let middle = start.midpoint(end);
        records = if fails(start..middle).await? {
            start..middle
        } else if fails(middle..end).await? {
            middle..end
        } else {
            let end = edge(end, middle, |end| fails(start..end)).await?;
            return Ok(edge(start, middle, |start| fails(start..end)).await?..end);
        };
    }
    Ok(records)
}

/// The failing value that is nearest to a passing one.
async fn edge<E, F: Future<Output = Result<bool, E>>>(
    mut failing: u64,
    mut passing: u64,
    fails: impl Fn(u64) -> F,
) -> Result<u64, E> {
    while failing.abs_diff(passing) > 1 {
        let middle = failing.midpoint(passing);
        *if fails(middle).await? { &mut failing } else { &mut passing } = middle;
    }
    Ok(failing)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn finds_exactly_the_records_that_fail_together() {
        for total in 1..20 {
            for (first, last) in (0..total).flat_map(|last| (0..=last).map(move |first| (first, last))) {
                let fails = |run: Range<u64>| {
                    std::future::ready(Ok::<_, ()>(run.contains(&first) && run.contains(&last)))
                };
                assert_eq!(narrow(0..total, fails).now_or_never(), Some(Ok(first..last + 1)));
            }
        }
    }
}
