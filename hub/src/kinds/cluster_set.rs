//! The ManagedClusterSet and ManagedClusterSetBinding kinds. Placements, queues and token scopes
//! choose clusters through them.

use roadstead_model::{
    api::access_token::Role,
    api::{
        cluster,
        placement::{BindingSpec, ClusterSetSpec, Conditions, condition},
    },
    kubernetes::validation::FieldErrorType,
    planners::placement,
};

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Deletion, Kind, MinRole, Names,
    Propagation, Protection, row::condition_status,
};
use crate::store::{Cache, Error, Key, Record};

const ADMIN_ONLY: &str = "only an admin of the whole hub changes what a tenant may do";

pub struct ClusterSets;

impl Kind for ClusterSets {
    type Spec = ClusterSetSpec;
    type Status = Conditions;
    type CachedSpec = ClusterSetSpec;
    type CachedStatus = Conditions;

    const NAMES: Names = Names {
        group: cluster::GROUP,
        version: "v1beta2",
        kind: "ManagedClusterSet",
        resource: "managedclustersets",
        short_names: &["mclset", "mclsets"],
        namespaced: false,
        description: "A group of clusters that can be bound to a namespace. The sets global and default are built in.",
    };

    /// A set's selector decides who reaches a cluster, and whose Secrets are sent to it.
    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::ClusterSet,
        read: MinRole::in_scope(Role::Viewer),
        write: MinRole::whole_hub(Role::Admin),
    };

    const COLUMNS: &[Column] = &[Column::new("Empty", |row| {
        row.show_status::<Self>(|status| condition_status(&status.conditions, condition::SET_EMPTY))
    })];

    fn admit(&self, admission: &mut Admission<Self>) {
        let set = admission.object;
        admission
            .findings
            .extend(placement::validate_set(&set.metadata, &set.spec));
    }

    fn deletion(record: &Record, _: Propagation, _: &Cache) -> Result<Deletion, Error> {
        let name = &record.key().name;
        let refusal = ClusterSetSpec::built_in(name)
            .map(|_| format!("the set {name} is built in, and cannot be deleted"));
        Ok(Deletion {
            refusal,
            ..Deletion::default()
        })
    }
}

pub struct Bindings;

impl Kind for Bindings {
    type Spec = BindingSpec;
    type Status = Conditions;
    type CachedSpec = BindingSpec;
    type CachedStatus = Conditions;

    const NAMES: Names = Names {
        group: cluster::GROUP,
        version: "v1beta2",
        kind: "ManagedClusterSetBinding",
        resource: "managedclustersetbindings",
        short_names: &["mclsetbinding", "mclsetbindings"],
        namespaced: true,
        description: "Lets this namespace's Placements choose from a ManagedClusterSet. Deleting it leaves the works on those clusters as they are.",
    };

    /// A binding gives the set's clusters to all of the tenant's editors. It has the set's name.
    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::TenantAndClusterSet,
        read: MinRole::in_scope(Role::Viewer),
        write: MinRole {
            whole_hub: Role::Editor,
            scoped: Some(Role::Admin),
        },
    };

    const CHECKS_AUTHOR: bool = true;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec.roadstead", 2)];

    const COLUMNS: &[Column] = &[Column::new("Bound", |row| {
        row.show_status::<Self>(|status| condition_status(&status.conditions, condition::BOUND))
    })];

    fn admit(&self, admission: &mut Admission<Self>) {
        let binding = admission.object;
        admission.findings.extend(placement::validate_binding(
            &binding.metadata,
            &binding.spec,
        ));
        let before = admission.current.map(Record::read_spec::<Self>).transpose();
        let is_same =
            before.is_ok_and(|it| it.unwrap_or_default().roadstead == binding.spec.roadstead);
        if !is_same && admission.author.is_some_and(|author| !author.is_admin) {
            (admission.findings).error(FieldErrorType::Forbidden, "spec.roadstead", ADMIN_ONLY);
        }
    }

    /// Deleting the binding and making it again would drop its executor.
    fn protection(key: &Key, cache: &Cache) -> Result<Option<Protection>, Error> {
        let spec = cache.at(key).map(|it| it.read_spec::<Self>()).transpose()?;
        let has_settings = spec.is_some_and(|it| it.roadstead != Default::default());
        Ok(has_settings.then(|| Protection {
            is_allowed: |author| author.is_admin,
            refusal: format!("this binding has spec.roadstead, and {ADMIN_ONLY}"),
        }))
    }
}
