//! Durations as Go writes them (`90s`, `1h30m`), with days and weeks added.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration of at most 100 years; write one such as 30s, 5m, 1h30m or 7d")]
pub struct BadDuration(pub String);

const DAY: u64 = 86_400;
/// Keeps every deadline inside the range of a timestamp.
const LONGEST_SECONDS: f64 = 36_525.0 * DAY as f64;

pub fn parse(text: &str) -> Result<Duration, BadDuration> {
    seconds(text.trim())
        .map(Duration::from_secs_f64)
        .ok_or_else(|| BadDuration(text.into()))
}

fn seconds(mut rest: &str) -> Option<f64> {
    if rest == "0" {
        return Some(0.0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => DAY as f64,
            "w" => 7.0 * DAY as f64,
            _ => return None,
        };
        total += number.parse::<f64>().ok()? * unit;
        if tail.is_empty() {
            return (total <= LONGEST_SECONDS).then_some(total);
        }
        rest = tail;
    }
}

/// Whole seconds, in a form that `parse` reads back.
pub fn format(duration: Duration) -> String {
    let total = duration.as_secs();
    let parts = [
        (total / DAY, 'd'),
        (total / 3600 % 24, 'h'),
        (total / 60 % 60, 'm'),
        (total % 60, 's'),
    ];
    let text: String = parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_go_durations_and_days() {
        for (text, millis) in [
            ("0", 0),
            ("5m0s", 300_000),
            ("1.5h", 5_400_000),
            ("7d", 604_800_000),
            (" 250ms ", 250),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in [
            "",
            "5",
            "m",
            "-1s",
            "5 minutes",
            "1h30",
            "999999999999d",
            ".s",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn format_reads_back(seconds in 0..1u64 << 31) {
            prop_assert_eq!(parse(&format(Duration::from_secs(seconds))), Ok(Duration::from_secs(seconds)));
        }

        #[test]
        fn no_text_panics(text in "[0-9.smhdwµ]{0,400}|\\PC*") {
            prop_assert!(parse(&text).unwrap_or_default().as_secs_f64() <= LONGEST_SECONDS);
        }
    }
}
