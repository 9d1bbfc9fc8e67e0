//! The ManagedClusterAddOn kind. The add-on controller writes most of its status, and the add-on or its
//! own manager may write the rest.

use std::sync::Arc;

use roadstead_model::{
    add_on_validation,
    api::{
        access_token::Role,
        add_on::{self, ClusterAddOnSpec, ClusterAddOnStatus, condition, v1beta1},
        diagnostics::DiagnosticError,
        health::{Health, HealthState},
        work::CLEANUP_FINALIZER,
    },
    canonical,
    health::work_status::Reachability,
    kubernetes::meta::Condition,
    planners::add_on::publish,
};

use super::{
    AccessRule, AddOns, AddedField, Admission, AuthorRights, BelongsTo, Column, Conversion,
    Deletion, Field, Freezes, Kind, MinRole, Names, Object, Propagation, Row, STATE_FIELD,
    ServedVersion, StatusWriter, Subresource,
    add_on::{both_versions, current_health, verdict},
    replica_set::least_healthy_work_of,
    replica_set_copy,
    row::condition_status,
    schema_of,
};
use crate::store::{CLUSTERS, Cache, Error, HistoryVerdict, Record, Store, Summary};

const DEGRADED: &str = "Degraded";

pub struct ClusterAddOns;

impl ClusterAddOns {
    /// The health in the cache, as the API publishes it.
    pub fn health(record: &Record, reachability: Reachability) -> Result<Health, Error> {
        let row = Row {
            record,
            reachability,
        };
        Ok(Self::publish(record.read_status::<Self>()?, &row).health)
    }
}

impl Kind for ClusterAddOns {
    type Spec = ClusterAddOnSpec;
    type Status = ClusterAddOnStatus;
    type CachedSpec = ClusterAddOnSpec;
    type CachedStatus = ClusterAddOnStatus;

    const NAMES: Names = Names {
        group: add_on::GROUP,
        version: "v1alpha1",
        kind: add_on::kind::CLUSTER_ADD_ON,
        resource: "managedclusteraddons",
        short_names: &["mca", "mcas"],
        namespaced: true,
        description: "Installs the add-on of this name on the cluster that the namespace names, and says how it is.",
    };

