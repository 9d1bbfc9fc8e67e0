//! The UsageRecord kind, which the queue controller writes.

use roadstead_model::{
    api::batch::usage::{self, UsageSpec},
    canonical,
    kubernetes::meta,
};
use serde_json::Value;

use super::{AccessRule, AddedField, Admission, BelongsTo, Column, Kind, Names, event::NoStatus};

pub struct UsageRecords;

impl Kind for UsageRecords {
    type Spec = UsageSpec;
    type Status = NoStatus;
    type CachedSpec = UsageSpec;
    type CachedStatus = NoStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: usage::KIND,
        resource: "usagerecords",
        short_names: &[],
        namespaced: true,
        description: "The quota that one user's jobs held in one queue, for each day of one month.",
    };
    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::Tenant);
    const READ_ONLY: bool = true;
    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];
    const COLUMNS: &[Column] = &[
        Column::new("Queue", |row| row.show_spec::<Self>(|spec| spec.queue)),
        Column::new("User", |row| row.show_spec::<Self>(|spec| spec.user)),
    ];

    /// Only the hub writes it.
    fn admit(&self, _: &mut Admission<Self>) {}

    /// The cache leaves out the days.
    fn cached_spec(spec: &UsageSpec) -> Value {
        canonical::to_value(&UsageSpec {
            queue: spec.queue.clone(),
            user: spec.user.clone(),
            total: spec.total.clone(),
            ..UsageSpec::default()
        })
    }
}
