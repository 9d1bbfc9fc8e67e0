//! The rules for a replica set's `dependsOn` and `approval`. [`ReplicaSets`] applies them.

use std::collections::BTreeSet;

use roadstead_model::kubernetes::validation::FieldErrorType;
use serde::Deserialize;

use super::{Admission, Kind, ReplicaSets};
use crate::store::{Cache, Error, Record};

/// Much cheaper than reading the whole cached spec, which matters since most sets have none.
pub fn depends_on(set: &Record) -> Result<Vec<&str>, Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec<'a> {
        #[serde(borrow)]
        roadstead: Extensions<'a>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Extensions<'a> {
        #[serde(borrow)]
        depends_on: Vec<&'a str>,
    }
    Ok(set.read_spec_as::<Spec>()?.roadstead.depends_on)
}

pub(super) fn admit(admission: &mut Admission<ReplicaSets>) {
    let (meta, settings) = (&admission.object.metadata, &admission.object.spec.roadstead);
    let (findings, view, field) = (
        &mut admission.findings,
        admission.store.view(),
        "spec.roadstead.dependsOn",
    );
    for name in &settings.depends_on {
        match path_to(&meta.name, name, &meta.namespace, &view) {
            Ok(None)
                if view
                    .get(ReplicaSets::RESOURCE, &meta.namespace, name)
                    .is_none() =>
            {
                findings.warn(
                    field,
                    format!("there is no replica set {name} yet; every cluster waits for it"),
                )
            }
            Ok(None) => {}
            Ok(Some(path)) => findings.error(
                FieldErrorType::Invalid,
                field,
                format!("makes a cycle: {} → {}", meta.name, path.join(" → ")),
            ),
            Err(error) => findings.error(
                FieldErrorType::Invalid,
                field,
                format!("cannot be checked for cycles: {error}"),
            ),
        }
    }
    if admission.author.is_none_or(|it| it.is_admin) {
        return;
    }
    let is_kept = match admission
        .current
        .map(Record::read_spec::<ReplicaSets>)
        .transpose()
    {
        Ok(stored) => stored
            .and_then(|it| it.roadstead.approval)
            .is_none_or(|rule| {
                settings
                    .approval
                    .as_ref()
                    .is_some_and(|it| it.is_as_strict_as(&rule))
            }),
        Err(_) => false,
    };
    if !is_kept {
        let detail = "only an admin of the whole hub may remove the requirement, change what is exempt, or let the author approve";
        findings.error(FieldErrorType::Forbidden, "spec.roadstead.approval", detail);
    }
}

/// The sets from `start` to `goal`, if the first depends on the second.
fn path_to<'a>(
    goal: &str,
    start: &'a str,
    namespace: &str,
    cache: &'a Cache,
) -> Result<Option<Vec<&'a str>>, Error> {
    let (mut open, mut seen, mut path) = (vec![(start, 0)], BTreeSet::new(), Vec::new());
    while let Some((name, depth)) = open.pop() {
        path.truncate(depth);
        path.push(name);
        if name == goal {
            return Ok(Some(path));
        }
        if let Some(set) = cache
            .get(ReplicaSets::RESOURCE, namespace, name)
            .filter(|_| seen.insert(name))
        {
            open.extend(depends_on(set)?.into_iter().map(|it| (it, depth + 1)));
        }
    }
    Ok(None)
}

/// Otherwise whoever may release could delete the set, and make it again without the requirement.
pub(super) fn deletion_refusal(set: &Record) -> Result<Option<String>, Error> {
    let rule = set.read_spec::<ReplicaSets>()?.roadstead.approval;
    Ok(rule.filter(|_| set.meta().deletion_timestamp.is_none()).map(|_| {
        format!("the replica set {} requires approval; before it can be deleted, an admin of the whole hub must remove spec.roadstead.approval", set.key().name)
    }))
}
