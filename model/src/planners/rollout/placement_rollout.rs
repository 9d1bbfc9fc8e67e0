//! One Placement's part of a rollout: its clusters in the order in which they update, and its
//! concurrency slots.
//!
//! A cluster takes a slot while it is being updated or its work is being removed. `maxConcurrency`
//! is the number of slots.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    DesiredRollout, ObservedRollout,
    gate::{ClusterFailure, Gate},
    member::{Connection, Member, MemberState, PriorState, TargetRevision},
    waits::Waits,
};
use crate::{
    api::replica_set::{GateResult, MandatoryGroup, Pacing, Period, PlacementRef, StrategyType},
    planners::placement::{Group, Selection},
};

/// Clusters that must all finish before any cluster of the next wave starts.
pub struct Wave<'a> {
    pub name: String,
    /// The position in `mandatoryDecisionGroups` of the entry that this wave belongs to.
    pub mandatory: Option<usize>,
    pub members: Vec<Member<'a>>,
}

pub struct PlacementRollout<'a> {
    pub placement: &'a str,
    pub selection: &'a Selection,
    pub waves: Vec<Wave<'a>>,
    pub gate: Gate,
    kind: StrategyType,
    pacing: &'a Pacing,
    /// Slots held by works that are being removed.
    pub removing: usize,
    /// Slots kept for unsynced clusters that are next, so that later clusters do not overtake them.
    reserved: usize,
}

/// Which of a Placement's clusters may start an update. The default allows all of them.
#[derive(Default)]
pub struct UpdateScope {
    /// Neither this wave nor a later one starts.
    pub first_blocked_wave: Option<usize>,
    /// Only clusters with nothing to lose start: those that have no work, or an unhealthy one.
    pub paused_on_failures: bool,
}

