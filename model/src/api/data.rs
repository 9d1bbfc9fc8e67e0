//! Which objects hold a user's data, and so stay on the cluster unless their deletion is asked for.
//! The agent enforces these rules, and the hub uses them to protect data from an agent that
//! predates them.

use std::collections::HashSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::work::{ResourceIdentifier, StrategyType, WorkSpec};
use crate::kubernetes::{
    builtin,
    helm::{self, Hook},
    manifest::{Identity, annotation, items},
    meta::is_default,
    raw_manifest::RawManifest,
};

/// An agent that has this keeps data, and lists and deletes what it has kept.
pub const CAPABILITY: &str = "spec.roadstead.deleteData";
/// The subresource of a ManagedCluster that takes a [`DeleteKeptData`].
pub const DELETE_SUBRESOURCE: &str = "deletekeptdata";
/// Keeps a ManagedCluster small. Once the listed objects are deleted, the next ones are listed.
pub const MAX_LISTED: usize = 500;

/// The group and kind of each object that is data in itself.
pub const KINDS: [(&str, &str); 6] = [
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
    ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshot"),
    ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshotContent"),
];

pub fn is_data(group: &str, kind: &str) -> bool {
    KINDS.contains(&(group, kind))
}

/// Whether this is a StatefulSet whose claims Kubernetes deletes with it.
pub fn deletes_its_claims(object: &Value) -> bool {
    let spec = &object["spec"];
    Identity::of(object).is("apps", "StatefulSet")
        && spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        && !items(&spec["volumeClaimTemplates"]).is_empty()
}

/// Whether giving a live StatefulSet the manifest's count of replicas would delete claims.
pub fn scaling_deletes_claims(manifest: &Value, live: &Value) -> bool {
    let deletes =
        |it: &Value| it["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
    let [wanted, current] = [manifest, live].map(|it| it["spec"]["replicas"].as_i64());
    Identity::of(live).is("apps", "StatefulSet")
        && (deletes(manifest) || deletes(live))
        && !items(&live["spec"]["volumeClaimTemplates"]).is_empty()
        && wanted.is_some_and(|wanted| Some(wanted) < current)
}

/// Whether a StatefulSet's controller would give this name to one of its claims.
pub fn is_claim_of(stateful_set: &Value, claim: &str) -> bool {
    let set = Identity::of(stateful_set).name;
    items(&stateful_set["spec"]["volumeClaimTemplates"])
        .iter()
        .any(|template| {
            let prefix = format!("{}-{set}-", Identity::of(template).name);
            (claim.strip_prefix(&prefix)).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
        })
}

/// Why an object leaves its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemovalCause {
    /// The work no longer lists it.
    Prune,
    /// The work is deleted.
    Delete,
}

/// Whether an annotation of Helm's or Argo CD's says that the object stays on the cluster.
pub fn is_kept(object: &Value, removal: RemovalCause) -> bool {
    let option = match removal {
        RemovalCause::Prune => "Prune",
        RemovalCause::Delete => "Delete",
    };
    let options = annotation(object, "argocd.argoproj.io/sync-options").unwrap_or_default();
    // `confirm` asks for a person's consent, and nobody can give it here, so the object stays.
    let forbids = |entry: &str| matches!(entry.trim().split_once('='), Some((key, "false" | "confirm")) if key == option);
    helm::is_kept(object) || options.split(',').any(forbids)
}

/// An object that left its work and that the agent did not delete, because data would go with it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeptObject {
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The work that it belonged to, which may be gone.
    pub work: String,
    /// For a claim that a StatefulSet made: the name of that StatefulSet.
    #[serde(rename = "statefulSet", skip_serializing_if = "is_default")]
    pub stateful_set: String,
    /// Why it was kept.
    pub message: String,
    #[schemars(with = "String")]
    pub since: Timestamp,
}

impl KeptObject {
    pub fn id(&self) -> ResourceIdentifier {
        ResourceIdentifier {
            group: self.group.clone(),
            resource: self.resource.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity {
            group: &self.group,
            version: &self.version,
            kind: &self.kind,
            namespace: &self.namespace,
            name: &self.name,
        }
    }
}

/// The body, and the answer, of a POST to a ManagedCluster's `deletekeptdata` subresource.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeleteKeptData {
    /// Of entries in the cluster's `status.health.keptData`.
    pub uids: Vec<String>,
}

/// A change to a work, as its agent would see it.
#[derive(Clone, Copy)]
pub struct WorkChange<'a> {
    /// What the agent has now.
    pub before: Option<&'a WorkSpec>,
    /// The latest spec, which also says what a deletion orphans.
    pub after: &'a WorkSpec,
    pub is_deletion: bool,
}

/// An object that an agent without [`CAPABILITY`] would delete, and that a newer one may keep.
///
/// Only the cluster knows what a Namespace holds and what a custom resource owns, so both always
/// count as at risk.
pub fn at_risk<'a>(change: WorkChange<'a>) -> Option<Identity<'a>> {
    let WorkChange {
        before,
        after,
        is_deletion,
    } = change;
    let wanted = &after.workload.manifests;
    let is_orphaned = |manifest: &Value, spec: &WorkSpec| {
        let id = usual_id(Identity::of(manifest));
        helm::is_kept(manifest)
            || spec.orphans(&id)
            || after.orphans(&id)
            || spec.settings_for(&id).strategy == StrategyType::ReadOnly
    };
    let would_lose = |manifest: &Value, spec: &WorkSpec, removal: RemovalCause| {
        (may_hold_data(manifest) || is_kept(manifest, removal)) && !is_orphaned(manifest, spec)
    };
    let wanted_ids: HashSet<_> = wanted.iter().map(|it| usual_id(it.identity())).collect();
    let pruned = before.and_then(|before| {
        before.workload.manifests.iter().find(|manifest| {
            !wanted_ids.contains(&usual_id(manifest.identity()))
                && would_lose(&manifest.parse(), before, RemovalCause::Prune)
        })
    });
    let is_lost = |manifest: &&RawManifest| match is_deletion {
        true => would_lose(&manifest.parse(), after, RemovalCause::Delete),
        false => may_be_replaced(&manifest.parse(), after),
    };
    pruned
        .or_else(|| wanted.iter().find(is_lost))
        .map(RawManifest::identity)
}

