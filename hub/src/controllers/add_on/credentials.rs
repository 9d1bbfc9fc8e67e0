//! Issues and renews one add-on's kubeconfig and certificates. They reach its cluster as Secrets, in a work of
//! their own.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::{
    api::{
        access_token,
        add_on::{
            AddOnSpec, ClusterAddOnStatus, CustomSigner, Registration,
            condition::REGISTRATION_APPLIED, kubeconfig_secret_name,
        },
        replica_set::Period,
    },
    canonical,
    kubernetes::meta::Condition,
    planners::add_on::{
        Installation,
        side_works::{self, Secret},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::installation::{Changes, Installed};
use crate::{
    agents::agent_identity,
    kinds::{Credentials, Kind, RoleGrants, add_on_token, parse_stored, to_json},
    pki::custom_signer,
    registry::Error,
    store::{HELD, Record},
    system::clock,
};

const TOKEN_LIFETIME: Period = Period(30 * 24 * 3600);
/// A certificate cannot be revoked, so it is short-lived.
const CERTIFICATE_LIFETIME: Period = Period(24 * 3600);
/// A key of the ManagedClusterAddOn's private data, whose value is an [`Issued`].
const ISSUED: &str = "credentials";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    /// Of everything that the Secrets were made from.
    fingerprint: String,
    /// The agent that they were sent to.
    agent: String,
    work_digest: String,
    renew_at: Timestamp,
}

#[derive(Default)]
pub(super) struct RegistrationOutcome {
    /// `None` if the add-on has asked for no credentials.
    pub condition: Option<Condition>,
    pub renew_at: Option<Timestamp>,
}

fn failed(message: impl Into<String>) -> RegistrationOutcome {
    RegistrationOutcome {
        condition: Some(Condition::new(
            REGISTRATION_APPLIED,
            false,
            "SetPermissionFailed",
            message,
        )),
        renew_at: None,
    }
}

fn pending(message: impl Into<String>) -> Condition {
    Condition::new(
        REGISTRATION_APPLIED,
        false,
        "PermissionConfigPending",
        message,
    )
}

