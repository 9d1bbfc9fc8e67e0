//! The desired state of one version of a work, computed from its spec alone. Every stage reads it.

use std::collections::HashMap;

use roadstead_model::{
    api::{
        agent::{Delivery, WorkVersion},
        data::{self, RemovalCause},
        health::HealthState,
        replica_set,
        work::{self, ObjectSettings, ResourceIdentifier, StrategyType, WorkSpec},
    },
    canonical,
    kubernetes::{
        helm::{self, Hook},
        manifest::{Identity, text},
        workloads,
    },
};
use serde_json::{Value, json};

use super::{object::body, order::Rank};
use crate::{
    kubernetes::{ResourceType, core_id},
    ledger::{DeletionMode, LedgerState, PastRuns},
};

pub const DEFAULT_MANAGER_PREFIX: &str = "roadstead/";
const MAX_MANAGER_BYTES: usize = 128;

/// Why the agent will not act on a spec. It never quotes the spec.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSpec {
    #[error("the spec does not match its hash")]
    Corrupt,
    #[error("this agent cannot read the spec at byte {0}; upgrade the agent")]
    Unreadable(usize),
    #[error("this agent does not know the field spec.{0}; upgrade the agent")]
    UnknownField(String),
    #[error("the spec has no manifests")]
    Empty,
}

pub struct DesiredWork {
    pub version: WorkVersion,
    pub spec: WorkSpec,
    manifests: Vec<Value>,
    pub executor: Option<String>,
    /// The value of [`replica_set::label::ROLLBACK`].
    pub rollback: Option<String>,
    /// Whether the work has [`replica_set::label::UNPRIVILEGED`].
    pub unprivileged: bool,
    /// From the ledger. Empty unless this is a rollback.
    pub past_runs: PastRuns,
}

/// A manifest whose kind the cluster knows.
#[derive(Debug, Clone)]
pub struct Target {
    pub ordinal: usize,
    pub id: ResourceIdentifier,
    pub version: String,
    pub kind: String,
    pub declares_status: bool,
    pub strategy: StrategyType,
    pub manager: String,
    pub keep: bool,
    /// It runs to an end, and must not run a second time by accident.
    pub runs_once: bool,
    /// How it ended under the system that ran it before, or under the revision that has come back.
    pub finished_elsewhere: Option<HealthState>,
    pub digest: String,
    pub manifest_digest: String,
    pub run_digest: String,
}

impl DesiredWork {
    /// A spec that is only partly understood is refused whole: the unknown part might forbid a
    /// delete.
    pub fn read(delivery: &Delivery) -> Result<Self, InvalidSpec> {
        let (version, json) = (&delivery.header.version, delivery.spec_json.as_bytes());
        if canonical::digest(json) != version.spec_hash {
            return Err(InvalidSpec::Corrupt);
        }
        let value: Value =
            canonical::from_slice(json).map_err(|error| InvalidSpec::Unreadable(error.column()))?;
        let mut unknown = None;
        let spec: WorkSpec =
            serde_ignored::deserialize(value, |path| unknown = Some(path.to_string()))
                .map_err(|_| InvalidSpec::Unreadable(0))?;
        match unknown {
            Some(field) => Err(InvalidSpec::UnknownField(field)),
            None if spec.workload.manifests.is_empty() => Err(InvalidSpec::Empty),
            None => Ok(Self {
                version: version.clone(),
                executor: spec.executor_user(),
                rollback: (delivery.header.labels.get(replica_set::label::ROLLBACK)).cloned(),
                unprivileged: (delivery.header.labels)
                    .contains_key(replica_set::label::UNPRIVILEGED),
                past_runs: PastRuns::default(),
                manifests: spec.workload.parsed().collect(),
                spec,
            }),
        }
    }

    pub fn work(&self) -> &str {
        &self.version.name
    }

    /// Whether this spec returns the work to an earlier revision, by a rollback or an undo.
    pub fn is_rollback(&self) -> bool {
        self.rollback.is_some()
    }

    pub fn manifests(&self) -> &[Value] {
        &self.manifests
    }

    /// Whether the work's objects are its alone: created at most once, and never updated, adopted
    /// or shared. A batch job's are.
    pub fn is_exclusive(&self) -> bool {
        self.spec.roadstead.job.is_some()
    }

