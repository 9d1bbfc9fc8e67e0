//! The HealthProbe kind. The `agents` module sends every probe to every agent.

use roadstead_model::{
    api::access_token::Role,
    api::health_probe::{HealthProbeSpec, HealthProbeStatus},
    health::probes,
    kubernetes::{meta, validation::FieldErrorType},
};

use super::{AccessRule, AddedField, Admission, BelongsTo, Column, Field, Kind, MinRole, Names};

pub struct HealthProbes;

impl Kind for HealthProbes {
    type Spec = HealthProbeSpec;
    type Status = HealthProbeStatus;
    type CachedSpec = HealthProbeSpec;
    type CachedStatus = HealthProbeStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "HealthProbe",
        resource: "healthprobes",
        short_names: &[],
        namespaced: false,
        description: "How to judge every object of one kind, on every cluster.",
    };

    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::Hub,
        read: MinRole::whole_hub(Role::Viewer),
        write: MinRole::whole_hub(Role::Editor),
    };

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec.probe.renewedWithinSeconds", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Group", |row| row.show_spec::<Self>(|spec| spec.group)),
        Column::new("Kind", |row| row.show_spec::<Self>(|spec| spec.kind)),
    ];

    const FIELDS: &[Field] = &[
        Field::new("spec.group", |row| row.show_spec::<Self>(|spec| spec.group)),
        Field::new("spec.kind", |row| row.show_spec::<Self>(|spec| spec.kind)),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        let probe = admission.object;
        let found = probes::validate(&probe.spec);
        admission.findings.errors.extend(found.errors);
        admission.findings.warnings.extend(found.warnings);
        let view = admission.store.view();
        for other in view.all(Self::RESOURCE) {
            let name = &other.key().name;
            let detail = match other.read_spec::<Self>() {
                _ if *name == probe.metadata.name => continue,
                Ok(spec) if (&spec.group, &spec.kind) != (&probe.spec.group, &probe.spec.kind) => {
                    continue;
                }
                Ok(_) => format!("the HealthProbe {name} already judges this kind"),
                Err(_) => format!("the HealthProbe {name} is unreadable, and may be for this kind"),
            };
            return admission
                .findings
                .error(FieldErrorType::Duplicate, "spec.kind", detail);
        }
    }
}
