//! Evaluates the probes that users write.

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    Subject, cause,
    clock::is_overdue,
    conventions::generation,
    exists,
    read::{behind, degraded, healthy, missing, time, verdict},
};
use crate::{
    api::{
        health::{Health, HealthState},
        health_probe::Probe,
    },
    health::condition_rules::compile_test,
    kubernetes::secrets,
};
use roadstead_expr::{budget::Budget, cel};

pub fn evaluate(object: &Value, probe: &Probe) -> Health {
    if probe.existence_is_enough {
        return exists();
    }
    // The status describes an earlier spec, so the expressions' results would too.
    if let Some(stale) =
        generation(&object["status"]["observedGeneration"]).and_then(|seen| behind(object, seen))
    {
        return stale;
    }
    let variables = [("object", cel::from_json(object))];
    let mut budget = Budget::new(cel::STEPS_PER_OBJECT);
    let mut doubt = None;
    let decided = probe.tests().find(|(name, _, source)| {
        let holds = compile_test(source).and_then(|test| test.holds(&variables, &mut budget));
        holds.unwrap_or_else(|error| {
            doubt.get_or_insert(format!("the probe's `{name}` has no answer: {error}"));
            false
        })
    });
    let (state, plain) = match (decided, doubt) {
        (Some((name, state @ (HealthState::Failed | HealthState::Degraded), _)), _)
        | (Some((name, state, _)), None) => (state, format!("the probe's `{name}` is true")),
        // A test that could not be evaluated might have found the object broken.
        (_, Some(doubt)) => return Health::no_probe_result(doubt),
        (None, None) => (
            HealthState::Progressing,
            "none of the probe's tests is true".to_owned(),
        ),
    };
    let computed = probe
        .message
        .as_deref()
        // Viewers read messages, and must not learn a Secret's values.
        .filter(|_| !secrets::holds_secret(object))
        .map(|source| compile_test(source)?.text(&variables, &mut budget));
    let message = match computed {
        Some(Ok(message)) if !message.is_empty() => message,
        Some(Err(error)) => format!("{plain}; its `message` has no answer: {error}"),
        _ => plain,
    };
    verdict(state, "CustomProbe", message)
}

pub fn lease(subject: &Subject, seconds: u32) -> Health {
    let renewed = time(&subject.object["spec"]["renewTime"]);
    let limit = SignedDuration::from_secs(seconds.into());
    match renewed {
        None => missing("spec.renewTime"),
        Some(_) if is_overdue(subject.clock, limit, renewed) => degraded(
            cause::NOT_RENEWED,
            format!("it was not renewed in the last {seconds} s"),
        ),
        Some(_) => healthy(
            "LeaseRenewed",
            format!("it was renewed in the last {seconds} s"),
        ),
    }
}