impl<'a> PlacementRollout<'a> {
    /// Takes the chosen clusters that are not yet `assigned` to an earlier Placement.
    pub fn new(
        reference: &'a PlacementRef,
        selection: &'a Selection,
        assigned: &mut BTreeSet<&'a str>,
        target: &TargetRevision,
        desired: &DesiredRollout,
        observed: &ObservedRollout<'a>,
    ) -> Self {
        let (kind, pacing) = (
            reference.rollout_strategy.kind(),
            reference.rollout_strategy.pacing(),
        );
        let gate = gate(pacing, target, desired);
        let waves =
            order(kind, pacing, &selection.groups)
                .into_iter()
                .map(|(name, mandatory, groups)| {
                    let chosen = groups.into_iter().flat_map(|group| &group.clusters);
                    let chosen = chosen.filter(|chosen| assigned.insert(&chosen.cluster));
                    let mut members: Vec<_> = chosen
                        .map(|c| Member::assess(c, target, &gate, observed))
                        .collect();
                    members.sort_by_key(|member| member.name);
                    Wave {
                        name,
                        mandatory,
                        members,
                    }
                });
        Self {
            placement: &reference.name,
            selection,
            waves: waves.collect(),
            gate,
            kind,
            pacing,
            removing: 0,
            reserved: 0,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.waves.iter().flat_map(|wave| &wave.members)
    }

    fn limit(&self) -> usize {
        let limit = self
            .pacing
            .max_concurrency
            .filter(|limit| limit.is_set() && self.kind == StrategyType::Progressive);
        limit.map_or(usize::MAX, |limit| limit.of(self.members().count()).max(1))
    }

    /// The slots that are taken by the target revision or by removals, and those taken by earlier
    /// updates.
    fn taken(&self) -> (usize, usize) {
        let still_updating = self
            .members()
            .filter(|m| m.state == MemberState::Pending(PriorState::StillUpdating));
        let active = self.members().filter(|member| member.holds_slot()).count();
        (
            active + self.removing + self.reserved,
            still_updating.count(),
        )
    }

    pub fn free_slots(&self) -> usize {
        let (active, still_updating) = self.taken();
        self.limit().saturating_sub(active + still_updating)
    }

    /// The earliest failure, if more clusters have failed than are tolerated.
    pub fn over_failure_budget(
        &self,
        target: &TargetRevision,
    ) -> Option<(&'a str, &ClusterFailure)> {
        let tolerated = |total| self.pacing.max_failures.map_or(0, |max| max.of(total));
        let mut all = Vec::new();
        let mut is_exceeded = false;
        for wave in &self.waves {
            let counted = wave
                .members
                .iter()
                .filter(|m| target.is_known_good() || m.is_unverified(target));
            let before = all.len();
            all.extend(counted.filter_map(|member| match &member.state {
                MemberState::Failed(failure) => Some((member.name, failure)),
                _ => None,
            }));
            is_exceeded |= match self.kind {
                _ if wave.mandatory.is_some() => all.len() > before,
                StrategyType::ProgressivePerGroup => {
                    all.len() - before > tolerated(wave.members.len())
                }
                _ => all.len() > tolerated(self.members().count()),
            };
        }
        let first = all.into_iter().min_by_key(|(_, failure)| failure.since);
        first.filter(|_| is_exceeded)
    }

    /// The first mandatory wave that has no cluster on which to try an unverified revision.
    pub fn blocked_wave(&self, target: &TargetRevision) -> Option<usize> {
        let can_try_revision = |member: &Member| {
            member.connection != Connection::Lost
                && !matches!(
                    member.state,
                    MemberState::Invalid(_) | MemberState::Suspended
                )
        };
        let with_reachable_cluster = self
            .waves
            .iter()
            .filter(|wave| wave.members.iter().any(can_try_revision));
        let with_reachable_cluster: BTreeSet<_> = with_reachable_cluster
            .filter_map(|wave| wave.mandatory)
            .collect();
        let empty = |wave: &Wave| {
            wave.mandatory
                .is_some_and(|entry| !with_reachable_cluster.contains(&entry))
        };
        self.waves
            .iter()
            .position(empty)
            .filter(|_| !target.is_known_good())
    }

    /// Starts the update of the clusters that are next, and returns their names.
    pub fn start(
        &mut self,
        target: &TargetRevision,
        scope: UpdateScope,
        waits: &Waits,
        observed: &ObservedRollout,
    ) -> Vec<&'a str> {
        let mut started = Vec::new();
        let mut start = |member: &mut Member<'a>| {
            member.cluster_progress = Some(member.fresh_progress(target, observed.now));
            member.current = true;
            if member.connection != Connection::Lost {
                member.state = MemberState::Updating;
            }
            started.push(member.name);
        };
        if target.rolling_back {
            let members = self.waves.iter_mut().flat_map(|wave| &mut wave.members);
            members
                .filter(|member| needs_immediate_rollback(member, target, observed))
                .for_each(&mut start);
        }
        let open = scope.first_blocked_wave.unwrap_or(self.waves.len());
        let limit = self.limit();
        let (mut active, mut still_updating) = self.taken();
        for wave in &mut self.waves[..open] {
            let mut waiting: Vec<_> = (wave.members.iter_mut())
                .filter_map(|member| match member.state {
                    MemberState::Pending(PriorState::Stable)
                        if scope.paused_on_failures && member.work.is_some() =>
                    {
                        None
                    }
                    MemberState::Pending(prior_state) => Some((prior_state, member)),
                    _ => None,
                })
                .collect();
            let any_waiting = !waiting.is_empty();
            waiting.retain(|(_, member)| !waits.contains_key(member.name));
            waiting.sort_by_key(|(prior_state, _)| *prior_state);
            for (prior_state, member) in waiting {
                let in_slot = prior_state == PriorState::StillUpdating;
                if active + if in_slot { 0 } else { still_updating } >= limit {
                    break;
                }
                active += 1;
                still_updating -= usize::from(in_slot);
                match member.connection {
                    Connection::Synced => start(member),
                    _ => self.reserved += usize::from(!in_slot),
                }
            }
            if any_waiting || wave.members.iter().any(Member::holds_slot) {
                break;
            }
        }
        self.mark_first_stage(&started, target);
        started
    }

    /// Records which of the `started` clusters are in the first stage, which soaks by default. That
    /// is the first mandatory group, and whatever starts before any cluster has passed with the
    /// revision, but only if other clusters wait for it.
    fn mark_first_stage(&mut self, started: &[&str], target: &TargetRevision) {
        if target.is_known_good() || started.is_empty() {
            return;
        }
        let started: BTreeSet<_> = started.iter().collect();
        let is_started = |member: &Member| started.contains(&member.name);
        let any_passed = (self
            .members()
            .filter_map(|member| member.cluster_progress.as_ref()))
        .any(|cluster_progress| {
            cluster_progress.revision == target.revision
                && cluster_progress.result == Some(GateResult::Passed)
        });
        let limit = self.limit();
        let mut waves =
            (self.waves.iter_mut()).skip_while(|wave| !wave.members.iter().any(is_started));
        let Some(wave) = waves.next() else {
            return;
        };
        let is_behind = |wave: &Wave| wave.members.iter().any(|member| !member.current);
        let others_wait =
            (wave.members.len() > limit && is_behind(wave)) || waves.any(|later| is_behind(later));
        if others_wait && (wave.mandatory == Some(0) || !any_passed) {
            let members = wave.members.iter_mut().filter(|member| is_started(member));
            for cluster_progress in members.filter_map(|member| member.cluster_progress.as_mut()) {
                cluster_progress.first_stage = true;
            }
        }
    }
}