    pub fn settings(&self, target: &Target) -> ObjectSettings<'_> {
        self.spec.settings_for(&target.id)
    }

    pub fn target(&self, ordinal: usize, resource_type: &ResourceType) -> Target {
        let manifest = &self.manifests()[ordinal];
        let identity = Identity::of(manifest);
        let id = ResourceIdentifier {
            group: identity.group.into(),
            resource: resource_type.resource.clone(),
            namespace: if resource_type.namespaced {
                identity.namespace.into()
            } else {
                String::new()
            },
            name: identity.name.into(),
        };
        let settings = self.spec.settings_for(&id);
        let manager = self.manager_for(&id);
        let keep = self.keeps(manifest, &id);
        let (manifest_digest, run_digest) =
            (canonical::digest_of(manifest), work::run_digest(manifest));
        // An executor's permission to delete is checked during a write, so removing `keep` must
        // change the digest and cause one.
        let executor = self.executor.as_ref().map(|user| (user, keep));
        let shape = json!([
            manifest_digest,
            manager,
            settings.strategy,
            settings.server_side_apply,
            executor
        ]);
        let has_run = self.hook(ordinal).is_none() && self.past_runs.contains(&id, &run_digest);
        Target {
            ordinal,
            version: identity.version.into(),
            kind: identity.kind.into(),
            declares_status: resource_type.declares_status,
            strategy: if self.is_exclusive() {
                StrategyType::CreateOnly
            } else {
                settings.strategy
            },
            manager,
            keep,
            runs_once: self.is_exclusive() || workloads::runs_once(manifest),
            finished_elsewhere: settings
                .finished
                .filter(|finished| finished.run_digest == run_digest)
                .map(|finished| finished.outcome.into())
                .or(has_run.then_some(HealthState::Succeeded)),
            digest: canonical::digest_of(&shape),
            manifest_digest,
            run_digest,
            id,
        }
    }

    pub fn manager_for(&self, id: &ResourceIdentifier) -> String {
        let options = self.spec.settings_for(id).server_side_apply;
        let named = options.and_then(|options| options.field_manager.clone());
        (named.filter(|name| !name.is_empty())).unwrap_or_else(|| default_manager(self.work()))
    }

    fn keeps(&self, manifest: &Value, id: &ResourceIdentifier) -> bool {
        self.spec.orphans(id)
            || helm::is_kept(manifest)
            || self.spec.settings_for(id).strategy == StrategyType::ReadOnly
    }

    /// The namespace to create, unless a manifest does that.
    pub fn namespace_to_create(&self) -> Option<&str> {
        let namespace = self.spec.roadstead.create_namespace.as_deref()?;
        let mut identities = self.manifests().iter().map(Identity::of);
        (!identities.any(|listed| listed.is("", "Namespace") && listed.name == namespace))
            .then_some(namespace)
    }

    /// Whether this spec asks to leave an object that it does not list.
    pub fn spares(&self, id: &ResourceIdentifier) -> bool {
        self.spec.orphans(id)
            || (id.resource == "namespaces"
                && self
                    .namespace_to_create()
                    .is_some_and(|name| *id == core_id("namespaces", "", name)))
    }

    pub fn defines_kind(&self, group: &str, kind: &str) -> bool {
        self.manifests().iter().any(|manifest| {
            Identity::of(manifest).is("apiextensions.k8s.io", "CustomResourceDefinition")
                && manifest["spec"]["group"] == group
                && manifest["spec"]["names"]["kind"] == kind
        })
    }

    pub fn rank(&self, ordinal: usize) -> Rank {
        let identity = Identity::of(&self.manifests()[ordinal]);
        Rank::of(identity.group, identity.kind)
    }

    pub fn hook(&self, ordinal: usize) -> Option<Hook> {
        Hook::of(&self.manifests()[ordinal])
    }

    /// Marks each existing ledger entry as still wanted or dropped, and notes which objects must be
    /// kept when the work drops them.
    ///
    /// This goes by kind and name and not by discovery, so an object is never pruned because its
    /// group is down or its manifest has lost its namespace.
    pub fn review_entries(&self, state: &mut LedgerState, deletion: Option<DeletionMode>) {
        let mut by_name: HashMap<_, Vec<&Value>> = HashMap::new();
        for manifest in self.manifests() {
            let identity = Identity::of(manifest);
            by_name
                .entry((identity.group, identity.kind, identity.name))
                .or_default()
                .push(manifest);
        }
        let Some(record) = state.record(self.work()) else {
            return;
        };
        let reviews = record.entries.iter().map(|(id, entry)| {
            let same_name =
                by_name.get(&(id.group.as_str(), entry.kind.as_str(), id.name.as_str()));
            let in_namespace = |namespace: &str| {
                let mut manifests = same_name?.iter();
                manifests.find(|manifest| {
                    id.namespace.is_empty() || text(&manifest["metadata"]["namespace"]) == namespace
                })
            };
            let manifest = in_namespace(&id.namespace).or_else(|| in_namespace(""));
            (
                id.clone(),
                manifest.map(|manifest| {
                    self.keeps(manifest, id)
                        || (deletion.is_some() && data::is_kept(manifest, RemovalCause::Delete))
                }),
            )
        });
        for (id, keep) in reviews.collect::<Vec<_>>() {
            state.update_entry(self.work(), &id, |entry| {
                if let Some(keep) = keep {
                    // With an executor, `keep` is cleared only by a write that has checked the
                    // permission to delete.
                    entry.keep = keep || (entry.keep && self.executor.is_some());
                }
                let is_wanted = keep.is_some() && deletion.is_none();
                entry.wanted = is_wanted.then(|| entry.wanted.take().unwrap_or_default());
            });
        }
    }

    /// Records in the ledger that `target` is about to be written. A `ReadOnly` entry has no field
    /// manager, so it never owns the object. It only keeps the object's Namespace and CRD from
    /// being deleted.
    pub fn add_entry(&self, state: &mut LedgerState, target: &Target) {
        state.upsert_entry(self.work(), &target.id, |entry| {
            entry.version.clone_from(&target.version);
            entry.kind.clone_from(&target.kind);
            entry.wanted = Some(target.digest.clone());
            entry.exclusive = self.is_exclusive();
            entry.keep = target.keep || (entry.keep && self.executor.is_some());
            entry.withheld_ttl = body::withheld_ttl(&self.manifests()[target.ordinal]);
            if target.strategy != StrategyType::ReadOnly
                && !entry.managers.contains(&target.manager)
            {
                entry.managers.push(target.manager.clone());
            }
        });
    }
}