fn may_hold_data(manifest: &Value) -> bool {
    let Identity { group, kind, .. } = Identity::of(manifest);
    is_data(group, kind)
        || deletes_its_claims(manifest)
        || (group, kind) == ("", "Namespace")
        || !builtin::is_group(group)
}

/// Whether applying the manifest may delete its object first, as `recreate` and hooks do.
fn may_be_replaced(manifest: &Value, spec: &WorkSpec) -> bool {
    let is_hook = Hook::of(manifest).is_some_and(|hook| hook.ever_runs());
    may_hold_data(manifest)
        && !Identity::of(manifest).is("", "Namespace")
        && (is_hook
            || spec
                .settings_for(&usual_id(Identity::of(manifest)))
                .recreate)
}

pub(crate) fn usual_id(identity: Identity) -> ResourceIdentifier {
    let namespace = match builtin::is_cluster_scoped(identity.group, identity.kind) {
        true => "",
        false => identity.namespace,
    };
    ResourceIdentifier {
        group: identity.group.into(),
        resource: builtin::usual_plural(identity.kind),
        namespace: namespace.into(),
        name: identity.name.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, annotations: Value) -> Value {
        let metadata = json!({"name": "a", "namespace": "shop", "annotations": annotations});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn sync_options(options: &str) -> Value {
        let annotations = json!({"argocd.argoproj.io/sync-options": options});
        object("v1", "ConfigMap", annotations)
    }

    #[test]
    fn each_argo_option_covers_its_own_removal() {
        for (options, expected) in [
            ("Prune=false", [true, false]),
            ("Validate=false, Delete=false", [false, true]),
            ("Prune=confirm,Delete=confirm", [true, true]),
            ("PruneLast=false,Prune=true", [false, false]),
        ] {
            let object = sync_options(options);
            let kept = [RemovalCause::Prune, RemovalCause::Delete].map(|it| is_kept(&object, it));
            assert_eq!(kept, expected, "{options}");
        }
    }

    fn spec(manifests: &[&Value], mut rest: Value) -> WorkSpec {
        rest["workload"] = json!({"manifests": manifests});
        serde_json::from_value(rest).unwrap()
    }

    fn is_at_risk(before: Option<&WorkSpec>, after: &WorkSpec, is_deletion: bool) -> bool {
        let change = WorkChange {
            before,
            after,
            is_deletion,
        };
        at_risk(change).is_some()
    }

    #[test]
    fn an_old_agent_may_remove_only_what_cannot_hold_data() {
        let plain = |api_version, kind| object(api_version, kind, json!({}));
        let keep = json!({"helm.sh/resource-policy": "keep"});
        let mut deleting = plain("apps/v1", "StatefulSet");
        deleting["spec"] = json!({
            "volumeClaimTemplates": [{}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        });
        let other = plain("v1", "Secret");
        for (manifest, expected) in [
            (plain("v1", "PersistentVolumeClaim"), true),
            (plain("v1", "Namespace"), true),
            (plain("postgresql.cnpg.io/v1", "Cluster"), true),
            (deleting, true),
            (sync_options("Prune=false,Delete=false"), true),
            (plain("apps/v1", "StatefulSet"), false),
            (plain("v1", "ConfigMap"), false),
            (object("v1", "PersistentVolumeClaim", keep), false),
        ] {
            let with = spec(&[&manifest, &other], json!({}));
            let without = spec(&[&other], json!({}));
            let orphaning = json!({"deleteOption": {"propagationPolicy": "Orphan"}});
            let orphaning = spec(&[&manifest], orphaning);
            let dropped = is_at_risk(Some(&with), &without, false);
            let deleted = is_at_risk(Some(&with), &with, true);
            let dropped_unheard = is_at_risk(Some(&with), &without, true);
            assert_eq!(
                [dropped, deleted, dropped_unheard],
                [expected; 3],
                "{manifest}"
            );
            assert!(!is_at_risk(Some(&with), &with, false), "{manifest}");
            assert!(!is_at_risk(Some(&with), &orphaning, true), "{manifest}");
        }
    }

    #[test]
    fn an_old_agent_may_replace_no_claim() {
        let claim = object("v1", "PersistentVolumeClaim", json!({}));
        let all = json!({"resource": "persistentvolumeclaims", "namespace": "*", "name": "*"});
        let recreate = json!({"objects": [{"resourceIdentifier": all, "recreate": true}]});
        let recreating = spec(&[&claim], json!({"roadstead": recreate}));
        assert!(is_at_risk(None, &recreating, false));
        let hook = json!({"helm.sh/hook": "pre-upgrade"});
        let hook = object("v1", "PersistentVolumeClaim", hook);
        assert!(is_at_risk(None, &spec(&[&hook], json!({})), false));
        assert!(!is_at_risk(None, &spec(&[&claim], json!({})), false));
    }
}