impl Installed<'_> {
    pub(super) async fn credentials(
        &self,
        installed: Option<&Installation>,
        status: &ClusterAddOnStatus,
        add_on: Option<&AddOnSpec>,
        changes: &mut Changes,
    ) -> Result<RegistrationOutcome, Error> {
        let (record, work) = (self.record, self.works.credentials.as_ref());
        let wanted = installed
            .map(|it| it.with_requests_in(status))
            .filter(|it| !it.registration.is_empty());
        let (Some(wanted), Some(cluster)) = (wanted, self.cluster) else {
            if record.private(ISSUED).is_some() {
                changes.edit(record, |it| {
                    it.clear_private(ISSUED).clear_private(add_on_token::TOKENS)
                });
            }
            self.delete(work, changes)?;
            let is_asked = installed.is_none() && !status.registrations.is_empty();
            let condition = is_asked.then(|| pending("Its credentials follow its work"));
            return Ok(RegistrationOutcome {
                condition,
                renew_at: None,
            });
        };
        if record.meta().deletion_timestamp.is_some() {
            return Ok(failed("Its token is revoked, since it is being removed"));
        }
        let issued = record
            .private(ISSUED)
            .map(|json| parse_stored::<Issued>(json, record))
            .transpose()?;
        let agent = agent_identity(cluster);
        let issued = issued.filter(|it| it.agent == agent);
        if issued.is_none() && record.private(add_on_token::TOKENS).is_some() {
            changes.edit(record, |it| it.clear_private(add_on_token::TOKENS));
        }
        if let Some(why) = work.and_then(|it| it.private(HELD)) {
            return Ok(failed(format!(
                "The work with its credentials is held: {why}"
            )));
        }
        let lifetime = add_on.and_then(|it| it.roadstead.credential_lifetime);
        let fingerprint = self.fingerprint(&wanted, lifetime);
        let is_current = |it: &&Issued| {
            it.fingerprint == fingerprint
                && work.is_some_and(|work| work.spec_digest() == it.work_digest)
                && clock::now() < it.renew_at
        };
        let mut renew_at = issued.as_ref().filter(is_current).map(|it| it.renew_at);
        // The main work makes the namespace. A lost cluster is given nothing that would age before it returns.
        let has_namespace = work.is_some()
            || self
                .works
                .main
                .as_ref()
                .is_some_and(|it| it.work_summary().is_some());
        if renew_at.is_none() && has_namespace && self.reachability.is_reachable() {
            let new = match self.issue(&wanted, lifetime)? {
                Ok(new) => new,
                Err(why) => return Ok(failed(why)),
            };
            let spec = side_works::credentials(&wanted, new.secrets);
            let facts = Issued {
                fingerprint,
                agent,
                work_digest: canonical::digest(&spec.canonical_json()),
                renew_at: new.renew_at,
            };
            let name = side_works::credentials_name(&record.key().name);
            if !self.write(name.clone(), work, spec, changes).await? {
                return Ok(failed(format!("Another work has the name {name}")));
            }
            changes.edit(record, |write| {
                let write = write.set_private(ISSUED, to_json(&facts));
                match &new.token {
                    Some((bearer, expires)) => {
                        add_on_token::add(write, issued.as_ref().map(|_| record), bearer, *expires)
                    }
                    None => write.clear_private(add_on_token::TOKENS),
                }
            });
            renew_at = Some(new.renew_at);
        }
        Ok(RegistrationOutcome {
            condition: Some(self.condition(&wanted)?),
            renew_at,
        })
    }

    fn signing_ca(&self, signer: &CustomSigner) -> Option<std::sync::Arc<Record>> {
        let (view, ca) = (self.context.store().view(), &signer.signing_ca);
        view.get(Credentials::RESOURCE, ca.namespace(), &ca.name)
            .cloned()
    }

    fn fingerprint(&self, wanted: &Installation, lifetime: Option<Period>) -> String {
        let signers = Vec::from_iter(wanted.registration.iter().map(Registration::signer));
        let authorities = signers.iter().flatten().map(|it| {
            self.signing_ca(it)
                .map(|it| (it.meta().uid.clone(), it.meta().generation))
        });
        let hub = &self.context.tokens;
        canonical::digest_of(&json!([
            wanted.namespace,
            wanted.owns_namespace,
            signers,
            Vec::from_iter(authorities),
            lifetime,
            hub.hub_url,
            hub.trust.ca_bundle(),
        ]))
    }

    /// The inner error says why a certificate cannot be signed.
    fn issue(
        &self,
        wanted: &Installation,
        lifetime: Option<Period>,
    ) -> Result<Result<NewCredentials, String>, Error> {
        let (cluster, name, now) = (
            &self.record.key().namespace,
            &self.record.key().name,
            clock::now(),
        );
        let mut new = NewCredentials {
            secrets: Vec::new(),
            token: None,
            renew_at: Timestamp::MAX,
        };
        for entry in &wanted.registration {
            let lifetime = lifetime.unwrap_or(
                entry
                    .signer()
                    .map_or(TOKEN_LIFETIME, |_| CERTIFICATE_LIFETIME),
            );
            new.renew_at = new.renew_at.min(Period(lifetime.0 / 2).after(now));
            let Some(signer) = entry.signer() else {
                let (bearer, hub) = (
                    add_on_token::new_bearer(cluster, name),
                    &self.context.tokens,
                );
                let mut kubeconfig =
                    access_token::kubeconfig(&hub.hub_url, &hub.trust.ca_bundle(), "");
                // client-go reads this file again as it changes, so a renewal needs no restart.
                kubeconfig["users"][0]["user"] = json!({"tokenFile": "token"});
                kubeconfig["contexts"][0]["context"]["namespace"] = cluster.as_str().into();
                let files = vec![
                    ("kubeconfig", kubeconfig.to_string()),
                    ("token", bearer.clone()),
                ];
                new.secrets.push((kubeconfig_secret_name(name), files));
                new.token = Some((bearer, lifetime.after(now)));
                continue;
            };
            let ca = format!(
                "The Credential {}/{}",
                signer.signing_ca.namespace(),
                signer.signing_ca.name
            );
            let Some(record) = self.signing_ca(signer) else {
                return Ok(Err(format!("{ca} does not exist")));
            };
            let values = Credentials::values(&record)?;
            let [certificate, key] =
                ["tls.crt", "tls.key"].map(|key| values.get(key).map_or("", String::as_str));
            let (subject, lifetime) = (
                signer.subject_for(cluster, name),
                Duration::from_secs(lifetime.0.into()),
            );
            match custom_signer::issue(certificate, key, &subject, lifetime) {
                Ok(it) => new.secrets.push((
                    signer.secret_name(name),
                    vec![("tls.crt", it.certificate), ("tls.key", it.key)],
                )),
                Err(error) => return Ok(Err(format!("{ca} is no signing CA: {error}"))),
            }
        }
        Ok(Ok(new))
    }

    fn condition(&self, wanted: &Installation) -> Result<Condition, Error> {
        let health = self
            .works
            .credentials
            .as_ref()
            .map(|it| it.work_health(self.reachability));
        if !health.as_ref().is_some_and(|it| it.state.is_good()) {
            let why = health
                .map(|it| format!(": {}", it.message))
                .unwrap_or_default();
            return Ok(pending(format!(
                "Its Secrets are not confirmed on the cluster{why}"
            )));
        }
        let name = self.record.key().name.as_str();
        let asked = Vec::from_iter(
            wanted
                .registration
                .iter()
                .flat_map(Registration::permissions)
                .map(ToString::to_string),
        );
        let mut is_granted = asked.is_empty();
        for grant in self.context.store().view().all(RoleGrants::RESOURCE) {
            is_granted = is_granted || grant.read_spec::<RoleGrants>()?.add_ons.contains(name);
        }
        Ok(match is_granted {
            true => Condition::new(
                REGISTRATION_APPLIED,
                true,
                "SetPermissionApplied",
                "Its credentials are on the cluster",
            ),
            false => pending(format!(
                "The hub cannot give {}. Its token reaches its own status and its cluster's AddOnPlacementScores; for more, name {name} in a RoleGrant's addOns",
                asked.join(", ")
            )),
        })
    }
}

struct NewCredentials {
    secrets: Vec<Secret>,
    /// With its expiry.
    token: Option<(String, Timestamp)>,
    renew_at: Timestamp,
}
