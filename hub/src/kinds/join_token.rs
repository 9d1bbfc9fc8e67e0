//! JoinToken.

use roadstead_model::{
    findings::Fault,
    join_token::{JoinTokenSpec, JoinTokenStatus},
    meta,
};

use super::{Admission, Column, Field, Kind, Names};

pub struct JoinTokens;

impl Kind for JoinTokens {
    type Spec = JoinTokenSpec;
    type Status = JoinTokenStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "JoinToken",
        resource: "jointokens",
        short_names: &[],
        namespaced: false,
        description: "Lets an agent join. The token appears only in the answer to its creation.",
    };

    const COLUMNS: &[Column] = &[
        Column::new("Cluster", |row| {
            row.spec("/clusterName") + &row.spec("/clusterNamePattern")
        }),
        Column::new("Expires", |row| row.status("/expirationTime")),
        Column::new("Used", |row| row.status("/usedTime")),
    ];

    const FIELDS: &[Field] = &[Field::new("spec.clusterName", |row| {
        row.spec("/clusterName")
    })];

    fn admit(&self, admission: &mut Admission<Self>) {
        if admission.current.is_some() {
            let detail = "cannot be changed; make a new token";
            admission.findings.error(Fault::Forbidden, "spec", detail);
        }
    }
}
