//! The desired state of one version of a work, computed from its spec alone. Every stage reads it.

use std::collections::HashMap;

use roadstead_model::{
    api::{
        agent::{WorkHeader, WorkVersion},
        health::HealthState,
        replica_set,
        work::{self, ObjectSettings, ResourceIdentifier, StrategyType, WorkSpec},
    },
    canonical,
    kubernetes::{helm::Hook, manifest::Identity},
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json, value::RawValue};

use super::{
    manifests::{self, ManifestSummary, Manifests, SharedName},
    object::body,
    order::Rank,
};
use crate::{
    kubernetes::{ResourceType, core_id},
    ledger::{DeletionMode, LedgerState, PastRuns},
    packed_json::PackedJson,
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
    /// Without its manifests.
    pub spec: WorkSpec,
    pub manifests: Manifests,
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

/// Finds a spec's list of manifests without parsing them.
#[derive(Deserialize)]
struct RawSpec<'a> {
    #[serde(borrow)]
    workload: Option<RawWorkload<'a>>,
}

#[derive(Deserialize)]
struct RawWorkload<'a> {
    #[serde(borrow)]
    manifests: Option<&'a RawValue>,
}

/// A spec, and the last of its fields that this agent does not know.
struct CheckedSpec(WorkSpec, Option<String>);

impl<'de> Deserialize<'de> for CheckedSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unknown = None;
        let spec =
            serde_ignored::deserialize(deserializer, |path| unknown = Some(path.to_string()))?;
        Ok(Self(spec, unknown))
    }
}

/// The spec without its manifests, and the text of each manifest.
fn split_spec(json: &str) -> Result<(WorkSpec, Vec<&RawValue>), InvalidSpec> {
    let raw: RawSpec = canonical::from_slice(json.as_bytes())
        .map_err(|error| InvalidSpec::Unreadable(error.column()))?;
    let list = raw.workload.and_then(|workload| workload.manifests);
    let list = list.ok_or(InvalidSpec::Empty)?;
    let place = manifests::range_in(json, list);
    let listed: Vec<_> = canonical::from_slice(list.get().as_bytes())
        .map_err(|error| InvalidSpec::Unreadable(place.start + error.column()))?;
    let rest = [&json[..place.start], "[]", &json[place.end..]].concat();
    match canonical::from_slice(rest.as_bytes()).map_err(|_| InvalidSpec::Unreadable(0))? {
        CheckedSpec(_, Some(field)) => Err(InvalidSpec::UnknownField(field)),
        _ if listed.is_empty() => Err(InvalidSpec::Empty),
        CheckedSpec(spec, None) => Ok((spec, listed)),
    }
}

impl DesiredWork {
    /// A spec that is only partly understood is refused whole: the unknown part might forbid a
    /// delete.
    pub fn read(header: &WorkHeader, packed: &PackedJson) -> Result<Self, InvalidSpec> {
        let json = packed.text();
        if canonical::digest(json.as_bytes()) != header.version.spec_hash {
            return Err(InvalidSpec::Corrupt);
        }
        let (spec, listed) = split_spec(&json)?;
        Ok(Self {
            version: header.version.clone(),
            manifests: Manifests::read(packed.clone(), &json, &listed)
                .map_err(InvalidSpec::Unreadable)?,
            executor: spec.executor_user(),
            rollback: header.labels.get(replica_set::label::ROLLBACK).cloned(),
            unprivileged: header.labels.contains_key(replica_set::label::UNPRIVILEGED),
            past_runs: PastRuns::default(),
            spec,
        })
    }

    pub fn work(&self) -> &str {
        &self.version.name
    }

    /// Whether this spec returns the work to an earlier revision, by a rollback or an undo.
    pub fn is_rollback(&self) -> bool {
        self.rollback.is_some()
    }

    pub fn summaries(&self) -> &[ManifestSummary] {
        self.manifests.summaries()
    }

