//! A number of clusters, written as a count or a percentage.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Amount {
    Count(u32),
    Percent(u8),
}

const EXPECTED: &str = "must be a whole number, or a percentage from 0% to 100%";

impl Amount {
    /// How many of `total`. A percentage rounds up.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
        }
    }

    /// Whether `part` of `total` is more than this amount, with no rounding.
    pub fn is_exceeded(self, part: usize, total: usize) -> bool {
        match self {
            Self::Count(count) => part > count as usize,
            Self::Percent(percent) => part * 100 > total * usize::from(percent),
        }
    }

    /// Open Cluster Management's Go types send the count 0 for a limit that is not set.
    pub fn is_set(&self) -> bool {
        *self != Self::Count(0)
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = match text.strip_suffix('%') {
            Some(digits) => digits.parse().ok().filter(|n| *n <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.ok_or(EXPECTED)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<Value> for Amount {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => text.parse(),
            Value::Number(number) => number.to_string().parse(),
            _ => Err(EXPECTED),
        }
    }
}

impl From<Amount> for Value {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => count.into(),
            Amount::Percent(_) => amount.to_string().into(),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amounts_round_up_and_refuse_nonsense() {
        assert_eq!(Amount::try_from(json!("5%")).unwrap().of(21), 2);
        assert_eq!(Amount::try_from(json!(7)).unwrap().of(3), 7);
        assert!(Amount::Percent(50).is_exceeded(2, 3) && !Amount::Percent(50).is_exceeded(2, 4));
        for bad in [
            json!("101%"),
            json!(-1),
            json!(1.5),
            json!("half"),
            json!(true),
        ] {
            assert!(
                serde_json::from_value::<Amount>(bad.clone()).is_err(),
                "{bad}"
            );
        }
    }
}
