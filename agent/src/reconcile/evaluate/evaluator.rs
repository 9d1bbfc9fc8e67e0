//! Evaluates the health of a live object from its own status and from its pods, Jobs and events.
//! Each managed object has one evaluator, which caches its result.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use roadstead_model::{
    api::{
        health::{Health, HealthState},
        work::condition,
    },
    health::{
        assess::{self, Assessment},
        probes::{self, Clock, Related, RelatedQuery, ServiceContext, Subject},
    },
    kubernetes::{
        manifest::text,
        meta::{Condition, find_condition},
    },
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    kubernetes::{
        core_id,
        informer::CachedObject,
        related::{Listing, RelatedObject, Subscription, Topic},
    },
    reconcile::{
        context::ReconcileContext,
        decide::{self, ObjectSummary},
        desired::Target,
        object::metadata,
    },
};

/// A CronJob leads to its Jobs, those to their pods, and those to their events.
const MAX_QUERY_ROUNDS: usize = 4;

pub struct Evaluation {
    pub summary: ObjectSummary,
    pub assessment: Assessment,
    /// How it ended, if it has.
    pub outcome: Option<Health>,
    /// Its pods or Jobs have not been listed yet, and could change the result.
    pub is_provisional: bool,
    /// A StatefulSet's pod that holds up its update.
    pub stuck_pod: Option<PodReference>,
    pub images: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PodReference {
    pub name: String,
    pub uid: String,
}

/// The inputs of an evaluation. While they are unchanged, the result is reused until `expires`.
struct EvaluationInputs {
    object: Arc<CachedObject>,
    related: RelatedSnapshot,
    probes: u64,
    expires: Option<Instant>,
}

/// What the subscriptions show.
#[derive(Default, PartialEq)]
struct RelatedSnapshot {
    pods: Vec<Arc<RelatedObject>>,
    jobs: Vec<Arc<RelatedObject>>,
    events: Vec<Arc<RelatedObject>>,
    /// Whether the pods or Jobs have yet to be listed. Events only add a cause, so an evaluation
    /// does not wait for them.
    is_unlisted: bool,
    refusal: Option<String>,
}

#[derive(Default)]
struct Subscriptions {
    uid: String,
    query: RelatedQuery,
    pods: Option<Subscription>,
    jobs: Option<Subscription>,
    events: Vec<Subscription>,
}

#[derive(Default)]
pub struct HealthEvaluator {
    subscriptions: Subscriptions,
    /// A Job's latest pods. Under `restartPolicy: OnFailure` they are deleted when it fails.
    last_pods: Vec<Arc<RelatedObject>>,
    last: Option<(EvaluationInputs, Arc<Evaluation>)>,
}

impl Subscriptions {
    fn new(ctx: &ReconcileContext, target: &Target, uid: &str, query: RelatedQuery) -> Self {
        let (namespace, wake) = (&target.id.namespace, ctx.wake.for_object(target.ordinal));
        let subscribe = |topic| ctx.shared.related.subscribe(topic, &wake);
        let pods = query.pods.as_ref().map(|it| Topic::pods(namespace, it));
        let warnings = query.warnings_about.iter();
        Self {
            pods: pods.map(subscribe),
            jobs: query.jobs.then(|| subscribe(Topic::jobs(namespace, uid))),
            events: (warnings.map(|uid| subscribe(Topic::warnings(namespace, uid)))).collect(),
            uid: uid.into(),
            query,
        }
    }

    fn read(&self) -> RelatedSnapshot {
        let mut found = RelatedSnapshot::default();
        for (subscription, members) in
            [(&self.pods, &mut found.pods), (&self.jobs, &mut found.jobs)]
        {
            match subscription.as_ref().map(Subscription::listing) {
                Some(Listing::Listed(listed)) => *members = listed,
                Some(Listing::Refused(why)) => found.refusal = Some(why),
                Some(Listing::NotListed) => found.is_unlisted = true,
                None => {}
            }
        }
        if let Some(labels) = &self.query.pods {
            found.pods.retain(|pod| pod.has_labels(labels));
        }
        for subscription in &self.events {
            if let Listing::Listed(events) = subscription.listing() {
                found.events.extend(events);
            }
        }
        found
    }
}

impl HealthEvaluator {
    /// Ends the subscriptions, for an object that is gone or no longer of interest.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn evaluate(
        &mut self,
        ctx: &ReconcileContext,
        target: &Target,
        live: &Arc<CachedObject>,
    ) -> Arc<Evaluation> {
        let (probes_version, fleet_probes) = ctx.shared.outbox.probes();
        let mut found = self.subscriptions.read();
        if let Some((before, evaluation)) = &self.last
            && Arc::ptr_eq(&before.object, live)
            && before.related == found
            && before.probes == probes_version
            && before.expires.is_none_or(|time| Instant::now() < time)
        {
            ctx.requeue_at(before.expires);
            return evaluation.clone();
        }
        let object = live.parse();
        let for_kind = fleet_probes
            .iter()
            .find(|spec| spec.group == target.id.group && spec.kind == target.kind);
        let own_probe = ctx.desired.settings(target).probe;
        let now = Timestamp::now();
        let clock = Clock::live(now);
        let alone = Subject {
            declares_status: Some(target.declares_status),
            custom: own_probe.or(for_kind.map(|spec| &spec.probe)),
            clock: Some(&clock),
            ..Subject::alone(&object)
        };
        let mut round = 1;
        let evaluation = loop {
            let (query, evaluation) = self.evaluate_uncached(ctx, target, &alone, &found);
            let current = &self.subscriptions;
            if (current.query == query && current.uid == live.uid) || round == MAX_QUERY_ROUNDS {
                break Arc::new(evaluation);
            }
            self.subscriptions = Subscriptions::new(ctx, target, &live.uid, query);
            (found, round) = (self.subscriptions.read(), round + 1);
        };
        let wait = |time: Timestamp| Duration::try_from(time.duration_since(now)).ok();
        let expires =
            (clock.next_change().and_then(wait)).and_then(|wait| Instant::now().checked_add(wait));
        ctx.requeue_at(expires);
        let inputs = EvaluationInputs {
            object: live.clone(),
            related: found,
            probes: probes_version,
            expires,
        };
        self.last = Some((inputs, evaluation.clone()));
        evaluation
    }

