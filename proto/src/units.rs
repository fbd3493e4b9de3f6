//! Sizes and times, as they are stored and as people type and read them.

use std::time::{Duration, Instant, SystemTime};

use crate::{Error, Result};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// A thousand years: as good as for ever, and safe to add to any clock.
const MAX_DURATION: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// For timers, which a step of the wall clock must not disturb: the wall clock at its start, plus the time since.
///
/// Its times mean something only inside one process. Whatever is stored, signed or sent uses [`now`].
#[derive(Clone, Copy, Debug)]
pub struct MonotonicClock {
    started: Instant,
    wall_at_start: Millis,
}

impl MonotonicClock {
    pub fn start() -> Self {
        Self { started: Instant::now(), wall_at_start: now() }
    }

    pub fn now(&self) -> Millis {
        self.wall_at_start + self.started.elapsed().as_millis() as Millis
    }

    /// The milliseconds by which the wall clock has been set forward since the start. Negative if back.
    pub fn wall_offset(&self) -> i64 {
        let offset = now().cast_signed() - self.now().cast_signed();
        // In whole seconds, since the two clocks are not read at the same instant.
        (offset + 500).div_euclid(1000) * 1000
    }
}

/// Reads `4096`, `64K`, `1.5G` or `512MiB`. Every unit is a power of 1024, as in Hadoop.
pub fn parse_size(text: &str) -> Result<u64> {
    let invalid =
        || Error::invalid(format!("size `{text}'"), "expected a number of bytes, such as 4096, 64K or 2G");
    let upper = text.to_ascii_uppercase();
    let (number, unit) = split_number(&upper).ok_or_else(invalid)?;
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|known| *known == unit).ok_or_else(invalid)?;
    let bytes = number * 1024_f64.powi(power as i32);
    // A float would round a long count of bytes.
    text.parse().ok().or((bytes < u64::MAX as f64).then_some(bytes as u64)).ok_or_else(invalid)
}

/// Reads `500ms`, `60s`, `10m`, `2h` or `1d`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let invalid =
        || Error::invalid(format!("duration `{text}'"), "expected one such as 500ms, 60s, 10m or 1d");
    let (number, unit) = split_number(text).ok_or_else(invalid)?;
    let seconds = match unit {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return Err(invalid()),
    };
    let duration = Duration::try_from_secs_f64(number * seconds).ok();
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(invalid)
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    Some((text[..text.len() - unit.len()].parse().ok()?, unit.trim_start()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in ["65536", "64K", "64k", "64KB", "64 KiB", "0.0625M"] {
            assert_eq!(parse_size(text), Ok(64 * KIB), "{text}");
        }
        for text in ["", "K", "-1", "64Q", "1.2.3", "16384P", "99999999999999999999"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_default_to_seconds() {
        for text in ["90", "90s", "1.5m", "90000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert!(parse_duration("soon").is_err() && parse_duration("9999999999999999999").is_err());
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_sizes(text in fuzz::text(&["4096", "1.5G", "512 MiB"]), exact: u64) {
            if let Ok(size) = parse_size(&text) {
                prop_assert!(size < u64::MAX, "a size out of range was cut to fit");
            }
            prop_assert_eq!(parse_size(&exact.to_string()), Ok(exact));
        }

        #[test]
        fn fuzz_durations(text in fuzz::text(&["500ms", "1.5m", "1d", "90"]), seconds: u32) {
            // Callers add a duration to the clock.
            if let Ok(duration) = parse_duration(&text) {
                prop_assert!(u64::try_from(duration.as_millis() + u128::from(now())).is_ok());
            }
            prop_assert_eq!(parse_duration(&format!("{seconds}s")), Ok(Duration::from_secs(seconds.into())));
        }
    }
}