    /// It can name any template or config, and so have their Secrets sent to its cluster.
    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::ClusterInNamespace,
        read: MinRole::in_scope(Role::Viewer),
        write: MinRole::whole_hub(Role::Editor),
    };

    const SUBRESOURCES: &[Subresource] = &[
        Subresource::log(own_work),
        Subresource::warnings(own_work),
        Subresource::HISTORY,
    ];

    const REMOVED_WITH: Option<&str> = Some(CLUSTERS);

    const STATUS_WRITER: StatusWriter = StatusWriter::Users;

    const CHECKS_AUTHOR: bool = true;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Available", |row| status_of(row, condition::AVAILABLE)),
        Column::new("Degraded", |row| status_of(row, DEGRADED)),
        Column::new("Progressing", |row| status_of(row, condition::PROGRESSING)),
        Column::new("Reason", |row| show(row, |it| it.health.reason)),
        Column::wide("Health", state),
        Column::wide("Install Namespace", |row| show(row, |it| it.namespace)),
        Column::wide("Message", |row| show(row, |it| it.health.message)),
    ];

    const FIELDS: &[Field] = &[Field::new(STATE_FIELD, state)];

    fn admit(&self, admission: &mut Admission<Self>) {
        let (meta, spec) = (&admission.object.metadata, &admission.object.spec);
        let findings = &mut admission.findings;
        findings.extend(add_on_validation::validate_cluster_add_on(meta, spec));
        let cluster = &meta.namespace;
        if admission.store.view().reachability(cluster) == Reachability::NotJoined {
            let detail =
                format!("no cluster named {cluster:?} has joined; the add-on waits for it");
            findings.warnings.push(detail);
        }
    }

    fn merge_status(
        written: &ClusterAddOnStatus,
        stored: &ClusterAddOnStatus,
        author: Option<&AuthorRights>,
    ) -> Option<ClusterAddOnStatus> {
        let is_manager = author.is_some_and(|it| !it.is_add_on);
        Some(written.clone().with_hubs_parts(stored, is_manager))
    }

    /// Only what the columns show, since a large fleet has many of these.
    fn summarize(status: &ClusterAddOnStatus) -> Summary {
        let shown = [condition::AVAILABLE, DEGRADED, condition::PROGRESSING];
        let conditions = status
            .conditions
            .iter()
            .filter(|it| shown.contains(&it.r#type.as_str()));
        Summary::Other(canonical::to_value(&ClusterAddOnStatus {
            conditions: conditions
                .map(|it| Condition::new(&it.r#type, it.status, "", ""))
                .collect(),
            namespace: status.namespace.clone(),
            health: status.health.clone(),
            ..ClusterAddOnStatus::default()
        }))
    }

    fn verdict(status: &ClusterAddOnStatus, _: Option<&Record>) -> Option<HistoryVerdict> {
        verdict(&status.health)
    }

    fn publish(mut status: ClusterAddOnStatus, row: &Row) -> ClusterAddOnStatus {
        status.health = current_health(status.health, row.record);
        publish(status, row.reachability, row.record.meta().generation)
    }

    fn user_deletion_refusal(record: &Record, cache: &Cache) -> Result<Option<String>, Error> {
        let (cluster, name) = (&record.key().namespace, &record.key().name);
        if let Some(freeze) = Freezes::of_cluster(cluster, cache)
            .filter(|_| record.meta().deletion_timestamp.is_none())
        {
            return Ok(Some(format!("cluster {cluster} is under {freeze}")));
        }
        let is_live = |it: &Record| it.meta().deletion_timestamp.is_none();
        let add_on = cache.get(AddOns::RESOURCE, "", name);
        let Some(add_on) = add_on.filter(|it| is_live(it) && is_live(record)) else {
            return Ok(None);
        };
        for placement in add_on.read_spec::<AddOns>()?.placements() {
            let (namespace, placement) = (&placement.namespace, &placement.name);
            if replica_set_copy::selects(namespace, placement, cluster, cache)? {
                return Ok(Some(format!(
                    "the Placement {namespace}/{placement} chooses cluster {cluster}, and would install {name} again. \
                     Change the cluster's labels or that Placement. To remove the add-on everywhere, run `roadstead delete addon/{name}`"
                )));
            }
        }
        Ok(None)
    }

    fn deletion(_: &Record, propagation: Propagation, _: &Cache) -> Result<Deletion, Error> {
        let refusal = "--cascade=orphan does not reach an add-on's objects; to leave them running, set \
                       agentSpec.deleteOption.propagationPolicy to Orphan in its template";
        Ok(Deletion {
            refusal: (propagation == Propagation::Orphan).then(|| refusal.into()),
            finalizer: Some(CLEANUP_FINALIZER),
            ..Deletion::default()
        })
    }

    fn served_versions() -> Vec<ServedVersion> {
        let conversion = Conversion {
            to_stored: |object| Ok(v1beta1::store_cluster_add_on(object)),
            from_stored: v1beta1::serve_cluster_add_on,
        };
        let schema = || v1beta1::cluster_add_on_schema(schema_of::<Object<Self>>());
        both_versions::<Self>(schema, Some(conversion))
    }
}

fn own_work(
    record: &Arc<Record>,
    _: &str,
    store: &Store,
) -> Result<Option<Arc<Record>>, DiagnosticError> {
    let key = record.key();
    least_healthy_work_of(add_on::NAMESPACE, &key.name, &key.namespace, store)
}

fn show(row: &Row, text: impl FnOnce(ClusterAddOnStatus) -> String) -> String {
    row.show_status::<ClusterAddOns>(|status| text(ClusterAddOns::publish(status, row)))
}

fn status_of(row: &Row, r#type: &str) -> String {
    show(row, |status| condition_status(&status.conditions, r#type))
}

fn state(row: &Row) -> String {
    let health = ClusterAddOns::health(row.record, row.reachability);
    health
        .map_or(HealthState::Unknown, |it| it.state)
        .to_string()
}
