//! The Queue kind. The queue controller writes its status.

use roadstead_model::{
    api::{
        access_token::Role,
        batch::{QueueNamespaces, QueueSpec, QueueStatus},
    },
    kubernetes::meta,
    planners::queue,
};

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Flavors, Kind, MinRole, Names,
    PriorityClasses, Subresource, SubresourceAccess,
};
use crate::store::Record;

pub struct Queues;

impl Queues {
    /// Whether the queue lists a namespace. One that cannot be read lists none.
    pub fn serves(queue: &Record, namespace: &str) -> bool {
        let listed = queue.read_spec_as::<QueueNamespaces>();
        listed.is_ok_and(|listed| {
            listed
                .namespaces
                .iter()
                .any(|it| it == namespace || it == "*")
        })
    }
}

impl Kind for Queues {
    type Spec = QueueSpec;
    type Status = QueueStatus;
    type CachedSpec = QueueSpec;
    type CachedStatus = QueueStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "Queue",
        resource: "queues",
        short_names: &[],
        namespaced: false,
        description: "A quota for batch jobs, the namespaces that share it, and the clusters that they use.",
    };

    /// A queue gives its namespaces the use of clusters, and an executor's rights on them.
    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::QueueUsers,
        read: MinRole::in_scope(Role::Viewer),
        write: MinRole::whole_hub(Role::Admin),
    };

    const SUBRESOURCES: &[Subresource] = &[Subresource {
        access: SubresourceAccess::Role(MinRole::whole_hub(Role::Viewer)),
        ..Subresource::HISTORY
    }];

    const ADDED_FIELDS: &[AddedField] = &[
        AddedField::new("spec.allow", 2),
        AddedField::new("spec.borrowingLimit", 2),
        AddedField::new("spec.cohort", 2),
        AddedField::new("spec.flavors", 2),
        AddedField::new("spec.lendingLimit", 2),
        AddedField::new("spec.localQueues", 2),
        AddedField::new("spec.maxPriority", 2),
        AddedField::new("spec.priorityClasses", 2),
        AddedField::new("spec.reclaim", 2),
        AddedField::new("spec.weight", 2),
    ];

    const COLUMNS: &[Column] = &[
        Column::new("Admitted", |row| {
            row.show::<Self>(|queue| queue.status.admitted.to_string())
        }),
        Column::new("Waiting", |row| {
            row.show::<Self>(|queue| queue.status.waiting.to_string())
        }),
        Column::new("Hold", |row| {
            row.show::<Self>(|queue| queue.spec.hold.to_string())
        }),
        Column::new("Quota", |row| {
            row.show::<Self>(|queue| queue.spec.total_quota().to_string())
        }),
        Column::wide("Used", |row| {
            row.show::<Self>(|queue| queue.status.used.to_string())
        }),
        Column::wide("Cohort", |row| row.show_spec::<Self>(|spec| spec.cohort)),
        Column::wide("Borrowed", |row| {
            row.show_status::<Self>(|status| status.borrowed.to_string())
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        let found = queue::validate_queue(&admission.object.metadata, &admission.object.spec);
        admission.findings.errors.extend(found.errors);
        admission.findings.warnings.extend(found.warnings);
        let view = admission.store.view();
        for (index, flavor) in admission.object.spec.flavors.iter().enumerate() {
            if view.get(Flavors::RESOURCE, "", &flavor.name).is_none() {
                let detail = "names no ResourceFlavor, and is not used until there is one";
                admission
                    .findings
                    .warn(format_args!("spec.flavors[{index}].name"), detail);
            }
        }
        for (index, class) in admission.object.spec.priority_classes.iter().enumerate() {
            if view.get(PriorityClasses::RESOURCE, "", class).is_none() {
                let field = format_args!("spec.priorityClasses[{index}]");
                admission
                    .findings
                    .warn(field, "names no WorkloadPriorityClass");
            }
        }
    }
}
