//! The AccessToken kind. It makes a token's secret and keeps its digest, which `auth` checks.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::{
    api::access_token::{self, AccessTokenSpec, AccessTokenStatus},
    canonical,
    kubernetes::{meta, validation::FieldErrorType},
};

use super::{
    AccessRule, AddedField, Admission, Column, CredentialRule, Field, Handler, Kind, Names,
    Subresource, SubresourceAccess, row::or_empty,
};
use crate::{
    pki::ClientTrust,
    store::{Error, Record, Write},
    system::random,
};

/// A key of a token's private data. The secret is long and random, so a plain hash is enough.
const BEARER_DIGEST: &str = "bearerDigest";

/// After a rotation: a JSON list of earlier digests, each with the end of its overlap.
const EARLIER_DIGESTS: &str = "earlierDigests";
/// One more rotation ends the oldest secret.
const MAX_EARLIER_DIGESTS: usize = 10;
/// Only the admin token has this key. Its value is the bearer token itself.
pub const BEARER_KEY: &str = "bearer";

/// The fields tell a new token's holder how to reach the API. They are copied to its status.
#[derive(Clone, Default)]
pub struct AccessTokens {
    pub hub_url: String,
    pub trust: ClientTrust,
}

impl AccessTokens {
    pub fn new_bearer(name: &str) -> String {
        access_token::bearer(name, &hex::encode(random::bytes::<32>()))
    }

    /// Comparisons of digests need not take constant time, as those of the tokens would.
    pub fn digest(bearer: &str) -> String {
        canonical::digest(bearer.as_bytes())
    }

    pub fn is_current(record: &Record, digest: &str) -> bool {
        record.private(BEARER_DIGEST) == Some(digest)
    }

    /// When the overlap ends, if this is a secret that a rotation replaced.
    pub fn overlap_end(record: &Record, digest: &str) -> Option<Timestamp> {
        let mut earlier = earlier_digests(record).into_iter();
        earlier.find(|(it, _)| it == digest).map(|(_, until)| until)
    }

    /// Makes the write that creates a token accept a bearer string that was generated elsewhere.
    pub fn with_bearer(creation: Write, bearer: &str) -> Write {
        creation.set_private(BEARER_DIGEST, Self::digest(bearer))
    }

    /// The write that gives a token a new secret and a new lifetime, and the status to show once.
    pub fn rotate(
        &self,
        record: &Record,
        overlap: SignedDuration,
        now: Timestamp,
    ) -> Result<(Write, AccessTokenStatus), Error> {
        let token = record.read::<Self>()?;
        let (bearer, status) = (
            Self::new_bearer(&token.metadata.name),
            status_at(&token.spec, now),
        );
        let until = now.checked_add(overlap).unwrap_or(now);
        let until = token
            .status
            .expiration_time
            .map_or(until, |expiry| expiry.min(until));
        // Overlaps that have begun go on, since nobody may have seen the answer to the last rotation.
        let replaced = record
            .private(BEARER_DIGEST)
            .map(|it| (it.to_owned(), until));
        let earlier = replaced.into_iter().chain(earlier_digests(record));
        let earlier = earlier
            .map(|(digest, end)| (digest, end.min(until)))
            .filter(|(_, end)| now < *end);
        let earlier = canonical::to_value(&Vec::from_iter(earlier.take(MAX_EARLIER_DIGESTS)));
        let mut write = Self::with_bearer(Write::status::<Self>(record, &status), &bearer)
            .set_private(EARLIER_DIGESTS, earlier.to_string());
        if record.private(BEARER_KEY).is_some() {
            write = write.set_private(BEARER_KEY, &bearer);
        }
        Ok((write.if_unchanged(record), self.reveal(bearer, status)))
    }

    /// Gives a restored token the secrets and the expiry of a later version of it.
    pub fn carry_over(restored: &Record, later: &Record) -> Result<Write, Error> {
        let write = Write::status::<Self>(restored, &later.read_status::<Self>()?);
        Ok(write.copy_private(later, &[BEARER_DIGEST, EARLIER_DIGESTS, BEARER_KEY]))
    }

    fn reveal(&self, bearer: String, status: AccessTokenStatus) -> AccessTokenStatus {
        AccessTokenStatus {
            token: Some(bearer),
            hub_url: self.hub_url.clone(),
            ca_bundle: self.trust.ca_bundle(),
            ..status
        }
    }
}

/// The latest first. If the list cannot be read, no earlier secret works.
fn earlier_digests(record: &Record) -> Vec<(String, Timestamp)> {
    serde_json::from_str(record.private(EARLIER_DIGESTS).unwrap_or_default()).unwrap_or_default()
}

/// The status of a token whose lifetime begins at `start`.
fn status_at(spec: &AccessTokenSpec, start: Timestamp) -> AccessTokenStatus {
    let seconds = spec.ttl_seconds.and_then(|ttl| ttl.try_into().ok());
    let expiry = seconds.map(|ttl| start.checked_add(SignedDuration::from_secs(ttl)));
    AccessTokenStatus {
        expiration_time: expiry.and_then(Result::ok),
        ..AccessTokenStatus::default()
    }
}

impl Kind for AccessTokens {
    type Spec = AccessTokenSpec;
    type Status = AccessTokenStatus;
    type CachedSpec = AccessTokenSpec;
    type CachedStatus = AccessTokenStatus;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: "AccessToken",
        resource: "accesstokens",
        short_names: &[],
        namespaced: false,
        description: "Lets a client use the API. The token appears only in the answer to its \
                      creation, and deleting this object revokes it.",
    };

    const ACCESS: AccessRule = AccessRule::ADMIN_ONLY;

    const CREDENTIAL: Option<CredentialRule> = Some(CredentialRule {
        noun: "token",
        is_spent: |record, now| {
            let status = record.read_status::<Self>();
            status.is_ok_and(|status| status.expiration_time.is_some_and(|expiry| expiry <= now))
        },
    });

    /// The audit entry has no detail, since the response holds the new secret.
    const SUBRESOURCES: &[Subresource] = &[Subresource::new(
        access_token::ROTATE_SUBRESOURCE,
        SubresourceAccess::ByVerb,
        Handler::RotateToken,
    )
    .audited(|_| String::new())];

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec.approve", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Role", |row| {
            row.show_spec::<Self>(|spec| or_empty(spec.role))
        }),
        Column::new("Scope", |row| row.show::<Self>(|token| token.spec.scope())),
        Column::new("Expires", |row| {
            row.show_status::<Self>(|status| match status.expiration_time {
                Some(time) => time.to_string(),
                None => "never".into(),
            })
        }),
    ];

    const FIELDS: &[Field] = &[Field::new("spec.role", |row| {
        row.show_spec::<Self>(|spec| or_empty(spec.role))
    })];

    fn admit(&self, admission: &mut Admission<Self>) {
        if admission.current.is_some() {
            let detail = "cannot be changed; make a new token";
            return admission
                .findings
                .error(FieldErrorType::Forbidden, "spec", detail);
        }
        let token = admission.object;
        access_token::validate(&token.spec, &mut admission.findings);
        let (bearer, status) = (
            Self::new_bearer(&token.metadata.name),
            status_at(&token.spec, admission.now),
        );
        admission
            .private
            .insert(BEARER_DIGEST.into(), Self::digest(&bearer));
        admission.one_time_status = Some(self.reveal(bearer, status.clone()));
        admission.status = Some(status);
    }

    /// The rights that the token grants.
    fn audit_detail(token: &Record) -> String {
        String::from_utf8_lossy(&canonical::to_bytes(&token.desired.cached_spec)).into_owned()
    }
}