    /// Returns the related objects that the probe needs, and its result with those found so far.
    fn evaluate_uncached(
        &mut self,
        ctx: &ReconcileContext,
        target: &Target,
        alone: &Subject,
        found: &RelatedSnapshot,
    ) -> (RelatedQuery, Evaluation) {
        let state_alone = || probes::evaluate(&Subject::alone(alone.object)).state;
        let is_job = target.id.group == "batch" && target.kind == "Job";
        let is_failing_job =
            is_job && matches!(state_alone(), HealthState::Failed | HealthState::Degraded);
        if !(is_failing_job && found.pods.is_empty()) {
            self.last_pods = if is_job {
                found.pods.clone()
            } else {
                Vec::new()
            };
        }
        let pods = if is_job { &self.last_pods } else { &found.pods };
        let parsed = [pods, &found.jobs, &found.events]
            .map(|members| Vec::from_iter(members.iter().map(|member| member.live.parse())));
        let [pods, jobs, events] = parsed.each_ref().map(Vec::from_iter);
        let last_selection = ctx.entry(&target.id).selection;
        let is_listed = !found.is_unlisted && found.refusal.is_none();
        let service = ServiceContext {
            pod_templates: ctx.desired.manifests.pod_templates(),
            last_selection: last_selection.as_deref(),
        };
        let subject = Subject {
            related: Related {
                pods: &pods,
                jobs: &jobs,
                events: &events,
                service: is_listed.then_some(service),
                config_changed: config_changed(ctx, target, alone.object),
            },
            ..*alone
        };
        if let Some(selection) = probes::selection(&subject) {
            ctx.update_entry(&target.id, |entry| entry.selection = Some(selection.into()));
        }
        let mut evaluation = assess_subject(ctx, target, &subject);
        evaluation.images.take_if(|_| !is_listed);
        let health = &mut evaluation.assessment.health;
        match &found.refusal {
            Some(why) if health.state == HealthState::Healthy => {
                *health = Health::no_probe_result(why);
            }
            _ => {
                evaluation.is_provisional =
                    found.is_unlisted && health.state != HealthState::Unknown
            }
        }
        (probes::related_query(&subject), evaluation)
    }
}

/// When the work last changed a ConfigMap or Secret that a CronJob's pods use.
fn config_changed(
    ctx: &ReconcileContext,
    target: &Target,
    object: &Value,
) -> Option<jiff::Timestamp> {
    let references = probes::config_references(object).into_iter();
    let ids = references.map(|(resource, name)| core_id(resource, &target.id.namespace, name));
    ids.filter_map(|id| ctx.entry(&id).written?.data_changed)
        .max()
}

fn assess_subject(ctx: &ReconcileContext, target: &Target, subject: &Subject) -> Evaluation {
    let (object, custom) = (subject.object, subject.custom);
    let mut assessment = assess::assess(subject, &ctx.desired.settings(target));
    let ruled = ctx.rules.adjust_assessment(target, object, &mut assessment);
    // A user's probe that never says "ended" must not make a finished Job run again.
    let built_in_end = || {
        Some(probes::evaluate(&Subject {
            custom: None,
            ..*subject
        }))
        .filter(|health| health.state.is_outcome())
    };
    let built_in_end = (target.runs_once && custom.is_some())
        .then(built_in_end)
        .flatten();
    let can_end = target.runs_once || custom.is_some_and(|probe| probe.succeeded.is_some());
    let complete_by_rule =
        find_condition(&assessment.conditions, condition::COMPLETE).is_some_and(Condition::is_true);
    let reference = |pod: &Value| PodReference {
        name: text(&pod["metadata"]["name"]).into(),
        uid: metadata::uid_of(pod).into(),
    };
    Evaluation {
        summary: ObjectSummary::of(
            object,
            ctx.desired.summaries()[target.ordinal].withheld_ttl,
            &target.manager,
        ),
        // From the probe alone: empty feedback must not make a finished Job run again.
        outcome: (can_end || complete_by_rule)
            .then(|| {
                decide::outcome(
                    can_end,
                    &ruled.unwrap_or_else(|| probes::evaluate(subject)),
                    complete_by_rule,
                )
            })
            .flatten()
            .or(built_in_end),
        assessment,
        is_provisional: false,
        images: probes::running_images(subject),
        stuck_pod: probes::stuck_pod(subject, ctx.desired.is_rollback()).map(reference),
    }
}
