//! Sizes, times and tables, as Hadoop prints them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proto::namespace::Entry;
use proto::units::Millis;
use serde_json::{Value, json};

/// A number or, if `human`, `1023`, `1 K` or `1.5 K`.
pub fn size(bytes: impl Into<i128>, human: bool) -> String {
    let bytes: i128 = bytes.into();
    let tenths = |power: usize| (bytes.abs() * 10 + (1 << (10 * power - 1))) >> (10 * power);
    let Some(power) = (1..=6).find(|power| tenths(*power) < 10_240).filter(|_| human && bytes.abs() >= 1024)
    else {
        return bytes.to_string();
    };
    let (sign, unit) = (if bytes < 0 { "-" } else { "" }, &"KMGTPE"[power - 1..power]);
    match (tenths(power), bytes % (1 << (10 * power))) {
        (tenths, 0) => format!("{sign}{} {unit}", tenths / 10),
        (tenths, _) => format!("{sign}{}.{} {unit}", tenths / 10, tenths % 10),
    }
}

pub fn time(millis: Millis, zone: &TimeZone, layout: &str) -> String {
    let instant = i64::try_from(millis).ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    instant.unwrap_or(Timestamp::MAX).to_zoned_datetime(zone.clone()).strftime(layout).to_string()
}

/// Lines with two spaces between columns. The first `left` columns are aligned left, and the others right.
pub fn table<const N: usize>(rows: &[[String; N]], left: usize) -> impl Iterator<Item = String> {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.iter().map(move |row| {
        let cells = row.iter().zip(widths).enumerate().map(|(at, (cell, width))| match at {
            _ if at >= left => format!("{cell:>width$}"),
            _ if at + 1 == N => cell.clone(),
            _ => format!("{cell:width$}"),
        });
        cells.collect::<Vec<_>>().join("  ")
    })
}

pub fn json(Entry { path, status, .. }: &Entry) -> Value {
    json!({
        "path": path,
        "type": if status.is_dir() { "directory" } else { "file" },
        "length": status.length,
        "replication": status.replication,
        "mode": format!("{:o}", status.mode),
        "owner": status.owner,
        "group": status.group,
        "modified": status.modified,
        "accessed": status.accessed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn human_sizes_round_as_java_does() {
        let cases: [(i64, &str); 7] = [
            (1023, "1023"),
            (1024, "1 K"),
            (1025, "1.0 K"),
            (1280, "1.3 K"),
            (1_048_575, "1.0 M"),
            (3 << 30, "3 G"),
            (-1536, "-1.5 K"),
        ];
        for (bytes, shown) in cases {
            assert_eq!(size(bytes, true), shown);
        }
    }
}