/// A rollback does not soak, and always has a deadline.
fn gate(pacing: &Pacing, target: &TargetRevision, desired: &DesiredRollout) -> Gate {
    let timing = target.renderer.timing;
    let (soak, deadline) = match target.rolling_back {
        true => {
            let written = pacing.progress_deadline.filter(|deadline| deadline.0 > 0);
            (
                Some(Period(0)),
                written.or(Some(timing.progress_deadline())),
            )
        }
        false => (pacing.min_success_time, pacing.progress_deadline),
    };
    Gate {
        criteria: target.renderer.criteria,
        soak,
        grace: desired.settings.degraded_grace_period,
        deadline,
        timing,
        rolls_back: desired.settings.rolls_back(),
    }
}

/// Whether a cluster gets the good revision back without waiting for a slot. It does if the bad
/// revision has already disrupted it, or would reach it when it reconnects.
fn needs_immediate_rollback(
    member: &Member,
    target: &TargetRevision,
    observed: &ObservedRollout,
) -> bool {
    let replaceable = || {
        let cluster = observed.fleet.clusters.get(member.name);
        member.work.is_some_and(|work| work.deletion_time.is_none())
            && cluster.is_some_and(|cluster| {
                target
                    .renderer
                    .spec_digest(cluster, observed.tenant)
                    .is_ok()
            })
    };
    member.is_unverified(target)
        && match member.state {
            MemberState::Pending(prior_state) => prior_state != PriorState::Stable,
            MemberState::Deferred => !member.current && replaceable(),
            _ => false,
        }
}

/// Divides the decision groups into waves. Returns each wave's name, mandatory entry and groups.
fn order<'a>(
    kind: StrategyType,
    pacing: &Pacing,
    groups: &'a [Group],
) -> Vec<(String, Option<usize>, Vec<&'a Group>)> {
    let mut rest: BTreeMap<_, _> = groups.iter().enumerate().collect();
    let mut waves = Vec::new();
    let mut add = |name: String, mandatory: Option<usize>, taken: Vec<(usize, &'a Group)>| {
        if kind == StrategyType::ProgressivePerGroup && !taken.is_empty() {
            waves.extend(taken.into_iter().map(|(index, group)| {
                let name = if group.name.is_empty() {
                    format!("group {index}")
                } else {
                    group.name.clone()
                };
                (name, mandatory, vec![group])
            }));
        } else if mandatory.is_some() || !taken.is_empty() {
            waves.push((
                name,
                mandatory,
                taken.into_iter().map(|(_, group)| group).collect(),
            ));
        }
    };
    let entries = pacing
        .mandatory_decision_groups
        .iter()
        .filter(|_| kind != StrategyType::All);
    let mut rest_name = "all";
    for (position, entry) in entries.enumerate() {
        let taken: Vec<_> = rest
            .extract_if(.., |index, group| entry.matches(*index, group))
            .collect();
        let repeats =
            taken.is_empty() && groups.iter().enumerate().any(|(i, g)| entry.matches(i, g));
        if !repeats {
            add(entry.title(), Some(position), taken);
        }
        rest_name = "rest";
    }
    add(rest_name.into(), None, rest.into_iter().collect());
    waves
}

impl MandatoryGroup {
    fn matches(&self, index: usize, group: &Group) -> bool {
        match self.group_name.as_str() {
            "" => self.group_index.unwrap_or(0) == index,
            name => name == group.name,
        }
    }

    fn title(&self) -> String {
        match self.group_name.as_str() {
            "" => format!("group {}", self.group_index.unwrap_or(0)),
            name => name.into(),
        }
    }
}
