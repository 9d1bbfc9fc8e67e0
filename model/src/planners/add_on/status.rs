//! The status of an add-on on one cluster, from its works. No part of it depends on a timer.

use jiff::Timestamp;

use super::{Installation, render::WORKLOADS, set::counterpart};
use crate::{
    api::{
        add_on::{
            AddOnSpec, ClusterAddOn, ClusterAddOnStatus, ConfigRef, ConfigType, FAILED,
            HealthCheck, KUBE_CLIENT_SIGNER, Registration, RegistrationStatus, StatusOwnership,
            Subject,
            condition::{
                AVAILABLE, CONFIGURED, HOOK_COMPLETED, MANIFEST_APPLIED, PROGRESSING,
                REGISTRATION_APPLIED,
            },
        },
        health::{Health, HealthState, unknown},
        work::{self, ManifestStatus, WorkStatus},
    },
    health::{
        probes::cause,
        work_status::{self, Reachability},
    },
    kubernetes::meta::{Condition, ConditionStatus, find_condition},
};

const PROBE_UNAVAILABLE: &str = "ProbeUnavailable";
const WORK_NOT_APPLIED: &str = "WorkNotApplied";

pub struct ClusterObservation<'a> {
    pub object: &'a ClusterAddOn,
    /// `None` if there is no ClusterManagementAddOn.
    pub add_on: Option<&'a AddOnSpec>,
    pub reachability: Reachability,
    /// What the revision that stands gives the cluster, or why it gives nothing.
    pub desired: Result<&'a Installation, &'a str>,
    /// Whether the work has that spec.
    pub is_current: bool,
    /// Why the latest revision has not succeeded here, if the rollout has given it up.
    pub failed: Option<&'a str>,
    /// What the work has.
    pub installed: Option<&'a Installation>,
    pub work: Option<WorkObservation>,
    /// The health of the work that observes its Lease.
    pub lease: Option<Health>,
    /// The condition `RegistrationApplied`, if it has asked for credentials.
    pub registration: Option<Condition>,
    pub now: Timestamp,
}

pub struct WorkObservation {
    /// As published, and so for the current generation.
    pub health: Health,
    /// The report on that generation. It is needed only if the health is not good.
    pub report: Option<WorkStatus>,
}

