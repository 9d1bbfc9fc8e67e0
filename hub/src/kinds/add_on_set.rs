//! The rules for the replica sets that the hub keeps for add-ons. [`ReplicaSets`] applies them.
//!
//! A user may pause such a set and bring back one of its revisions, and nothing else. Its content names
//! signing CAs, so writing it freely would get past the rules for templates.

use roadstead_model::{
    api::{
        add_on::NAMESPACE,
        batch::Submitter,
        replica_set::{ReplicaSetSpec, label},
    },
    canonical,
    kubernetes::validation::FieldErrorType::Forbidden,
};

use super::{
    AddOns, Admission, Kind, Protection, ReplicaSets, Revisions, parse_stored, replica_set_author,
};
use crate::store::{Cache, Error, Key, Record};

pub(super) fn admit(admission: &mut Admission<ReplicaSets>) {
    let (meta, spec) = (&admission.object.metadata, &admission.object.spec);
    if meta.namespace != NAMESPACE {
        if spec.roadstead.add_on.is_some() || !spec.roadstead.add_on_placements.is_empty() {
            let detail = "only the hub sets addOn and addOnPlacements";
            admission
                .findings
                .error(Forbidden, "spec.roadstead", detail);
        }
        return;
    }
    if admission.author.is_none() {
        return replica_set_author::record_hub_as_author(&mut admission.private);
    }
    let Some((record, json)) = admission.current.zip(admission.current_spec) else {
        let detail = "is kept for the sets that the hub makes for add-ons";
        return admission
            .findings
            .error(Forbidden, "metadata.namespace", detail);
    };
    let is_allowed = parse_stored::<ReplicaSetSpec>(json, record).is_ok_and(|stored| {
        settings(&stored) == settings(spec)
            && (!replica_set_author::changes_content(&stored, spec)
                || is_revision(record, &spec.content().digest(), &admission.store.view()))
    });
    if !is_allowed {
        let detail = format!(
            "follows the ClusterManagementAddOn {}; change that, or its template or configs",
            meta.name
        );
        admission.findings.error(Forbidden, "spec", detail);
    }
}

fn settings(spec: &ReplicaSetSpec) -> String {
    let mut cached = ReplicaSets::cached_spec(spec);
    if let Some(extensions) = cached["roadstead"].as_object_mut() {
        extensions.remove("paused");
    }
    canonical::digest_of(&cached)
}

fn is_revision(set: &Record, digest: &str, cache: &Cache) -> bool {
    cache
        .in_namespace(Revisions::RESOURCE, NAMESPACE)
        .any(|it| {
            it.spec_digest() == digest
                && it
                    .meta()
                    .labels
                    .get(label::OWNER)
                    .is_some_and(|it| **it == *set.key().name)
        })
}

pub(super) fn deletion_refusal(set: &Record, cache: &Cache) -> Option<String> {
    let Key {
        namespace, name, ..
    } = set.key();
    cache
        .get(AddOns::RESOURCE, "", name)
        .filter(|_| namespace == NAMESPACE)?;
    Some(format!(
        "this is the rollout of an add-on; to remove that, run `roadstead delete addon/{name}`"
    ))
}

/// A tenant must not decide where an add-on goes.
pub(super) fn placement_protection(
    placement: &Key,
    cache: &Cache,
) -> Result<Option<Protection>, Error> {
    for add_on in cache.all(AddOns::RESOURCE) {
        let spec = add_on.read_spec::<AddOns>()?;
        let mut named = spec.placements().iter();
        if named.any(|it| *it.namespace == *placement.namespace && *it.name == *placement.name) {
            return Ok(Some(Protection {
                is_allowed: |author| author.submitter == Submitter::Everywhere,
                refusal: format!(
                    "this Placement installs the add-on {}, so only an editor of the whole hub may change it",
                    add_on.key().name
                ),
            }));
        }
    }
    Ok(None)
}
