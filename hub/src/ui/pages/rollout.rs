//! Rollouts: the list of replica sets, and one set.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use askama::Template;
use axum::{Extension, extract::Path};
use roadstead_model::{
    api::{
        health::{Health, HealthState},
        replica_set::{
            self, ClusterProgress, Clusters, HistoryEntry, Phase, ReplicaSet, RevisionOutcome,
            Rollout, SetHealth,
        },
    },
    kubernetes::meta::ObjectMeta,
};

use super::timeline::Timeline;
use crate::{
    auth::{Access, Grant, Verb},
    kinds::{Kind, ReplicaSets, Works, replica_set_summary::SetSummary},
    store::{Record, StateCounts, Store, WORKS},
    ui::{
        filter::{Filter, Pager},
        frame::{Page, PageError},
        links::{self, Link},
        parts::*,
        user::DashboardUser,
    },
};

const ROWS_PER_PAGE: usize = 50;
const MAX_CLUSTERS_NAMED: usize = 8;

/// What `kubectl get` shows of a set.
pub struct SetRow {
    pub link: Link,
    pub namespace: String,
    pub state: HealthState,
    /// `None` if the status cannot be read.
    phase: Option<Phase>,
    pub revision: String,
    pub succeeded: String,
    pub message: String,
}

impl SetRow {
    fn of(set: &Record) -> Self {
        let key = set.key();
        let unreadable = Self {
            link: Link::new(&*key.name, links::rollout(&key.namespace, &key.name)),
            namespace: key.namespace.to_string(),
            state: HealthState::Unknown,
            phase: None,
            revision: String::new(),
            succeeded: String::new(),
            message: UNREADABLE_MESSAGE.into(),
        };
        let Ok(summary) = SetSummary::published(set) else {
            return unreadable;
        };
        Self {
            state: summary.state,
            phase: Some(summary.phase),
            revision: summary
                .revision
                .map_or_else(String::new, |it| it.to_string()),
            succeeded: summary.succeeded,
            message: summary.message,
            ..unreadable
        }
    }

    fn phase(&self) -> String {
        self.phase
            .map_or_else(|| UNREADABLE.into(), |phase| phase.to_string())
    }

    pub fn is_settled(&self) -> bool {
        self.state.is_good() && self.phase == Some(Phase::Complete)
    }

    /// If so, `succeeded` counts the clusters on the earlier revision, and not on the one that
    /// failed.
    pub fn is_rolled_back(&self) -> bool {
        self.phase == Some(Phase::RolledBack)
    }
}

/// The worst first.
pub fn rows(sets: &[Arc<Record>], filter: &Filter) -> Vec<SetRow> {
    let named = sets.iter().filter(|set| {
        let key = set.key();
        replica_set::set_label(&key.namespace, &key.name).contains(&filter.name)
    });
    let rows = named.map(|set| SetRow::of(set));
    let mut rows: Vec<_> = rows.filter(|row| filter.matches_state(row.state)).collect();
    rows.sort_by_key(|row| row.state);
    rows
}

#[derive(Template)]
#[template(path = "rollouts.html")]
struct RolloutsPage {
    filter: Filter,
    sets: Vec<SetRow>,
    pager: Pager,
}

pub async fn list(
    Extension(user): Extension<DashboardUser>,
    filter: Filter,
) -> Result<Page, PageError> {
    user.require_list_grant::<ReplicaSets>("").await?;
    let mut sets = rows(&user.records::<ReplicaSets>("").await?, &filter);
    let pager = filter.pager(links::ROLLOUTS, sets.len(), ROWS_PER_PAGE);
    let list = RolloutsPage {
        sets: sets.drain(pager.shown.clone()).collect(),
        filter,
        pager,
    };
    Ok(Page::new(links::ROLLOUTS, "Rollouts", &list))
}

