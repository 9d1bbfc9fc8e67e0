//! The RoleGrant kind. `auth` reads the grants for every request.

use roadstead_model::{
    api::{placement::NoSpec, role_grant::RoleGrantSpec},
    kubernetes::meta,
};

use super::{
    AccessRule, AddedField, Admission, Column, CredentialRule, Kind, Names, row::or_empty,
};
use crate::store::Record;

pub struct RoleGrants;

impl Kind for RoleGrants {
    type Spec = RoleGrantSpec;
    type Status = NoSpec;
    type CachedSpec = RoleGrantSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "RoleGrant",
        resource: "rolegrants",
        short_names: &[],
        namespaced: false,
        description: "Gives a role and a scope to people, groups and tokens. Taking it away ends their open watches.",
    };

    const ACCESS: AccessRule = AccessRule::ADMIN_ONLY;

    const CREDENTIAL: Option<CredentialRule> = Some(CredentialRule {
        noun: "grant",
        is_spent: |_, _| false,
    });

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Role", |row| {
            row.show_spec::<Self>(|spec| or_empty(spec.role))
        }),
        Column::new("Scope", |row| {
            row.show::<Self>(|grant| grant.spec.rights().map(|it| it.scope()).unwrap_or_default())
        }),
        Column::new("Subjects", |row| {
            row.show::<Self>(|grant| grant.spec.subjects())
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        admission.object.spec.validate(&mut admission.findings);
    }

    fn audit_detail(grant: &Record) -> String {
        grant.desired.cached_spec.to_string()
    }
}
