//! How the commands validate, wait for and show the four kinds of add-ons.

use roadstead_model::{
    add_on_validation::{
        validate_add_on, validate_cluster_add_on, validate_config, validate_template,
    },
    api::{
        add_on::{self, ConfigSpec, TemplateSpec, condition, kind, v1beta1},
        placement::NoSpec,
    },
    kubernetes::{
        manifest::Identity,
        meta::{Resource, find_condition},
        validation::ValidationResult,
    },
};
use serde_json::Value;

use super::{KindHandler, WaitState, conditions, validate_as, without};
use crate::{
    output::{Table, Text},
    typed,
};

/// An object of either version, in the stored one.
pub fn stored_add_on(object: &Value) -> Value {
    let Identity { kind, version, .. } = Identity::of(object);
    if version != "v1beta1" {
        return object.clone();
    }
    let mut stored = match kind {
        kind::ADD_ON => v1beta1::store_add_on(object.clone()),
        kind::CLUSTER_ADD_ON => v1beta1::store_cluster_add_on(object.clone()),
        _ => object.clone(),
    };
    stored["apiVersion"] = add_on::API_VERSION.into();
    stored
}

pub(super) struct AddOn;

impl KindHandler for AddOn {
    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |it: &add_on::AddOn| validate_add_on(&it.metadata, &it.spec);
        Some(validate_as(
            &stored_add_on(object),
            add_on::API_VERSION,
            check,
        ))
    }
}

pub(super) struct ClusterAddOn;

impl KindHandler for ClusterAddOn {
    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |it: &add_on::ClusterAddOn| validate_cluster_add_on(&it.metadata, &it.spec);
        Some(validate_as(
            &stored_add_on(object),
            add_on::API_VERSION,
            check,
        ))
    }

    /// A cluster that waits for its turn is still healthy on its earlier configs.
    fn progress(&self, object: &Value) -> anyhow::Result<WaitState> {
        let (conditions, generation) = (conditions(object)?, typed::metadata(object)?.generation);
        let current = |r#type| {
            find_condition(&conditions, r#type).filter(|it| it.observed_generation == generation)
        };
        Ok(match super::Other.progress(object)? {
            _ if current(condition::PROGRESSING).is_some_and(|it| it.reason == add_on::FAILED) => {
                WaitState::Failed
            }
            WaitState::Done if !current(condition::CONFIGURED).is_some_and(|it| it.is_true()) => {
                WaitState::Waiting
            }
            state => state,
        })
    }

    fn summary_lines(&self, object: &Value) -> anyhow::Result<Vec<String>> {
        let conditions = conditions(object)?;
        let unfinished = find_condition(&conditions, condition::PROGRESSING)
            .filter(|it| it.reason != "Completed");
        Ok(Vec::from_iter(unfinished.map(|it| it.message.clone())))
    }
}

pub(super) struct Template;

impl KindHandler for Template {
    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |it: &Resource<TemplateSpec, NoSpec>| validate_template(&it.spec);
        Some(validate_as(
            &stored_add_on(object),
            add_on::API_VERSION,
            check,
        ))
    }

    fn describe(&self, object: &Value, text: &mut Text) -> anyhow::Result<()> {
        let mut objects = Table::default();
        for manifest in typed::spec::<TemplateSpec>(object)?
            .agent_spec
            .workload
            .manifests
        {
            objects.row([manifest.identity().to_string().into()]);
        }
        text.section("Manifests", &objects);
        text.yaml_section("Settings", &template_settings(&object["spec"]))
    }
}

/// A template's spec without the manifests, which may hold Secrets.
pub fn template_settings(spec: &Value) -> Value {
    without(spec, &["agentSpec"])
}

pub(super) struct Config;

impl KindHandler for Config {
    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |it: &Resource<ConfigSpec, NoSpec>| validate_config(&it.spec);
        Some(validate_as(
            &stored_add_on(object),
            add_on::API_VERSION,
            check,
        ))
    }
}
