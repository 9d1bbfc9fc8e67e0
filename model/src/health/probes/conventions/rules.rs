//! The built-in rules for well-known kinds, which `rules.yaml` holds and explains.

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::{
    evidence::Evidence,
    generation,
    parse::{ReportedCondition, parse},
};
use crate::{
    api::health::{Health, HealthState},
    health::{condition_rules::compile_test, probes::read::verdict},
};
use roadstead_expr::{
    budget::Budget,
    cel::{self, Expression},
    yaml,
};

pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let written = yaml::read_one(include_bytes!("rules.yaml")).expect("rules.yaml is YAML");
    serde_json::from_value(written["rules"].clone()).expect("rules.yaml holds rules")
});

/// The default rule adds nothing to the conventions.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Rule {
    pub groups: Vec<String>,
    pub kinds: Vec<String>,
    pub status_is_optional: bool,
    generation_lags: bool,
    requires: Vec<String>,
    degraded: Vec<String>,
    progressing: Vec<String>,
    healthy: Vec<String>,
    ignored: Vec<String>,
    ignored_fields: Vec<String>,
    pub tests: Vec<RuleCase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleCase {
    when: String,
    state: HealthState,
    reason: String,
    message: String,
    /// Compiled on first use, so that an agent compiles only the rules for kinds that it manages.
    #[serde(skip)]
    compiled: OnceLock<Result<(Expression, Expression), cel::Error>>,
}

/// How a rule reads a condition, in place of the conventions.
#[derive(Debug, Clone, Copy)]
pub enum RuleEffect {
    State(HealthState),
    Ignored,
}

pub fn find(group: &str, kind: &str) -> Option<&'static Rule> {
    RULES.iter().find(|rule| {
        rule.groups.iter().any(|pattern| matches(pattern, group))
            && rule.kinds.iter().any(|pattern| matches(pattern, kind))
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(end) => name.ends_with(end),
        None => pattern == name,
    }
}

impl Rule {
    pub fn effect(&self, condition: &ReportedCondition) -> Option<RuleEffect> {
        let lists = [
            (&self.ignored, RuleEffect::Ignored),
            (&self.healthy, RuleEffect::State(HealthState::Healthy)),
            (
                &self.progressing,
                RuleEffect::State(HealthState::Progressing),
            ),
            (&self.degraded, RuleEffect::State(HealthState::Degraded)),
        ];
        let fits = |pattern: &String| {
            let parts = [condition.r#type, condition.status, condition.reason];
            let mut pairs = pattern.split(['=', '/']).zip(parts);
            pairs.all(|(pattern, part)| matches(pattern, part))
        };
        let found = lists.iter().find(|(list, _)| list.iter().any(fits));
        found.map(|&(_, effect)| effect)
    }

    /// `status.observedGeneration`, unless this kind's cannot be relied on.
    pub fn observed_generation(&self, object: &Value) -> Option<i64> {
        generation(&object["status"]["observedGeneration"]).filter(|_| !self.generation_lags)
    }

    pub fn ignores_field(&self, key: &str) -> bool {
        self.ignored_fields
            .iter()
            .any(|pattern| matches(pattern, key))
    }

    /// A required condition that the controller has not written yet.
    pub fn absent_condition(&self, object: &Value) -> Option<&str> {
        self.requires.iter().map(String::as_str).find(|required| {
            let written = parse(&object["status"]["conditions"]);
            written.iter().all(|found| found.r#type != *required)
        })
    }

    pub fn run_tests(&self, object: &Value, evidence: &mut Evidence) {
        if self.tests.is_empty() || !object["status"].is_object() {
            return;
        }
        let variables = [("object", cel::from_json(object))];
        let mut budget = Budget::new(cel::STEPS_PER_OBJECT);
        for test in &self.tests {
            match test.run(&variables, &mut budget) {
                Ok(None) => {}
                Ok(Some(finding)) => evidence.add(finding),
                // A test that could not be evaluated might have found the object broken.
                Err(error) => evidence.add(Health::no_probe_result(format!(
                    "the built-in rule {} has no answer: {error}",
                    test.reason
                ))),
            }
        }
    }
}

impl RuleCase {
    /// The expressions `when` and `message`.
    pub fn compiled(&self) -> Result<&(Expression, Expression), cel::Error> {
        let compile = || Ok((compile_test(&self.when)?, compile_test(&self.message)?));
        let compiled = self.compiled.get_or_init(compile);
        compiled.as_ref().map_err(Clone::clone)
    }

    fn run(
        &self,
        variables: &[(&str, cel::Value)],
        budget: &mut Budget,
    ) -> Result<Option<Health>, cel::Error> {
        let (when, message) = self.compiled()?;
        if !when.holds(variables, budget)? {
            return Ok(None);
        }
        let message = message.text(variables, budget)?;
        Ok(Some(verdict(self.state, &self.reason, message)))
    }
}
