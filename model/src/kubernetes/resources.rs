//! Exact amounts of named resources.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quantity::Quantity;

/// The resource of which every pod takes one.
pub const PODS: &str = "pods";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Resources(BTreeMap<String, Quantity>);

impl Resources {
    /// Reads a map such as a container's `requests`. Null is empty.
    pub fn read(map: &Value) -> Result<Self, String> {
        let entries = match map {
            Value::Null => return Ok(Self::default()),
            Value::Object(entries) => entries,
            _ => return Err("must be a map from resource names to quantities".into()),
        };
        let read = |(name, amount): (&String, &Value)| {
            let parsed = match amount {
                Value::String(text) => text.parse::<Quantity>(),
                other => other.to_string().parse(),
            };
            match parsed {
                Ok(amount) if amount >= Quantity::ZERO => Ok((name.clone(), amount)),
                _ => Err(format!(
                    "{name:?} must be a quantity of zero or more, such as 2, 500m or 1.5Gi"
                )),
            }
        };
        entries.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Quantity {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// `None` if it is not listed, which for a limit differs from zero.
    pub fn find(&self, name: &str) -> Option<Quantity> {
        self.0.get(name).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lists(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        match self.0.get_mut(name) {
            Some(held) => *held = amount,
            None => _ = self.0.insert(name.to_owned(), amount),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Adds `other` multiplied by `times`, which may be negative. An amount that becomes zero is
    /// removed.
    pub fn add(&mut self, other: &Self, times: i64) {
        for (name, amount) in other.iter() {
            match self.get(name) + amount * times {
                sum if sum == Quantity::ZERO => _ = self.0.remove(name),
                sum => self.set(name, sum),
            }
        }
    }

    /// Takes the greater amount of each resource.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).max(amount));
        }
    }

    pub fn without_zeros(mut self) -> Self {
        self.0.retain(|_, amount| *amount != Quantity::ZERO);
        self
    }

    /// How many times `request` fits in these.
    pub fn times(&self, request: &Self) -> u32 {
        let asked = request.iter().filter(|(_, amount)| amount.nanos() > 0);
        let least = asked.map(|(name, amount)| self.get(name).nanos() / amount.nanos());
        u32::try_from(least.min().unwrap_or(i128::MAX).max(0)).unwrap_or(u32::MAX)
    }
}

impl TryFrom<Value> for Resources {
    type Error = String;

    fn try_from(map: Value) -> Result<Self, String> {
        Self::read(&map)
    }
}

impl From<Resources> for Value {
    fn from(resources: Resources) -> Self {
        let entries = resources.0.into_iter();
        entries
            .map(|(name, amount)| (name, amount.to_string()))
            .collect()
    }
}

impl JsonSchema for Resources {
    fn schema_name() -> Cow<'static, str> {
        "Resources".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}})
    }
}

/// For example `cpu=2, memory=1Gi`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.iter().map(|(name, amount)| format!("{name}={amount}"));
        f.pad(&each.collect::<Vec<_>>().join(", "))
    }
}
