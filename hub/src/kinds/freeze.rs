//! The Freeze and MaintenanceWindow kinds. The rollout planner obeys both, and [`protection`] extends a freeze to
//! the works that users write themselves.

use roadstead_model::{
    api::{
        access_token::Role,
        freeze::{self, FreezeSpec},
        maintenance_window::{self, WindowSpec},
        placement::NoSpec,
    },
    kubernetes::meta,
};

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Kind, MinRole, Names, Protection,
    unreadable,
};
use crate::store::{CLUSTERS, Cache, Record};

const ACCESS: AccessRule = AccessRule {
    belongs_to: BelongsTo::Hub,
    write: AccessRule::ADMIN_ONLY.write,
    read: MinRole::whole_hub(Role::Viewer),
};

pub struct Freezes;

impl Freezes {
    /// A freeze or a window that cannot be read might select any cluster, so it freezes them all.
    pub fn for_unreadable() -> FreezeSpec {
        FreezeSpec {
            reason: "the hub cannot read it".into(),
            ..FreezeSpec::default()
        }
    }

    /// Describes the first freeze that selects a cluster.
    pub fn of_cluster(cluster: &str, cache: &Cache) -> Option<String> {
        cache.all(Self::RESOURCE).find_map(|record| {
            let spec = unreadable::or_report(record, record.read_spec::<Self>())
                .unwrap_or_else(Self::for_unreadable);
            let labels = &cache.get(CLUSTERS, "", cluster)?.meta().labels;
            spec.cluster_selector
                .matches(labels)
                .then(|| spec.describe(&record.key().name))
        })
    }
}

pub(super) fn protection(cluster: &str, cache: &Cache) -> Option<Protection> {
    Freezes::of_cluster(cluster, cache).map(|freeze| Protection {
        is_allowed: |author| author.is_admin,
        refusal: format!("cluster {cluster} is under {freeze}, so only an admin of the whole hub may change its works"),
    })
}

impl Kind for Freezes {
    type Spec = FreezeSpec;
    type Status = NoSpec;
    type CachedSpec = FreezeSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: freeze::KIND,
        resource: "freezes",
        short_names: &[],
        namespaced: false,
        description: "Stops changes to the clusters that it selects, until it is deleted. Rollbacks and drift repair go on.",
    };

    const ACCESS: AccessRule = ACCESS;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Clusters", |row| {
            row.show_spec::<Self>(|spec| spec.cluster_selector.describe())
        }),
        Column::new("Reason", |row| row.show_spec::<Self>(|spec| spec.reason)),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        admission.findings.extend(admission.object.spec.validate());
    }

    fn audit_detail(record: &Record) -> String {
        record.desired.cached_spec.to_string()
    }
}

pub struct MaintenanceWindows;

impl Kind for MaintenanceWindows {
    type Spec = WindowSpec;
    type Status = NoSpec;
    type CachedSpec = WindowSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: maintenance_window::KIND,
        resource: "maintenancewindows",
        short_names: &[],
        namespaced: false,
        description: "The times of the week at which rollouts may change the clusters that it selects.",
    };

    const ACCESS: AccessRule = ACCESS;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Clusters", |row| {
            row.show_spec::<Self>(|spec| spec.cluster_selector.describe())
        }),
        Column::new("Days", |row| {
            row.show_spec::<Self>(|spec| match &spec.days[..] {
                [] => "every day".into(),
                days => Vec::from_iter(days.iter().map(|it| format!("{it:?}"))).join(","),
            })
        }),
        Column::new("Start", |row| row.show_spec::<Self>(|spec| spec.start)),
        Column::new("Duration", |row| {
            row.show_spec::<Self>(|spec| spec.duration.to_string())
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        admission.findings.extend(admission.object.spec.validate());
    }
}
