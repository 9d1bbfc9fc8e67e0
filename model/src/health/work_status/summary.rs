//! Aggregates the conditions and health of a work's manifests into those of the work.

use std::collections::BTreeMap;

use crate::{
    api::{
        health::{Health, HealthState},
        work::{
            ManifestStatus, ResourceStatus, WorkStatus,
            condition::{ADOPTED, APPLIED, AVAILABLE, FEEDBACK_SYNCED, SUSPENDED},
        },
    },
    kubernetes::{
        meta::{Condition, ConditionStatus, find_condition},
        workloads::is_long_running,
    },
};

/// Manifests that are alike in all that the summary reads of any but the first.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub first: &'a ManifestStatus,
    pub count: usize,
}

impl<'a> Group<'a> {
    pub fn of_one(first: &'a ManifestStatus) -> Self {
        Self { first, count: 1 }
    }
}

/// The status of a work at `generation`, which is stamped on every condition and verdict.
pub fn summarize(mut manifests: Vec<ManifestStatus>, generation: i64) -> WorkStatus {
    for manifest in &mut manifests {
        set_generation(manifest, generation);
    }
    let summary = summarize_groups(
        &Vec::from_iter(manifests.iter().map(Group::of_one)),
        generation,
    );
    WorkStatus {
        resource_status: ResourceStatus { manifests },
        ..summary
    }
}

/// As [`summarize`], without the manifests. `groups` are in the order of their first manifests.
pub fn summarize_groups(groups: &[Group], generation: i64) -> WorkStatus {
    let mut conditions = vec![applied(groups), available(groups)];
    conditions.extend(rule_conditions(groups));
    for condition in &mut conditions {
        condition.observed_generation = generation;
    }
    WorkStatus {
        conditions,
        health: Health {
            observed_generation: generation,
            ..health(groups)
        },
        ..WorkStatus::default()
    }
}

pub fn set_generation(manifest: &mut ManifestStatus, generation: i64) {
    manifest.health.observed_generation = generation;
    for condition in &mut manifest.conditions {
        condition.observed_generation = generation;
    }
}

fn count<'a>(groups: impl IntoIterator<Item = &'a Group<'a>>) -> usize {
    groups.into_iter().map(|group| group.count).sum()
}

