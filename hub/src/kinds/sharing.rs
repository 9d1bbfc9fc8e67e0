//! The kinds with which queues share capacity: Cohort, ResourceFlavor and WorkloadPriorityClass. The
//! queue controller reads them, and none has a status.

use roadstead_model::{
    api::{
        access_token::Role,
        batch::{CohortSpec, FlavorSpec, MAX_COHORT_DEPTH, PriorityClassSpec},
    },
    kubernetes::{meta, validation::FieldErrorType},
    planners::queue,
};

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Kind, MinRole, Names, event::NoStatus,
};

/// They decide what a queue's jobs may take, so they have the writers that queues have.
const ACCESS: AccessRule = AccessRule {
    belongs_to: BelongsTo::Hub,
    read: MinRole::whole_hub(Role::Viewer),
    write: MinRole::whole_hub(Role::Admin),
};
const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

const fn names(kind: &'static str, resource: &'static str, description: &'static str) -> Names {
    Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind,
        resource,
        short_names: &[],
        namespaced: false,
        description,
    }
}

pub struct Cohorts;

impl Kind for Cohorts {
    type Spec = CohortSpec;
    type Status = NoStatus;
    type CachedSpec = CohortSpec;
    type CachedStatus = NoStatus;

    const NAMES: Names = names(
        "Cohort",
        "cohorts",
        "Queues and cohorts that lend each other their idle quota.",
    );
    const ACCESS: AccessRule = ACCESS;
    const ADDED_FIELDS: &[AddedField] = ADDED_FIELDS;
    const COLUMNS: &[Column] = &[
        Column::new("Parent", |row| row.show_spec::<Self>(|spec| spec.parent)),
        Column::new("Quota", |row| {
            row.show_spec::<Self>(|spec| spec.quota.to_string())
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        let (cohort, view) = (admission.object, admission.store.view());
        admission
            .findings
            .errors
            .extend(queue::validate_cohort(&cohort.metadata, &cohort.spec).errors);
        // The planner copes with a cycle that two writers make at once, or that is unreadable here.
        let parent_of = |name: &String| {
            Some(
                view.get(Self::RESOURCE, "", name)?
                    .read_spec::<Self>()
                    .ok()?
                    .parent,
            )
        };
        let above = std::iter::successors(Some(cohort.spec.parent.clone()), parent_of);
        let above: Vec<_> = above
            .take_while(|it| !it.is_empty())
            .take(MAX_COHORT_DEPTH)
            .collect();
        if above.contains(&cohort.metadata.name) || above.len() == MAX_COHORT_DEPTH {
            let detail =
                format!("would put the cohort inside itself, or more than {MAX_COHORT_DEPTH} deep");
            admission
                .findings
                .error(FieldErrorType::Invalid, "spec.parent", detail);
        }
    }
}

pub struct Flavors;

impl Kind for Flavors {
    type Spec = FlavorSpec;
    type Status = NoStatus;
    type CachedSpec = FlavorSpec;
    type CachedStatus = NoStatus;

    const NAMES: Names = names(
        "ResourceFlavor",
        "resourceflavors",
        "A kind of node, for which a queue has a quota of its own.",
    );
    const ACCESS: AccessRule = ACCESS;
    const ADDED_FIELDS: &[AddedField] = ADDED_FIELDS;
    const COLUMNS: &[Column] = &[Column::new("Node Labels", |row| {
        row.show_spec::<Self>(|spec| {
            let labels = spec
                .node_labels
                .iter()
                .map(|(key, value)| format!("{key}={value}"));
            Vec::from_iter(labels).join(",")
        })
    })];

    fn admit(&self, admission: &mut Admission<Self>) {
        admission
            .findings
            .errors
            .extend(queue::validate_flavor(&admission.object.spec).errors);
    }
}

pub struct PriorityClasses;

impl Kind for PriorityClasses {
    type Spec = PriorityClassSpec;
    type Status = NoStatus;
    type CachedSpec = PriorityClassSpec;
    type CachedStatus = NoStatus;

    const NAMES: Names = names(
        "WorkloadPriorityClass",
        "workloadpriorityclasses",
        "A named priority for batch jobs.",
    );
    const ACCESS: AccessRule = ACCESS;
    const ADDED_FIELDS: &[AddedField] = ADDED_FIELDS;
    const COLUMNS: &[Column] = &[Column::new("Value", |row| {
        row.show_spec::<Self>(|spec| spec.value.to_string())
    })];

    /// Every value is valid.
    fn admit(&self, _: &mut Admission<Self>) {}
}
