//! Validates the probes that users write. The hub, the command line and `work_validation` call it.

use crate::{
    api::health_probe::{HealthProbeSpec, Probe},
    health::condition_rules::compile_test,
    kubernetes::{
        names,
        validation::{FieldErrorType, ValidationResult},
    },
};

pub fn validate(spec: &HealthProbeSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    if !spec.group.is_empty() {
        names::check(
            names::dns_subdomain,
            &spec.group,
            "spec.group",
            &mut validation,
        );
    }
    names::check(names::kind_name, &spec.kind, "spec.kind", &mut validation);
    check_probe(&spec.probe, "spec.probe", &mut validation);
    validation
}

pub(crate) fn check_probe(probe: &Probe, field: &str, validation: &mut ValidationResult) {
    if probe.renewed_within_seconds.is_some() {
        if probe.existence_is_enough || probe.sources().next().is_some() {
            validation.error(
                FieldErrorType::Invalid,
                field,
                "cannot have anything beside renewedWithinSeconds",
            );
        }
    } else if probe.existence_is_enough && probe.sources().next().is_some() {
        validation.error(
            FieldErrorType::Invalid,
            field,
            "cannot have both existenceIsEnough and expressions",
        );
    } else if !probe.existence_is_enough && probe.healthy.is_none() && probe.succeeded.is_none() {
        validation.error(
            FieldErrorType::Required,
            field,
            "must set healthy, succeeded or existenceIsEnough",
        );
    }
    for (name, source) in probe.sources() {
        if let Err(error) = compile_test(source) {
            validation.error(
                FieldErrorType::Invalid,
                format!("{field}.{name}"),
                error.to_string(),
            );
        }
    }
}
