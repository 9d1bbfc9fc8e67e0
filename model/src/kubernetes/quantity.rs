//! Kubernetes quantities, such as `500m` and `2Gi`, held exactly.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    iter::Sum,
    ops::{Add, Mul, Sub},
    str::FromStr,
};

/// Kubernetes keeps nine decimal places.
const NANOS: i128 = 1_000_000_000;
/// Kubernetes documents no quantity beyond this.
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS;
/// Each is a thousand times the one before, from a nano-unit up.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount of a resource. Equality and order ignore the notation, and arithmetic saturates at
/// 2^63 - 1 units either side of zero.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quantity {
    nanos: i128,
    /// Written with `Ki`, `Mi` and so on.
    binary: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a quantity, such as 2, 500m or 1.5Gi")]
    Syntax(String),
    #[error("the quantity {0:?} is too large or has too many digits")]
    Range(String),
}

impl Quantity {
    pub const ZERO: Self = Self {
        nanos: 0,
        binary: false,
    };

    /// In billionths of a unit, for ratios.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// In whole units.
    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANOS as f64
    }

    /// A result keeps the notation of its first operand that is not zero, as in Kubernetes.
    fn result(self, other: Self, nanos: i128) -> Self {
        Self {
            nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS),
            binary: if self.nanos == 0 { other } else { self }.binary,
        }
    }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::ZERO.result(Self::ZERO, i128::from(units) * NANOS)
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let syntax = || Error::Syntax(text.to_owned());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &unsigned[..unsigned.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(syntax());
        }
        let (tens, twos) = powers(suffix).ok_or_else(syntax)?;
        let fraction = fraction.trim_end_matches('0');
        let nanos = scale(
            &format!("0{whole}{fraction}"),
            tens + 9 - fraction.len() as i64,
            twos,
        )
        .ok_or_else(|| Error::Range(text.to_owned()))?;
        Ok(Self {
            nanos: if text.starts_with('-') { -nanos } else { nanos },
            binary: twos > 0,
        })
    }
}

/// The powers of ten and of two that a suffix stands for.
fn powers(suffix: &str) -> Option<(i64, u32)> {
    if let Some(step) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((3 * step as i64 - 9, 0));
    }
    if let Some(step) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 10 * step as u32));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((exponent.into(), 0))
}

/// `digits` × 10^`tens` × 2^`twos`, rounded up, so that a tiny request never becomes zero.
fn scale(digits: &str, tens: i64, twos: u32) -> Option<i128> {
    let value = digits.parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let power = 10_u128.checked_pow(tens.unsigned_abs().try_into().unwrap_or(u32::MAX));
    let scaled = match power {
        _ if value == 0 => 0,
        _ if tens >= 0 => value.checked_mul(power?)?,
        Some(power) => value.div_ceil(power),
        None => 1,
    };
    i128::try_from(scaled)
        .ok()
        .filter(|nanos| *nanos <= MAX_NANOS)
}

/// A whole number and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.pad("0");
        }
        let is_binary = self.binary && self.nanos % NANOS == 0 && self.nanos.abs() >= 1024 * NANOS;
        let (mut number, base, suffixes) = if is_binary {
            (self.nanos / NANOS, 1024, &BINARY_SUFFIXES[..])
        } else {
            (self.nanos, 1000, &DECIMAL_SUFFIXES[..])
        };
        let mut step = 0;
        while number % base == 0 && step + 1 < suffixes.len() {
            number /= base;
            step += 1;
        }
        f.pad(&format!("{number}{}", suffixes[step]))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.result(other, self.nanos + other.nanos)
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.result(other, self.nanos - other.nanos)
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, count: i64) -> Self {
        self.result(self, self.nanos.saturating_mul(count.into()))
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_print_without_a_fraction() {
        for (text, printed) in [
            ("0Gi", "0"),
            ("1.5", "1500m"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("1000", "1k"),
            ("1024", "1024"),
            ("+.5", "500m"),
            ("-2.", "-2"),
            ("12e6", "12M"),
            ("1E", "1E"),
            ("1E-3", "1m"),
            ("0.1n", "1n"),
            ("1e-99999", "1n"),
            ("9007199254740993", "9007199254740993"),
        ] {
            assert_eq!(quantity(text).to_string(), printed, "{text}");
        }
    }

    #[test]
    fn malformed_and_huge_quantities_are_refused() {
        for text in ["", "Gi", ".", "1.2.3", "1K", "1 Gi", "1e", "--1", "1e1.5"] {
            assert_eq!(text.parse::<Quantity>(), Err(Error::Syntax(text.into())));
        }
        for text in ["8Ei", "1e19", "1e2000000000"] {
            assert_eq!(text.parse::<Quantity>(), Err(Error::Range(text.into())));
        }
    }

    #[test]
    fn arithmetic_is_exact_and_saturates() {
        assert_eq!(quantity("0.1") + quantity("0.2"), quantity("300m"));
        assert_eq!((quantity("1Gi") - quantity("1Mi")).to_string(), "1023Mi");
        let sum: Quantity = ["16Gi", "16Gi"].into_iter().map(quantity).sum();
        assert_eq!(sum.to_string(), "32Gi");
        assert!(quantity("1G") < quantity("1Gi"));
        assert_eq!(quantity("7Ei") * i64::MAX, Quantity::from(i64::MAX));
    }

    proptest! {
        #[test]
        fn printing_loses_nothing(text in r"-?[0-9]{1,5}(\.[0-9]{0,12})?(n|m|k|G|Ki|Ti|e-?[0-9])?") {
            let parsed = quantity(&text);
            prop_assert_eq!(quantity(&parsed.to_string()), parsed);
        }
    }
}
