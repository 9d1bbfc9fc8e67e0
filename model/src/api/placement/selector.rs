//! Selectors as they are written inside a resource, over a cluster's labels and claims.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    api::cluster::ManagedCluster,
    kubernetes::{
        meta::{Labels, is_default, null_as_default},
        names,
        selector::{self, Test},
        validation::{FieldErrorType, ValidationResult},
    },
};

/// Matches labels that meet every entry. With no entries it matches everything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelQuery {
    /// Labels that must have exactly these values.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub match_labels: Labels,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub match_expressions: Vec<Expression>,
}

/// Matches claims that meet every entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimQuery {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub match_expressions: Vec<Expression>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expression {
    pub key: String,
    pub operator: Operator,
    /// For In and NotIn.
    #[serde(default)]
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Matches clusters by their labels and their claims.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQuery {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub label_selector: LabelQuery,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub claim_selector: ClaimQuery,
}

pub fn claim<'a>(cluster: &'a ManagedCluster, name: &str) -> Option<&'a str> {
    let mut claims = cluster.status.cluster_claims.iter();
    let found = claims.find(|claim| claim.name == name)?;
    Some(&found.value)
}

impl ClusterQuery {
    pub fn matches(&self, cluster: &ManagedCluster) -> bool {
        self.label_selector.matches(&cluster.metadata.labels)
            && self.claim_selector.mismatch(cluster).is_none()
    }

    pub fn check(&self, field: &str, validation: &mut ValidationResult) {
        self.label_selector
            .check(&format!("{field}.labelSelector"), validation);
        self.claim_selector
            .check(&format!("{field}.claimSelector"), validation);
    }
}

impl LabelQuery {
    pub fn matches(&self, labels: &Labels) -> bool {
        let mut exact = self.match_labels.iter();
        let mut expressions = self.match_expressions.iter();
        exact.all(|(key, value)| labels.get(key) == Some(value))
            && expressions.all(|test| test.accepts(labels.get(&test.key).map(String::as_str)))
    }

    /// As kubectl writes a selector, or `all` for the empty one.
    pub fn describe(&self) -> String {
        let exact = self
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let tests = self.match_expressions.iter().map(
            |Expression {
                 key,
                 operator,
                 values,
             }| match operator {
                Operator::In => format!("{key} in ({})", values.join(",")),
                Operator::NotIn => format!("{key} notin ({})", values.join(",")),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
            },
        );
        exact
            .chain(tests)
            .reduce(|all, it| format!("{all},{it}"))
            .unwrap_or("all".into())
    }

    /// A message about the first entry that `labels` do not match.
    pub fn mismatch(&self, labels: &Labels) -> Option<String> {
        let value = |key: &str| labels.get(key).map(String::as_str);
        let mut exact = self.match_labels.iter();
        match exact.find(|(key, wanted)| value(key) != Some(wanted)) {
            Some((key, wanted)) => Some(format!(
                "label {key} is {}, not {wanted:?}",
                shown(value(key))
            )),
            None => first_mismatch(&self.match_expressions, "label", value),
        }
    }

    pub fn check(&self, field: &str, validation: &mut ValidationResult) {
        names::check_labels(
            &self.match_labels,
            &format!("{field}.matchLabels"),
            validation,
        );
        check_expressions(&self.match_expressions, field, validation);
    }
}

impl ClaimQuery {
    /// A message about the first entry that the cluster's claims do not match.
    pub fn mismatch(&self, cluster: &ManagedCluster) -> Option<String> {
        first_mismatch(&self.match_expressions, "claim", |name| {
            claim(cluster, name)
        })
    }

    pub fn check(&self, field: &str, validation: &mut ValidationResult) {
        check_expressions(&self.match_expressions, field, validation);
    }
}

impl Expression {
    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|v| v == value));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

fn first_mismatch<'a>(
    expressions: &[Expression],
    noun: &str,
    value: impl Fn(&str) -> Option<&'a str>,
) -> Option<String> {
    let failed = expressions
        .iter()
        .find(|test| !test.accepts(value(&test.key)))?;
    let wanted = match failed.operator {
        Operator::In => format!("not one of {:?}", failed.values),
        Operator::NotIn => "which is excluded".into(),
        Operator::Exists => "and must be set".into(),
        Operator::DoesNotExist => "and must not be set".into(),
    };
    Some(format!(
        "{noun} {} is {}, {wanted}",
        failed.key,
        shown(value(&failed.key))
    ))
}

fn shown(value: Option<&str>) -> String {
    value.map_or("missing".into(), |value| format!("{value:?}"))
}

fn check_expressions(expressions: &[Expression], field: &str, validation: &mut ValidationResult) {
    for (index, expression) in expressions.iter().enumerate() {
        let field = format!("{field}.matchExpressions[{index}]");
        names::check(
            names::qualified_name,
            &expression.key,
            &format!("{field}.key"),
            validation,
        );
        let takes_values = matches!(expression.operator, Operator::In | Operator::NotIn);
        let values = format!("{field}.values");
        match (takes_values, expression.values.is_empty()) {
            (true, true) => {
                validation.error(FieldErrorType::Required, values, "In and NotIn need values")
            }
            (false, false) => validation.error(
                FieldErrorType::Forbidden,
                values,
                "only In and NotIn take values",
            ),
            _ => {}
        }
    }
}

impl TryFrom<selector::LabelSelector> for LabelQuery {
    type Error = &'static str;

    fn try_from(parsed: selector::LabelSelector) -> Result<Self, Self::Error> {
        let mut query = Self::default();
        for selector::Requirement { key, test } in parsed.0 {
            let (operator, values) = match test {
                Test::In(mut values)
                    if values.len() == 1 && !query.match_labels.contains_key(&key) =>
                {
                    query.match_labels.insert(key, values.remove(0));
                    continue;
                }
                Test::In(values) => (Operator::In, values),
                Test::NotIn(values) => (Operator::NotIn, values),
                Test::Exists => (Operator::Exists, Vec::new()),
                Test::DoesNotExist => (Operator::DoesNotExist, Vec::new()),
                Test::GreaterThan(_) | Test::LessThan(_) => {
                    return Err("a Placement cannot select by > or <");
                }
            };
            query.match_expressions.push(Expression {
                key,
                operator,
                values,
            });
        }
        Ok(query)
    }
}