#[derive(Template)]
#[template(path = "rollout.html")]
struct RolloutPage {
    meta: ObjectMeta,
    health: Health,
    rollout: Rollout,
    phase: Badge,
    is_paused: bool,
    may_act: bool,
    may_approve: bool,
    /// The URL of the work that failed first, if the user may see it.
    failed_work: Option<String>,
    progress: ProgressBar,
    groups: Vec<(replica_set::GroupProgress, ProgressBar)>,
    /// The newest first.
    revisions: Vec<RevisionRow>,
    causes: Vec<(replica_set::HealthCause, ClusterLinks)>,
    /// Clusters that do not follow the rollout, and why.
    exceptions: Vec<(&'static str, ClusterLinks)>,
    timeline: Timeline,
}

struct RevisionRow {
    entry: HistoryEntry,
    outcome: Badge,
    is_effective: bool,
    /// The works at this revision that the user may see.
    works: StateCounts,
}

/// Some clusters by name. A link has no URL if the user may not follow it.
#[derive(Template)]
#[template(path = "parts/cluster_links.html")]
struct ClusterLinks {
    links: Vec<Link>,
    unnamed: usize,
}

impl askama::filters::HtmlSafe for ClusterLinks {}

pub async fn page(
    Extension(user): Extension<DashboardUser>,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Page, PageError> {
    let path = links::object::<ReplicaSets>(&namespace, &name);
    let set: ReplicaSet = user.get(&path).await?;
    let grant = user.list_grant::<Works>("").await?;
    let WorksOfSet {
        by_revision,
        clusters: clusters_with_work,
    } = match grant.clone() {
        Some(grant) => {
            let meta = set.metadata.clone();
            let count = move |store: &Store| works_of_set(store, &grant, &meta);
            user.scan(count).await?
        }
        None => WorksOfSet::default(),
    };
    let work_on = |cluster: &str| {
        let has_work = clusters_with_work.contains(cluster);
        has_work.then(|| links::work(cluster, &replica_set::work_name(&namespace, &name)))
    };
    let link_to = |cluster: &String| {
        let is_visible = grant.as_ref().is_some_and(|it| it.covers_cluster(cluster));
        let href = work_on(cluster).or_else(|| is_visible.then(|| links::cluster(cluster)));
        Link::new(cluster, href.unwrap_or_default())
    };
    let named = |clusters: &Clusters| {
        let names = clusters.names.iter().take(MAX_CLUSTERS_NAMED);
        let links: Vec<_> = names.map(&link_to).collect();
        ClusterLinks {
            unnamed: clusters.count.saturating_sub(links.len()),
            links,
        }
    };
    let SetHealth {
        state,
        reason,
        message,
        since,
        causes,
        rollout,
        ..
    } = set.status.health;
    let revisions = rollout.history.iter().rev().map(|entry| RevisionRow {
        outcome: outcome_badge(entry.outcome),
        is_effective: entry.revision == rollout.effective_revision(),
        works: by_revision
            .get(&entry.revision)
            .copied()
            .unwrap_or_default(),
        entry: entry.clone(),
    });
    let update = Access::new(Verb::Update, ReplicaSets::RESOURCE, &namespace, &name);
    let page = RolloutPage {
        health: Health {
            since,
            ..Health::new(state, reason, message)
        },
        phase: phase_badge(rollout.phase),
        is_paused: set.spec.roadstead.paused,
        failed_work: rollout.failure.as_ref().and_then(|it| work_on(&it.cluster)),
        progress: ProgressBar::from(&rollout.progress),
        groups: (rollout.groups.iter())
            .map(|group| (group.clone(), ProgressBar::from(&group.progress)))
            .collect(),
        revisions: revisions.collect(),
        causes: (causes.iter())
            .map(|cause| (cause.clone(), named(&cause.clusters)))
            .collect(),
        exceptions: exceptions(&rollout)
            .map(|(why, it)| (why, named(it)))
            .collect(),
        may_act: user.may(&update).await?,
        may_approve: user
            .may(&Access {
                verb: Verb::Create,
                subresource: replica_set::APPROVE_SUBRESOURCE,
                ..update
            })
            .await?,
        timeline: Timeline::of::<ReplicaSets>(&user, &set.metadata).await,
        meta: set.metadata,
        rollout,
    };
    Ok(Page::new(links::ROLLOUTS, name, &page))
}

/// The revisions and the clusters of those of a set's works that the user may see.
#[derive(Default)]
struct WorksOfSet {
    by_revision: BTreeMap<u64, StateCounts>,
    clusters: HashSet<String>,
}

fn works_of_set(store: &Store, grant: &Grant, set: &ObjectMeta) -> WorksOfSet {
    let name = replica_set::work_name(&set.namespace, &set.name);
    let label = replica_set::set_label(&set.namespace, &set.name);
    let view = store.view();
    let works: Vec<_> = view
        .work_counts()
        .filter(|(cluster, _)| grant.covers_cluster(cluster))
        .filter_map(|(cluster, _)| {
            let work = view.get(WORKS, cluster, &name)?;
            Some((work.clone(), view.reachability(cluster)))
        })
        .collect();
    drop(view);
    let mut works_of_set = WorksOfSet::default();
    for (work, reachability) in works {
        if work.meta().labels.get(replica_set::label::SET) != Some(&label) {
            continue;
        }
        match work.cluster_progress() {
            Ok(None) => continue,
            Ok(Some(ClusterProgress { revision, .. })) => {
                let counts = works_of_set.by_revision.entry(revision).or_default();
                counts.increment(work.work_state(reachability));
            }
            // It counts for no revision. The set's message, on the same page, says why.
            Err(_) => {}
        }
        works_of_set
            .clusters
            .insert(work.key().namespace.to_string());
    }
    works_of_set
}

fn exceptions(rollout: &Rollout) -> impl Iterator<Item = (&'static str, &Clusters)> {
    let all = [
        ("Unreachable, and will catch up", &rollout.deferred),
        ("Suspended, and left alone", &rollout.suspended),
        ("No work can be made for", &rollout.invalid),
        ("Succeeded, and no longer healthy", &rollout.relapsed),
        ("Left as they are, with no Placement", &rollout.stranded),
    ];
    all.into_iter().filter(|(_, clusters)| !clusters.is_empty())
}

fn phase_badge(phase: Phase) -> Badge {
    let (style, text) = match phase {
        Phase::Progressing => (HealthState::Progressing, "Progressing"),
        Phase::Deleting => (HealthState::Progressing, "Deleting"),
        Phase::Paused => (HealthState::Suspended, "Paused"),
        Phase::Complete => (HealthState::Succeeded, "Complete"),
        Phase::Blocked => (HealthState::Degraded, "Blocked"),
        Phase::RollingBack => (HealthState::Degraded, "Rolling back"),
        Phase::RolledBack => (HealthState::Degraded, "Rolled back"),
        Phase::Failed => (HealthState::Failed, "Failed"),
    };
    style.badge_with_text(text)
}

fn outcome_badge(outcome: RevisionOutcome) -> Badge {
    match outcome {
        RevisionOutcome::Progressing => phase_badge(Phase::Progressing),
        RevisionOutcome::Complete => phase_badge(Phase::Complete),
        RevisionOutcome::Failed => phase_badge(Phase::Failed),
        RevisionOutcome::RolledBack => phase_badge(Phase::RolledBack),
        RevisionOutcome::Superseded => HealthState::Suspended.badge_with_text("Superseded"),
    }
}
