//! Groups a work's manifests by what its summary reads of their statuses. With the groups, the
//! agent summarises a work after a change in time that does not depend on the number of manifests.

use std::collections::{BTreeSet, HashMap};

use super::summary::{Group, is_unschedulable, keeps_running};
use crate::{
    api::{health::HealthState, work::ManifestStatus},
    kubernetes::meta::ConditionStatus,
};

/// The summary reads anything else only of the first manifest of a group.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    state: HealthState,
    is_unschedulable: bool,
    keeps_running: bool,
    conditions: Vec<(String, ConditionStatus)>,
}

impl GroupKey {
    fn of(manifest: &ManifestStatus) -> Self {
        let conditions = manifest.conditions.iter();
        Self {
            state: manifest.health.state,
            is_unschedulable: is_unschedulable(manifest),
            keeps_running: keeps_running(manifest),
            conditions: conditions
                .map(|it| (it.r#type.clone(), it.status))
                .collect(),
        }
    }
}

/// The positions of the manifests in each group.
pub struct ManifestGroups(HashMap<GroupKey, BTreeSet<usize>>);

impl ManifestGroups {
    pub fn of<'a>(manifests: impl Iterator<Item = &'a ManifestStatus>) -> Self {
        let mut groups = Self(HashMap::new());
        for (position, manifest) in manifests.enumerate() {
            groups.insert(position, manifest);
        }
        groups
    }

    fn insert(&mut self, position: usize, manifest: &ManifestStatus) {
        (self.0.entry(GroupKey::of(manifest)).or_default()).insert(position);
    }

    pub fn replace(&mut self, position: usize, old: &ManifestStatus, new: &ManifestStatus) {
        if let Some(positions) = self.0.get_mut(&GroupKey::of(old)) {
            positions.remove(&position);
        }
        self.insert(position, new);
        self.0.retain(|_, positions| !positions.is_empty());
    }

    /// In the order of their first manifests, which `manifest_at` looks up.
    pub fn list<'a>(&self, manifest_at: impl Fn(usize) -> &'a ManifestStatus) -> Vec<Group<'a>> {
        let firsts = (self.0.values()).filter_map(|all| Some((*all.first()?, all.len())));
        let mut firsts: Vec<_> = firsts.collect();
        firsts.sort_unstable();
        let group = |(position, count)| Group {
            first: manifest_at(position),
            count,
        };
        firsts.into_iter().map(group).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        api::health::Health,
        health::{
            probes::cause,
            work_status::{summarize, summarize_groups},
        },
        kubernetes::meta::Condition,
    };

    fn manifest() -> impl Strategy<Value = ManifestStatus> {
        use {ConditionStatus as Is, HealthState::*, prop::sample::select};
        let states = select(vec![Healthy, Healthy, Healthy, Succeeded, Degraded]);
        let reasons = select(vec!["Other", cause::UNSCHEDULABLE]);
        let kinds = select(vec![("apps", "Deployment"), ("", "ConfigMap")]);
        let conditions = select(vec![
            vec![("Applied", Is::True), ("Available", Is::True)],
            vec![("Applied", Is::False), ("Available", Is::Unknown)],
            vec![("Available", Is::False), ("Complete", Is::True)],
            vec![("Complete", Is::Unknown), ("Progressing", Is::True)],
        ]);
        (states, reasons, kinds, conditions, 0..1000_u32).prop_map(
            |(state, reason, kind, conditions, number)| {
                let text = number.to_string();
                let condition = |(name, status)| Condition::new(name, status, "Because", &text);
                let mut manifest = ManifestStatus {
                    conditions: conditions.into_iter().map(condition).collect(),
                    health: Health::new(state, reason, &text),
                    ..ManifestStatus::default()
                };
                let meta = &mut manifest.resource_meta;
                (meta.group, meta.kind, meta.name) = (kind.0.into(), kind.1.into(), text);
                manifest
            },
        )
    }

    proptest! {
        #[test]
        fn the_summary_of_the_groups_is_that_of_the_manifests(
            mut manifests in prop::collection::vec(manifest(), 1..40),
            changes in prop::collection::vec((0..40_usize, manifest()), 1..10),
        ) {
            let mut groups = ManifestGroups::of(manifests.iter());
            for (position, new) in changes {
                let position = position % manifests.len();
                groups.replace(position, &manifests[position], &new);
                manifests[position] = new;
                let mut expected = summarize(manifests.clone(), 3);
                expected.resource_status.manifests.clear();
                prop_assert_eq!(summarize_groups(&groups.list(|it| &manifests[it]), 3), expected);
            }
        }
    }
}
