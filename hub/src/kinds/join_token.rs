//! The JoinToken kind. It makes a token's secret and keeps its digest, which is checked when an
//! agent registers.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use roadstead_model::{
    api::join_token::{self, DEFAULT_TTL_SECONDS, JoinTokenSpec, JoinTokenStatus, Token},
    canonical,
    health::work_status::Reachability,
    kubernetes::{meta, validation::FieldErrorType},
};

use super::{
    AccessRule, Admission, Column, CredentialRule, Field, Kind, Names, row::or_empty, unreadable,
};
use crate::{pki::Authorities, store::Record, system::random};

/// A key of a token's private data. The secret is long and random, so a plain hash is enough.
const SECRET_DIGEST: &str = "secretDigest";
/// An expired token is kept this long, so that it is refused as expired and not as unknown.
const RETENTION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub struct JoinTokens {
    /// A token pins the CA that is current when it is made.
    pub authorities: Option<Arc<Authorities>>,
    /// What an agent's `--hub` should be.
    pub hub_url: String,
}

impl JoinTokens {
    pub fn has_secret(record: &Record, token: &Token) -> bool {
        record.private(SECRET_DIGEST) == Some(&canonical::digest(token.secret.as_bytes()))
    }
}

impl Kind for JoinTokens {
    type Spec = JoinTokenSpec;
    type Status = JoinTokenStatus;
    type CachedSpec = JoinTokenSpec;
    type CachedStatus = JoinTokenStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "JoinToken",
        resource: "jointokens",
        short_names: &[],
        namespaced: false,
        description: "Lets an agent join. The token appears only in the answer to its creation.",
    };

    const ACCESS: AccessRule = AccessRule::ADMIN_ONLY;

    const CREDENTIAL: Option<CredentialRule> = Some(CredentialRule {
        noun: "join token",
        is_spent: |record, now| {
            record.read::<Self>().is_ok_and(|token| {
                let (spec, status) = (token.spec, token.status);
                status.expiration_time.is_some_and(|expiry| expiry <= now)
                    || status.joined_clusters.len() >= spec.max_uses.unwrap_or(1) as usize
            })
        },
    });

    const COLUMNS: &[Column] = &[
        Column::new("Cluster", |row| {
            row.show_spec::<Self>(|spec| spec.cluster_name + &spec.cluster_name_pattern)
        }),
        Column::new("Expires", |row| {
            row.show_status::<Self>(|status| or_empty(status.expiration_time))
        }),
        Column::new("Used", |row| {
            row.show::<Self>(|token| {
                let used = token.status.joined_clusters.len();
                format!("{used}/{}", token.spec.max_uses.unwrap_or(1))
            })
        }),
    ];

    const FIELDS: &[Field] = &[Field::new("spec.clusterName", |row| {
        row.show_spec::<Self>(|spec| spec.cluster_name)
    })];

    fn expiry(record: &Record) -> Option<Timestamp> {
        let status = unreadable::or_report(record, record.read_status::<Self>())?;
        status.expiration_time?.checked_add(RETENTION).ok()
    }

    fn admit(&self, admission: &mut Admission<Self>) {
        let findings = &mut admission.findings;
        if admission.current.is_some() {
            return findings.error(
                FieldErrorType::Forbidden,
                "spec",
                "cannot be changed; make a new token",
            );
        }
        let (name, spec) = (&admission.object.metadata.name, &admission.object.spec);
        join_token::validate(spec, findings);
        let cluster = &spec.cluster_name;
        if !spec.replace && admission.store.view().reachability(cluster) != Reachability::NotJoined
        {
            findings.warnings.push(format!(
                "{cluster} has joined before, so another agent needs a token made with --replace"
            ));
        }
        let token = Token {
            name: name.clone(),
            secret: hex::encode(random::bytes::<32>()),
            ca_fingerprint: self
                .authorities
                .iter()
                .map(|it| it.get().current.fingerprint())
                .collect(),
        };
        let seconds = spec.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS);
        let lifetime = SignedDuration::from_secs(seconds.try_into().unwrap_or_default());
        let status = JoinTokenStatus {
            expiration_time: admission.now.checked_add(lifetime).ok(),
            hub_url: self.hub_url.clone(),
            ..JoinTokenStatus::default()
        };
        admission.private.insert(
            SECRET_DIGEST.into(),
            canonical::digest(token.secret.as_bytes()),
        );
        admission.one_time_status = Some(JoinTokenStatus {
            token: Some(token.reveal()),
            ..status.clone()
        });
        admission.status = Some(status);
    }
}
