//! The ClusterManagementAddOn kind. The rollout controller keeps a replica set for each, and writes
//! the status from that set's.

use roadstead_model::{
    add_on_validation,
    api::{
        add_on::{self, AddOnSpec, AddOnStatus, v1beta1},
        health::{Health, HealthState, unknown},
        work::CLEANUP_FINALIZER,
    },
    canonical,
    kubernetes::meta::is_default,
    kubernetes::validation::FieldErrorType,
};
use serde_json::Value;

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Conversion, Deletion, Field, Kind, Names,
    Object, Propagation, Row, STATE_FIELD, ServedVersion, Subresource,
    replica_set::least_healthy_work_of, replica_set_summary::NOT_PLANNED, row::or_empty, schema_of,
};
use crate::store::{Cache, Error, HistoryVerdict, Record, Summary};

pub struct AddOns;

impl AddOns {
    /// The status in the cache, as the API publishes it.
    pub fn published(add_on: &Record) -> Result<AddOnStatus, Error> {
        Ok(for_generation(add_on.read_status::<Self>()?, add_on))
    }
}

impl Kind for AddOns {
    type Spec = AddOnSpec;
    type Status = AddOnStatus;
    type CachedSpec = AddOnSpec;
    type CachedStatus = AddOnStatus;

    const NAMES: Names = Names {
        group: add_on::GROUP,
        version: "v1alpha1",
        kind: add_on::kind::ADD_ON,
        resource: "clustermanagementaddons",
        short_names: &["cma", "cmas", "addon", "addons"],
        namespaced: false,
        description: "An add-on: its default configs, and the Placements that install it.",
    };

    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::Hub);

    const SUBRESOURCES: &[Subresource] = &[
        Subresource::log(|it, cluster, store| {
            least_healthy_work_of(add_on::NAMESPACE, &it.key().name, cluster, store)
        }),
        Subresource::warnings(|it, cluster, store| {
            least_healthy_work_of(add_on::NAMESPACE, &it.key().name, cluster, store)
        }),
        Subresource::HISTORY,
    ];

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Health", state),
        Column::new("Rollout", |row| show(row, |it| it.roadstead.phase)),
        Column::new("Revision", |row| {
            show(row, |it| {
                or_empty(Some(it.roadstead.revision).filter(|it| *it > 0))
            })
        }),
        Column::new("Succeeded", |row| show(row, |it| it.roadstead.succeeded)),
        Column::wide("Display Name", |row| {
            row.show_spec::<Self>(|spec| spec.add_on_meta.display_name)
        }),
        Column::wide("Message", |row| show(row, |it| it.health.message)),
    ];

    const FIELDS: &[Field] = &[Field::new(STATE_FIELD, state)];

    fn admit(&self, admission: &mut Admission<Self>) {
        let object = admission.object;
        let found = add_on_validation::validate_add_on(&object.metadata, &object.spec);
        admission.findings.extend(found);
        let before = admission.current.map(Record::read_spec::<Self>);
        if matches!(before, Some(Ok(it)) if it.takes_template()) && !object.spec.takes_template() {
            admission.findings.error(
                FieldErrorType::Forbidden,
                "spec.supportedConfigs",
                "must keep addontemplates, or the add-on would leave its objects behind; to hand it to a manager of its own, delete it first",
            );
        }
    }

    fn summarize(status: &AddOnStatus) -> Summary {
        Summary::Other(canonical::to_value(&AddOnStatus {
            default_config_references: Vec::new(),
            install_progressions: Vec::new(),
            ..status.clone()
        }))
    }

    fn verdict(status: &AddOnStatus, _: Option<&Record>) -> Option<HistoryVerdict> {
        verdict(&status.health)
    }

    fn publish(status: AddOnStatus, row: &Row) -> AddOnStatus {
        for_generation(status, row.record)
    }

    fn deletion(_: &Record, propagation: Propagation, _: &Cache) -> Result<Deletion, Error> {
        Ok(Deletion {
            finalizer: (propagation != Propagation::Orphan).then_some(CLEANUP_FINALIZER),
            ..Deletion::default()
        })
    }

    fn served_versions() -> Vec<ServedVersion> {
        let conversion = Conversion {
            to_stored: |object| Ok(v1beta1::store_add_on(object)),
            from_stored: v1beta1::serve_add_on,
        };
        let schema = || v1beta1::add_on_schema(schema_of::<Object<Self>>());
        both_versions::<Self>(schema, Some(conversion))
    }
}

/// `v1alpha1` as it is stored, and `v1beta1`.
pub(super) fn both_versions<K: Kind>(
    beta_schema: fn() -> Value,
    conversion: Option<Conversion>,
) -> Vec<ServedVersion> {
    vec![
        ServedVersion {
            names: K::NAMES,
            schema: schema_of::<Object<K>>,
            conversion: None,
        },
        ServedVersion {
            names: Names {
                version: "v1beta1",
                ..K::NAMES
            },
            schema: beta_schema,
            conversion,
        },
    ]
}

/// `None` until the hub has judged the object.
pub(super) fn verdict(health: &Health) -> Option<HistoryVerdict> {
    let Health {
        state,
        reason,
        message,
        ..
    } = health;
    (!is_default(health))
        .then(|| HistoryVerdict::new(health.observed_generation, *state, reason, message))
}

/// The health of an earlier generation is never shown as that of the current one.
pub(super) fn current_health(health: Health, object: &Record) -> Health {
    let generation = object.meta().generation;
    match health.observed_generation == generation {
        true => health,
        false => Health {
            observed_generation: generation,
            ..Health::new(HealthState::Unknown, unknown::NOT_APPLIED, NOT_PLANNED)
        },
    }
}

fn for_generation(status: AddOnStatus, add_on: &Record) -> AddOnStatus {
    AddOnStatus {
        health: current_health(status.health, add_on),
        ..status
    }
}

fn show(row: &Row, text: fn(AddOnStatus) -> String) -> String {
    row.show_status::<AddOns>(|status| text(for_generation(status, row.record)))
}

/// An unreadable add-on is `Unknown`, since a field selector accepts only real states.
fn state(row: &Row) -> String {
    let status = AddOns::published(row.record);
    status
        .map_or(HealthState::Unknown, |it| it.health.state)
        .to_string()
}