/// Part of the stored format: a change would make every object look adopted.
pub fn default_manager(work: &str) -> String {
    let name = format!("{DEFAULT_MANAGER_PREFIX}{work}");
    if name.len() <= MAX_MANAGER_BYTES {
        return name;
    }
    let digest = &canonical::digest(work.as_bytes())[..16];
    format!(
        "{}-{digest}",
        &name[..name.floor_char_boundary(MAX_MANAGER_BYTES - digest.len() - 1)]
    )
}

#[cfg(test)]
mod tests {
    use roadstead_model::api::agent::WorkHeader;

    use super::*;

    fn read(spec: &str, hashed: &str) -> Result<DesiredWork, InvalidSpec> {
        let version = WorkVersion {
            name: "web".into(),
            uid: "u".into(),
            generation: 1,
            spec_hash: canonical::digest(hashed.as_bytes()),
        };
        let header = WorkHeader {
            version,
            created: jiff::Timestamp::UNIX_EPOCH,
            labels: Default::default(),
        };
        DesiredWork::read(&Delivery {
            header,
            spec_json: spec.into(),
            last_status: None,
        })
    }

    #[test]
    fn a_spec_that_is_not_wholly_understood_is_refused() {
        let refusal = |spec| read(spec, spec).err().unwrap().to_string();
        let good = r#"{"workload":{"manifests":[{}]}}"#;
        assert!(read(good, good).is_ok());
        assert!(matches!(read(good, "other"), Err(InvalidSpec::Corrupt)));
        assert!(
            refusal(r#"{"workload":{"manifests":[{}]},"roadstead":{"later":1}}"#).contains("later")
        );
        assert!(
            refusal(
                r#"{"workload":{"manifests":[{}]},"deleteOption":{"propagationPolicy":"Later"}}"#
            )
            .contains("cannot read")
        );
        assert!(refusal("{}").contains("no manifests"));
    }

    #[test]
    fn field_managers_are_frozen_and_fit_the_servers_limit() {
        assert_eq!(default_manager("web"), "roadstead/web");
        let (one, other) = (
            default_manager(&"a".repeat(187)),
            default_manager(&"a".repeat(188)),
        );
        assert!(one.len() == MAX_MANAGER_BYTES && one != other);
        assert_eq!(
            one,
            format!("roadstead/{}-ee1af252d0c7b223", "a".repeat(101))
        );
    }

    /// The ledger holds these. A change would write every object again after an upgrade.
    #[test]
    fn the_digests_of_a_write_are_frozen() {
        let spec = r#"{"workload":{"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}]}}"#;
        let resource_type = ResourceType {
            kind: "ConfigMap".into(),
            resource: "configmaps".into(),
            namespaced: true,
            declares_status: false,
            deletable: true,
        };
        let target = read(spec, spec).unwrap().target(0, &resource_type);
        assert_eq!(
            target.manifest_digest,
            "bee2360fe9a24e63651736acbf8fc1ac4f6085afb8cc9e79cd3b1315b0294dc6"
        );
        assert_eq!(
            target.digest,
            "4020783c37fa41636a29c9e8d0fae8c9caa219aac77a9c24f80edfffa860b815"
        );
    }
}
