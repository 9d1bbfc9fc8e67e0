//! The AddOnTemplate and AddOnDeploymentConfig kinds. The rollout controller copies them into the
//! revisions of the add-ons that name them.

use roadstead_model::{
    add_on_validation,
    api::{
        add_on::{self, ConfigSpec, CustomSigner, TemplateSpec},
        placement::NoSpec,
    },
    kubernetes::{outline::ManifestsPath, raw_manifest::RawManifest, validation::FieldErrorType},
};
use serde_json::{Value, json};

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Kind, Names, Object, ServedVersion,
    Subresource, add_on::both_versions, parse_stored, schema_of,
};

pub struct AddOnTemplates;

impl Kind for AddOnTemplates {
    type Spec = TemplateSpec;
    type Status = NoSpec;
    type CachedSpec = TemplateSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: add_on::GROUP,
        version: "v1alpha1",
        kind: add_on::kind::TEMPLATE,
        resource: add_on::TEMPLATES,
        short_names: &[],
        namespaced: false,
        description: "The objects of one version of an add-on, and the credentials that they need.",
    };

    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::Hub);

    const SUBRESOURCES: &[Subresource] = &[Subresource::HISTORY];

    const CHECKS_AUTHOR: bool = true;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[Column::new("Addon Name", |row| {
        row.show_spec::<Self>(|spec| spec.addon_name)
    })];

    const MANIFESTS: ManifestsPath = Some(&["spec", "agentSpec", "workload", "manifests"]);

    fn manifests_mut(spec: &mut TemplateSpec) -> Option<&mut Vec<RawManifest>> {
        Some(&mut spec.agent_spec.workload.manifests)
    }

    fn admit(&self, admission: &mut Admission<Self>) {
        let spec = &admission.object.spec;
        admission
            .findings
            .extend(add_on_validation::validate_template(spec));
        if admission.author.is_none_or(|it| it.is_admin) || signers(spec).next().is_none() {
            return;
        }
        // Whoever may name a CA and a subject may have any certificate signed.
        let stored = admission.current.zip(admission.current_spec);
        let stored = stored.map(|(record, json)| parse_stored::<TemplateSpec>(json, record));
        let is_approved = matches!(stored, Some(Ok(stored)) if stored.addon_name == spec.addon_name
            && signers(spec).all(|signer| signers(&stored).any(|it| it == signer)));
        if !is_approved {
            let detail = "only an admin of the whole hub may add or change a CustomSigner";
            admission
                .findings
                .error(FieldErrorType::Forbidden, "spec.registration", detail);
        }
    }

    fn cached_spec(spec: &TemplateSpec) -> Value {
        json!({"addonName": spec.addon_name})
    }

    fn served_versions() -> Vec<ServedVersion> {
        both_versions::<Self>(schema_of::<Object<Self>>, None)
    }
}

fn signers(spec: &TemplateSpec) -> impl Iterator<Item = &CustomSigner> {
    spec.registration
        .iter()
        .flatten()
        .filter_map(|it| it.signer())
}

pub struct AddOnConfigs;

impl Kind for AddOnConfigs {
    type Spec = ConfigSpec;
    type Status = NoSpec;
    type CachedSpec = NoSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: add_on::GROUP,
        version: "v1alpha1",
        kind: add_on::kind::CONFIG,
        resource: add_on::CONFIGS,
        short_names: &[],
        namespaced: true,
        description: "Variables and settings with which an add-on's template is rendered.",
    };

    /// Its namespace gives no tenant a right to it, since it changes what runs on any cluster.
    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::Hub);

    const SUBRESOURCES: &[Subresource] = &[Subresource::HISTORY];

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    fn admit(&self, admission: &mut Admission<Self>) {
        let found = add_on_validation::validate_config(&admission.object.spec);
        admission.findings.extend(found);
    }

    fn cached_spec(_: &ConfigSpec) -> Value {
        Value::Null
    }

    fn served_versions() -> Vec<ServedVersion> {
        both_versions::<Self>(schema_of::<Object<Self>>, None)
    }
}