    pub fn identity(&self, ordinal: usize) -> Identity<'_> {
        self.summaries()[ordinal].identity()
    }

    /// The request body for `target`. See [`Manifests::parse`] for its memory.
    pub fn body(&self, target: &Target, agent: &str) -> Value {
        body::prepare(
            self.manifests.parse(target.ordinal),
            &target.id.namespace,
            agent,
        )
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
        let summary = &self.summaries()[ordinal];
        let identity = summary.identity();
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
        let keep = self.keeps(summary, &id) || self.is_kept_for_manifest(ordinal, &id);
        let manifest = self.manifests.parse(ordinal);
        let (manifest_digest, run_digest) =
            (canonical::digest_of(&manifest), work::run_digest(&manifest));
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
            runs_once: self.is_exclusive() || summary.runs_once,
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

    fn keeps(&self, manifest: &ManifestSummary, id: &ResourceIdentifier) -> bool {
        self.spec.orphans(id)
            || manifest.is_kept_by_helm
            || self.spec.settings_for(id).strategy == StrategyType::ReadOnly
    }

    /// The ordinary manifest whose name the hook at `ordinal` has.
    pub fn manifest_named_like(&self, ordinal: usize) -> Option<usize> {
        match self.summaries()[ordinal].shared_name? {
            SharedName::WithManifest(ordinary) => Some(ordinary),
            SharedName::WithHooks => None,
        }
    }

    /// Whether a hook's object is also that of an ordinary manifest, which asks to keep it.
    pub fn is_kept_for_manifest(&self, hook: usize, id: &ResourceIdentifier) -> bool {
        let ordinary = self
            .manifest_named_like(hook)
            .map(|it| &self.summaries()[it]);
        ordinary.is_some_and(|it| self.keeps(it, id) || it.is_kept_on_delete)
    }

    /// The namespace to create, unless a manifest does that.
    pub fn namespace_to_create(&self) -> Option<&str> {
        let namespace = self.spec.roadstead.create_namespace.as_deref()?;
        let mut identities = self.summaries().iter().map(ManifestSummary::identity);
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

    pub fn rank(&self, ordinal: usize) -> Rank {
        self.summaries()[ordinal].rank
    }

    pub fn hook(&self, ordinal: usize) -> Option<&Hook> {
        self.summaries()[ordinal].hook.as_deref()
    }

    /// Marks each existing ledger entry as still wanted or dropped, and notes which objects must be
    /// kept when the work drops them.
    ///
    /// This goes by kind and name and not by discovery, so an object is never pruned because its
    /// group is down or its manifest has lost its namespace.
    pub fn review_entries(&self, state: &mut LedgerState, deletion: Option<DeletionMode>) {
        let mut by_name: HashMap<_, Vec<&ManifestSummary>> = HashMap::new();
        // An ordinary manifest speaks for its object before a hook of the same name does.
        let (hooks, ordinary): (Vec<_>, Vec<_>) =
            self.summaries().iter().partition(|it| it.hook.is_some());
        // A delete hook does not hold on to an object of its name that a release has dropped.
        let hooks = hooks.into_iter().filter(|manifest| {
            deletion.is_some()
                || manifest
                    .hook
                    .as_ref()
                    .is_some_and(|it| it.runs_on_release())
        });
        for manifest in ordinary.into_iter().chain(hooks) {
            let identity = manifest.identity();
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
                    id.namespace.is_empty() || manifest.identity().namespace == namespace
                })
            };
            let manifest = in_namespace(&id.namespace).or_else(|| in_namespace(""));
            (
                id.clone(),
                manifest.map(|manifest| {
                    self.keeps(manifest, id) || (deletion.is_some() && manifest.is_kept_on_delete)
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
            entry.exclusive = self.is_exclusive();
            if self.manifest_named_like(target.ordinal).is_none() || entry.wanted.is_none() {
                entry.wanted = Some(target.digest.clone());
                entry.keep = target.keep || (entry.keep && self.executor.is_some());
                entry.withheld_ttl = self.summaries()[target.ordinal].withheld_ttl;
            }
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
        DesiredWork::read(&header, &PackedJson::new(spec))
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
    fn an_unknown_field_beside_the_manifests_is_refused() {
        let spec = r#"{"workload":{"manifests":[{}],"order":1}}"#;
        assert!(
            matches!(read(spec, spec), Err(InvalidSpec::UnknownField(field)) if field.ends_with(".order"))
        );
    }

    fn spec_of(manifests: &[Value]) -> String {
        json!({"workload": {"manifests": manifests}, "roadstead": {"suspend": true}}).to_string()
    }

    fn config_map(name: &str, bytes: usize) -> Value {
        let metadata = json!({"name": name, "annotations": {"helm.sh/resource-policy": "keep"}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "é".repeat(bytes / 2)}})
    }

    /// A changed digest would run every hook again after an upgrade.
    #[test]
    fn manifests_read_one_at_a_time_equal_the_whole_list() {
        let manifests = [10, 50_000, 300, 100_000].map(|bytes| config_map("a", bytes));
        let spec = spec_of(&manifests);
        let desired = read(&spec, &spec).unwrap();
        assert!(desired.spec.roadstead.suspend);
        assert!([0, 1, 2, 3].map(|ordinal| desired.manifests.parse(ordinal)) == manifests);
        assert_eq!(
            desired.manifests.digest(),
            canonical::digest_of(&json!(manifests))
        );
    }

    #[test]
    fn an_oversized_manifest_still_names_and_keeps_its_object() {
        let manifests = [config_map("big", manifests::MAX_MANIFEST_BYTES)];
        let spec = spec_of(&manifests);
        let desired = read(&spec, &spec).unwrap();
        let summary = &desired.summaries()[0];
        assert!(summary.is_oversized() && summary.is_kept_by_helm);
        assert_eq!(summary.identity(), Identity::of(&manifests[0]));
        assert!(desired.manifests.parse(0)["data"].is_null());
        assert_eq!(
            desired.manifests.digest(),
            canonical::digest_of(&json!(manifests))
        );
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
