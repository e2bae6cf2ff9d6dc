//! Kubernetes quantities, such as `10Gi`, `1.5G`, `1e9` and `500m`.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity between 0 and 8Ei; write one such as 500Mi, 10Gi or 1.5T")]
pub struct BadQuantity(pub String);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Whole units, rounded up as Kubernetes does.
pub fn parse(text: &str) -> Result<u64, BadQuantity> {
    scaled(text.trim(), 0).ok_or_else(|| BadQuantity(text.into()))
}

/// Thousandths of a unit, for CPU requests.
pub fn parse_milli(text: &str) -> Result<u64, BadQuantity> {
    scaled(text.trim(), 3).ok_or_else(|| BadQuantity(text.into()))
}

fn scaled(text: &str, extra_tens: i32) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let number_end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(number_end.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens): (u32, i32) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        _ => match BINARY.iter().position(|unit| *unit == suffix) {
            Some(index) => (10 * (index as u32 + 1), 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        },
    };
    let tens = tens
        .checked_add(extra_tens)?
        .checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let value = digits.checked_mul(1 << twos)?;
    let power = 10u128.checked_pow(tens.unsigned_abs());
    let value = if tens >= 0 {
        value.checked_mul(power?)?
    } else {
        value.div_ceil(power.unwrap_or(u128::MAX))
    };
    i64::try_from(value).ok().map(i64::unsigned_abs)
}

/// The exact quantity, with the largest binary suffix that divides it.
pub fn exact(bytes: u64) -> String {
    match (bytes.trailing_zeros() / 10).min(6) {
        steps if steps == 0 || bytes == 0 => bytes.to_string(),
        steps => format!("{}{}", bytes >> (10 * steps), BINARY[steps as usize - 1]),
    }
}

/// For people: at most one decimal, as in `2.9Gi`.
pub fn human(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => bytes.to_string(),
        steps => {
            let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * steps)) as f64);
            format!(
                "{}{}",
                number.trim_end_matches(".0"),
                BINARY[steps as usize - 1]
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_each_notation() {
        for (text, bytes) in [
            ("10Gi", 10 << 30),
            ("1.5G", 1_500_000_000),
            ("1e3", 1000),
            ("1E", 10u64.pow(18)),
            ("1500m", 2),
            (".5Ki", 512),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        assert_eq!(parse_milli("0.25"), Ok(250));
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "",
            "Gi",
            "-1",
            "1GB",
            "1.2.3",
            "8Ei",
            "1e99",
            "1e2147483647",
            "1e-2147483648.",
            "1 Gi",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn prints_for_people() {
        assert_eq!(
            [human(0), human(3 << 30), human(1536)],
            ["0", "3Gi", "1.5Ki"]
        );
    }

    proptest! {
        #[test]
        fn exact_reads_back(number in 0..1u64 << 22, shift in 0..41u32) {
            prop_assert_eq!(parse(&exact(number << shift)), Ok(number << shift));
        }

        #[test]
        fn no_text_panics(text in "[0-9.+eEKMGi-]{0,48}|\\PC*") {
            prop_assert!(parse(&text).unwrap_or(0) <= i64::MAX as u64);
        }
    }
}