impl WorkObservation {
    /// The work's condition `Applied` or `Available`, if that is False.
    fn failed(&self, r#type: &str) -> Option<&Condition> {
        find_condition(&self.report.as_ref()?.conditions, r#type)
            .filter(|it| it.status == ConditionStatus::False)
    }

    fn is_reported(&self) -> bool {
        self.health.state.is_good() || self.report.is_some()
    }
}

pub fn cluster_status(observed: &ClusterObservation) -> ClusterAddOnStatus {
    let (meta, before) = (&observed.object.metadata, &observed.object.status);
    let mut status = before.clone();
    describe(&mut status, observed);
    let is_good = observed
        .work
        .as_ref()
        .is_some_and(|it| it.health.state.is_good());
    if let Ok(desired) = observed.desired {
        status.config_references.clone_from(&desired.configs);
    }
    for reference in &mut status.config_references {
        reference.last_applied_config = match observed.is_current && is_good {
            true => reference.desired_config.clone(),
            false => counterpart(&before.config_references, reference)
                .and_then(|it| it.last_applied_config.clone()),
        };
    }
    let health = health(&status, observed);
    let mut conditions = vec![
        configured(observed),
        progressing(&status, observed),
        available(&health),
    ];
    conditions.extend(manifest_applied(observed));
    conditions.extend(hook_completed(observed));
    conditions.push((observed.registration.clone()).unwrap_or_else(|| {
        Condition::new(
            REGISTRATION_APPLIED,
            true,
            "NilRegistration",
            "It has no credentials",
        )
    }));
    // What an add-on last said of itself does not outlive the loss of its cluster.
    let is_hubs = |r#type: &str| {
        status.is_written_by_hub(r#type) || (r#type == AVAILABLE && observed.reachability.is_lost())
    };
    conditions.retain(|it| is_hubs(&it.r#type));
    work_status::stamp_hub_conditions(
        &mut conditions,
        &before.conditions,
        meta.generation,
        observed.now,
    );
    conditions.extend(
        own_conditions(before)
            .filter(|it| !is_hubs(&it.r#type))
            .cloned(),
    );
    status.conditions = conditions;
    let since = before
        .health
        .since
        .filter(|_| before.health.state == health.state);
    status.health = Health {
        observed_generation: meta.generation,
        since: since.or(Some(observed.now)),
        ..health
    };
    status
}

/// Those that the add-on or its manager wrote.
fn own_conditions(status: &ClusterAddOnStatus) -> impl Iterator<Item = &Condition> {
    status
        .conditions
        .iter()
        .filter(|it| !status.is_written_by_hub(&it.r#type))
}

/// Fills in what says how the add-on is set up.
fn describe(status: &mut ClusterAddOnStatus, observed: &ClusterObservation) {
    let meta = &observed.object.metadata;
    let installation = observed.installed.or(observed.desired.ok());
    status.roadstead = StatusOwnership {
        has_template: installation.is_none_or(|it| it.has_template),
        health_check: observed.add_on.and_then(|it| it.roadstead.health_check),
    };
    if let Some(add_on) = observed.add_on {
        status.add_on_meta = add_on.add_on_meta.clone();
        let supported = add_on.supported_configs.iter().map(|it| ConfigType {
            group: it.group.clone(),
            resource: it.resource.clone(),
        });
        status.supported_configs = supported.collect();
    }
    if let Some(installation) = installation.filter(|it| it.has_template) {
        let registration = |entry: &Registration| match entry.signer() {
            Some(signer) => RegistrationStatus {
                signer_name: signer.signer_name.clone(),
                subject: signer.subject_for(&meta.namespace, &meta.name),
            },
            None => RegistrationStatus {
                signer_name: KUBE_CLIENT_SIGNER.into(),
                subject: Subject::of(&meta.namespace, &meta.name),
            },
        };
        status.namespace.clone_from(&installation.namespace);
        status.registrations = installation.registration.iter().map(registration).collect();
        let is_lease = status.decided_by() == HealthCheck::Lease;
        status.health_check.mode = if is_lease { "Lease" } else { "Customized" }.into();
    }
    let has_kubeconfig = status
        .registrations
        .iter()
        .any(|it| it.signer_name == KUBE_CLIENT_SIGNER);
    status.kube_client_driver = if has_kubeconfig { "token" } else { "" }.into();
}

fn unknown(reason: &str, message: impl Into<String>) -> Health {
    Health::new(HealthState::Unknown, reason, message)
}

fn unreachable(reachability: Reachability) -> Health {
    match reachability {
        Reachability::NotJoined => unknown(unknown::NOT_APPLIED, "The cluster has not joined"),
        _ if reachability.is_unconfirmed() => unknown(
            unknown::UNCONFIRMED,
            "The cluster's agent has yet to confirm its reports",
        ),
        _ => unknown(unknown::CLUSTER_UNREACHABLE, "The cluster is unreachable"),
    }
}

fn health(status: &ClusterAddOnStatus, observed: &ClusterObservation) -> Health {
    if !observed.reachability.is_reachable() {
        return unreachable(observed.reachability);
    }
    let of_workloads = || match &observed.work {
        Some(work) => workload_health(work),
        None => unknown("WorkNotFound", configured(observed).message),
    };
    match status.decided_by() {
        HealthCheck::Workloads => of_workloads(),
        // An add-on that has crashed cannot take back what it last said.
        _ if status.roadstead.has_template && !of_workloads().state.is_good() => of_workloads(),
        HealthCheck::Lease => lease_health(observed.lease.as_ref()),
        HealthCheck::Customized => {
            let Some(own) =
                own_conditions(&observed.object.status).find(|it| it.r#type == AVAILABLE)
            else {
                return Health::no_probe_result(
                    "The add-on has not written its condition Available",
                );
            };
            let state = match own.status {
                ConditionStatus::True => HealthState::Healthy,
                ConditionStatus::False => HealthState::Degraded,
                ConditionStatus::Unknown => HealthState::Unknown,
            };
            Health::new(state, &own.reason, &own.message)
        }
    }
}

fn workload_health(work: &WorkObservation) -> Health {
    let Health {
        state,
        reason,
        message,
        ..
    } = &work.health;
    if state.is_good() {
        return Health::new(HealthState::Healthy, "ProbeAvailable", message);
    }
    let Some(report) = &work.report else {
        return unknown(WORK_NOT_APPLIED, message);
    };
    let failed = [work::condition::APPLIED, work::condition::AVAILABLE].map(|it| work.failed(it));
    if failed.iter().any(Option::is_some) && *state != HealthState::Unknown {
        return Health::new(*state, WORK_NOT_APPLIED, message);
    }
    let mut workloads = report.resource_status.manifests.iter().filter(|it| {
        it.resource_meta.group == "apps" && WORKLOADS.contains(&it.resource_meta.kind.as_str())
    });
    let not_synced = |it: &ManifestStatus| {
        let synced = find_condition(&it.conditions, work::condition::FEEDBACK_SYNCED)?;
        (synced.status == ConditionStatus::False)
            .then(|| format!("{}: {}", it.resource_meta.identity(), synced.message))
    };
    if let Some(message) = workloads.clone().find_map(not_synced) {
        return unknown(unknown::FEEDBACK_NOT_SYNCED, message);
    }
    match (
        workloads.find(|it| it.status_feedback.values.is_empty()),
        state,
    ) {
        (_, HealthState::Unknown) => unknown(reason, message),
        (Some(silent), _) => Health::no_probe_result(format!(
            "{} has no feedback; of the others, {message}",
            silent.resource_meta.identity()
        )),
        (None, _) => Health::new(*state, PROBE_UNAVAILABLE, format!("{reason}: {message}")),
    }
}

fn lease_health(lease: Option<&Health>) -> Health {
    let message = lease.map_or("Its Lease is not observed yet", |it| &it.message);
    match lease.map(|it| (it.state, it.reason.as_str())) {
        Some((HealthState::Healthy, _)) => Health::new(
            HealthState::Healthy,
            "ManagedClusterAddOnLeaseUpdated",
            message,
        ),
        Some((_, cause::NOT_RENEWED)) => Health::new(
            HealthState::Degraded,
            "ManagedClusterAddOnLeaseUpdateStopped",
            message,
        ),
        _ => unknown("ManagedClusterAddOnLeaseNotFound", message),
    }
}

fn available(health: &Health) -> Condition {
    Condition::new(
        AVAILABLE,
        health.state.healthy_condition(),
        &health.reason,
        &health.message,
    )
}

fn configured(observed: &ClusterObservation) -> Condition {
    let why_not = match observed.desired {
        Ok(desired) if lacks_own_config(desired, observed) => format!(
            "The revision that stands is older than its configs; see `roadstead rollout status addon/{}`",
            observed.object.metadata.name
        ),
        _ if observed.is_current => {
            return Condition::new(
                CONFIGURED,
                true,
                "ConfigurationsConfigured",
                "Its work has the desired configs",
            );
        }
        Err(why) => why.to_owned(),
        Ok(_) => format!(
            "It waits for the rollout; see `roadstead rollout status addon/{}`",
            observed.object.metadata.name
        ),
    };
    Condition::new(CONFIGURED, false, "ConfigurationsNotConfigured", why_not)
}

/// As after a rollback or an undo.
fn lacks_own_config(desired: &Installation, observed: &ClusterObservation) -> bool {
    let is_given = |own: &ConfigRef| {
        let of_its_kind = desired
            .configs
            .iter()
            .filter(|it| it.resource == own.resource);
        let mut versions = of_its_kind.filter_map(|it| it.desired_config.as_ref());
        versions.any(|it| (it.namespace.as_str(), &it.name) == (own.stored_namespace(), &own.name))
    };
    let mut own = observed.object.spec.configs.iter();
    own.any(|it| observed.add_on.is_some_and(|add_on| add_on.supports(it)) && !is_given(it))
}

fn progressing(status: &ClusterAddOnStatus, observed: &ClusterObservation) -> Condition {
    let mut configs = observed.object.spec.configs.iter();
    let unsupported = observed
        .add_on
        .and_then(|add_on| configs.find(|it| !add_on.supports(it)));
    let mut references = status.config_references.iter();
    let (holds, reason, message) = match (
        unsupported,
        observed.desired.err().or(observed.failed),
        &observed.work,
    ) {
        (Some(config), ..) => (
            false,
            "ConfigurationUnsupported",
            format!("{config} is ignored, since the add-on does not support its kind"),
        ),
        (_, Some(why), _) => (false, FAILED, why.into()),
        (_, _, Some(work)) if observed.is_current => {
            match references.all(|it| it.last_applied_config == it.desired_config) {
                true => (false, "Completed", "It has rolled out".into()),
                false => (true, "Progressing", work.health.message.clone()),
            }
        }
        _ => (
            false,
            "WaitingForManifestApplied",
            configured(observed).message,
        ),
    };
    Condition::new(PROGRESSING, holds, reason, message)
}

fn manifest_applied(observed: &ClusterObservation) -> Option<Condition> {
    let Some(work) = &observed.work else {
        return Some(Condition::new(
            MANIFEST_APPLIED,
            false,
            "ManifestWorkApplyFailed",
            observed.desired.err()?,
        ));
    };
    work.is_reported()
        .then(|| match work.failed(work::condition::APPLIED) {
            Some(failed) => Condition::new(
                MANIFEST_APPLIED,
                false,
                "AddonManifestAppliedFailed",
                &failed.message,
            ),
            None => Condition::new(
                MANIFEST_APPLIED,
                true,
                "AddonManifestApplied",
                "Every manifest is applied",
            ),
        })
}

fn hook_completed(observed: &ClusterObservation) -> Option<Condition> {
    let waiting = observed.work.as_ref().map(|it| &it.health);
    let waiting = waiting.filter(|it| {
        [cause::RUNNING_DELETE_HOOKS, cause::DELETE_HOOK_FAILED].contains(&it.reason.as_str())
    });
    match waiting {
        Some(health) => Some(Condition::new(
            HOOK_COMPLETED,
            false,
            "HookManifestIsNotCompleted",
            &health.message,
        )),
        None => find_condition(&observed.object.status.conditions, HOOK_COMPLETED)
            .filter(|_| observed.object.metadata.deletion_timestamp.is_some())
            .map(|_| {
                Condition::new(
                    HOOK_COMPLETED,
                    true,
                    "HookManifestIsCompleted",
                    "The removal waits for no hook",
                )
            }),
    }
}

/// The status that the API shows. A hub that has just started knows nothing of a cluster, whatever it has
/// stored, and writes nothing until it does.
pub fn publish(
    mut status: ClusterAddOnStatus,
    reachability: Reachability,
    generation: i64,
) -> ClusterAddOnStatus {
    let is_unreachable = matches!(reachability, Reachability::Unreachable { .. })
        && status.health.state != HealthState::Unknown;
    if is_unreachable {
        status.health = Health {
            observed_generation: generation,
            ..unreachable(reachability)
        };
    }
    // The add-on's own word stays stored, and counts again when its workloads have recovered.
    let is_overruled = status.decided_by() == HealthCheck::Customized
        && status.roadstead.has_template
        && [PROBE_UNAVAILABLE, WORK_NOT_APPLIED].contains(&status.health.reason.as_str());
    if is_unreachable || is_overruled {
        for condition in status
            .conditions
            .iter_mut()
            .filter(|it| it.r#type == AVAILABLE)
        {
            *condition = Condition {
                observed_generation: generation,
                last_transition_time: condition.last_transition_time,
                ..available(&status.health)
            };
        }
    }
    status
}

/// The value of the cluster's label for this add-on.
pub fn feature_label(status: &ClusterAddOnStatus) -> &'static str {
    match status.health.state.healthy_condition() {
        ConditionStatus::True => "available",
        ConditionStatus::False => "unhealthy",
        ConditionStatus::Unknown => "unreachable",
    }
}