fn status_of(manifest: &ManifestStatus, r#type: &str) -> ConditionStatus {
    find_condition(&manifest.conditions, r#type)
        .map_or(ConditionStatus::Unknown, |found| found.status)
}

/// Names `first` with its `detail`, and counts the others among `total` manifests.
fn describe(first: &ManifestStatus, detail: &str, total: usize) -> String {
    let object = first.resource_meta.identity();
    let separator = if detail.is_empty() { "" } else { ": " };
    match total {
        ..=1 => format!("{object}{separator}{detail}"),
        _ => format!("{object}{separator}{detail} (and {} more)", total - 1),
    }
}

/// Describes the manifests whose condition has a status that `selects` accepts, if there are any.
fn describe_where(
    groups: &[Group],
    r#type: &str,
    selects: impl Fn(ConditionStatus) -> bool,
) -> Option<String> {
    let selected = groups
        .iter()
        .filter(|group| selects(status_of(group.first, r#type)));
    let first = selected.clone().next()?.first;
    let detail = find_condition(&first.conditions, r#type).map_or("", |found| &found.message);
    Some(describe(first, detail, count(selected)))
}

fn applied(groups: &[Group]) -> Condition {
    match describe_where(groups, APPLIED, |status| status != ConditionStatus::True) {
        Some(message) => Condition::new(APPLIED, false, "AppliedManifestWorkFailed", message),
        None => Condition::new(
            APPLIED,
            true,
            "AppliedManifestWorkComplete",
            "every manifest is applied",
        ),
    }
}

fn available(groups: &[Group]) -> Condition {
    let having = |wanted| describe_where(groups, AVAILABLE, |status| status == wanted);
    let none = || {
        groups
            .is_empty()
            .then(|| "the work has no manifests".to_owned())
    };
    if let Some(message) = having(ConditionStatus::False) {
        Condition::new(AVAILABLE, false, "ResourcesNotAvailable", message)
    } else if let Some(message) = having(ConditionStatus::Unknown).or_else(none) {
        Condition::new(
            AVAILABLE,
            ConditionStatus::Unknown,
            "ResourcesStatusUnknown",
            message,
        )
    } else {
        Condition::new(AVAILABLE, true, "ResourcesAvailable", "every object exists")
    }
}

/// Each type is aggregated over the manifests that carry it.
fn rule_conditions(groups: &[Group]) -> impl Iterator<Item = Condition> {
    let mut carriers: BTreeMap<&str, Vec<(&Group, &Condition)>> = BTreeMap::new();
    for group in groups {
        for condition in &group.first.conditions {
            let r#type = condition.r#type.as_str();
            if ![APPLIED, AVAILABLE, FEEDBACK_SYNCED, ADOPTED, SUSPENDED].contains(&r#type) {
                carriers.entry(r#type).or_default().push((group, condition));
            }
        }
    }
    carriers.into_iter().filter_map(|(r#type, carriers)| {
        // One progressing object makes its work progress. Other conditions must hold for all.
        let dominant = r#type == "Progressing";
        let precedence = [
            dominant.into(),
            ConditionStatus::Unknown,
            (!dominant).into(),
        ];
        precedence.into_iter().find_map(|status| {
            let agreeing = carriers
                .iter()
                .filter(|(_, condition)| condition.status == status);
            let (group, condition) = agreeing.clone().next()?;
            let total = count(agreeing.map(|(group, _)| *group));
            let message = describe(group.first, &condition.message, total);
            Some(Condition::new(
                r#type,
                status,
                "ConditionRulesAggregated",
                message,
            ))
        })
    })
}

pub(super) fn keeps_running(manifest: &ManifestStatus) -> bool {
    let meta = &manifest.resource_meta;
    manifest.health.state == HealthState::Healthy && is_long_running(&meta.group, &meta.kind)
}

pub(super) fn is_unschedulable(manifest: &ManifestStatus) -> bool {
    manifest.health.reason == crate::health::probes::cause::UNSCHEDULABLE
}

fn health(groups: &[Group]) -> Health {
    let mut manifests = groups.iter().map(|group| group.first);
    // The rollout gate gives `Unschedulable` more time than other reasons, so it must not hide one.
    let worst = (manifests.clone()).min_by_key(|it| (it.health.state, is_unschedulable(it)));
    let Some(worst) = worst else {
        return Health::no_probe_result("the work has no manifests");
    };
    let state = worst.health.state;
    let is_running = manifests.any(keeps_running);
    if state == HealthState::Healthy || (state == HealthState::Succeeded && is_running) {
        let message = match count(groups) {
            1 => describe(worst, &worst.health.message, 1),
            total => format!("all {total} objects are healthy"),
        };
        return Health::new(HealthState::Healthy, "AllHealthy", message);
    }
    let alike = count(groups.iter().filter(|it| it.first.health.state == state));
    Health::new(
        state,
        &worst.health.reason,
        describe(worst, &worst.health.message, alike),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::work::ResourceMeta;
    use ConditionStatus::{False, True, Unknown};
    use HealthState::{Degraded, Failed, Healthy, Progressing, Succeeded, Suspended};

    fn entry(kind: &str, state: HealthState, reason: &str) -> ManifestStatus {
        let group = match kind {
            "Job" => "batch",
            "Deployment" => "apps",
            "Database" => "example.com",
            _ => "",
        };
        ManifestStatus {
            resource_meta: ResourceMeta {
                group: group.into(),
                kind: kind.into(),
                name: "a".into(),
                ..ResourceMeta::default()
            },
            health: Health::new(state, reason, "why"),
            ..ManifestStatus::default()
        }
    }

    #[test]
    fn a_work_is_as_bad_as_its_worst_object() {
        for (first, second, expected) in [
            (("Job", Succeeded), ("ConfigMap", Healthy), Succeeded),
            (("Job", Succeeded), ("Pod", Succeeded), Succeeded),
            (("Job", Succeeded), ("Deployment", Healthy), Healthy),
            (("Job", Succeeded), ("Database", Healthy), Healthy),
            (("Job", Succeeded), ("Deployment", Suspended), Suspended),
            (
                ("Job", Progressing),
                ("Database", HealthState::Unknown),
                HealthState::Unknown,
            ),
            (("Deployment", Degraded), ("Job", Failed), Failed),
        ] {
            let entries = [first, second].map(|(kind, state)| entry(kind, state, ""));
            assert_eq!(
                summarize(entries.into(), 1).health.state,
                expected,
                "{first:?} {second:?}"
            );
        }
    }

    #[test]
    fn a_full_cluster_does_not_hide_a_crash() {
        let entries = [
            entry("Job", Degraded, "Unschedulable"),
            entry("Pod", Degraded, "OOMKilled"),
        ];
        let health = summarize(entries.into(), 1).health;
        assert_eq!(
            (&*health.reason, &*health.message),
            ("OOMKilled", "Pod a: why (and 1 more)")
        );
    }

    #[test]
    fn conditions_are_aggregated_and_stamped() {
        for (r#type, statuses, expected) in [
            (APPLIED, [Some(True), Some(Unknown)], Some(False)),
            (AVAILABLE, [Some(True), Some(Unknown)], Some(Unknown)),
            (AVAILABLE, [Some(Unknown), Some(False)], Some(False)),
            ("Complete", [Some(True), None], Some(True)),
            ("Complete", [Some(True), Some(Unknown)], Some(Unknown)),
            ("Complete", [Some(Unknown), Some(False)], Some(False)),
            ("Progressing", [Some(False), Some(True)], Some(True)),
            (FEEDBACK_SYNCED, [Some(False), None], None),
        ] {
            let entries = statuses.map(|status| ManifestStatus {
                conditions: Vec::from_iter(
                    status.map(|status| Condition::new(r#type, status, "", "")),
                ),
                ..entry("Job", Healthy, "")
            });
            let work = summarize(entries.into(), 7);
            let found = find_condition(&work.conditions, r#type);
            assert_eq!(
                found.map(|c| (c.status, c.observed_generation)),
                expected.map(|status| (status, 7)),
                "{type} {statuses:?}"
            );
            assert_eq!(
                work.resource_status.manifests[0].conditions[0].observed_generation,
                7
            );
        }
    }
}
