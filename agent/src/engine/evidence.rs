//! Judges a live object, watching its pods and events for as long as they could explain it.

use std::sync::Arc;

use roadstead_model::{
    assess::{self, Assessment},
    batch::JobRun,
    health::Health,
    health_probe::Probe,
    meta::{Condition, find_condition},
    probe::{self, Related, RelatedQuery, Subject},
    work::condition,
};
use serde_json::Value;

use super::{
    decide::{self, Facts},
    pass::Pass,
    plan::Target,
};
use crate::{
    cluster::Query,
    observe::{Live, SetWatch},
};

pub struct Verdict {
    pub facts: Facts,
    pub assessment: Assessment,
    /// How it ended, if it has.
    pub outcome: Option<Health>,
}

struct RelatedWatches {
    query: RelatedQuery,
    uid: String,
    pods: Option<SetWatch>,
    events: Option<SetWatch>,
}

/// What a verdict was drawn from. While these stay, it stands.
struct Inputs {
    objects: Vec<Arc<Live>>,
    probes: u64,
}

#[derive(Default)]
pub struct Evidence {
    related: Option<RelatedWatches>,
    last: Option<(Inputs, Arc<Verdict>)>,
}

impl Evidence {
    /// Ends the watches, for an object that is gone or no longer of interest.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    fn related(&self) -> [Vec<Arc<Live>>; 2] {
        let all = |watch: Option<&SetWatch>| watch.map_or_else(Vec::new, SetWatch::all);
        let related = self.related.as_ref();
        [
            all(related.and_then(|related| related.pods.as_ref())),
            all(related.and_then(|related| related.events.as_ref())),
        ]
    }

    pub fn judge(&mut self, pass: &Pass, target: &Target, live: &Arc<Live>) -> Arc<Verdict> {
        let (probes_version, fleet_probes) = pass.shared.outbox.probes();
        let inputs_from = |[pods, events]: &[Vec<Arc<Live>>; 2]| Inputs {
            objects: [std::slice::from_ref(live), pods, events].concat(),
            probes: probes_version,
        };
        if let Some((before, verdict)) = &self.last {
            let now = inputs_from(&self.related());
            let same_objects = before
                .objects
                .iter()
                .map(Arc::as_ptr)
                .eq(now.objects.iter().map(Arc::as_ptr));
            if same_objects && before.probes == now.probes {
                return verdict.clone();
            }
        }
        let object = live.parse();
        let for_kind = fleet_probes
            .iter()
            .find(|spec| spec.group == target.id.group && spec.kind == target.kind);
        let custom = pass
            .plan
            .settings(target)
            .probe
            .or(for_kind.map(|spec| &spec.probe));
        let query = probe::related_query(&object).filter(|_| custom.is_none());
        self.follow(pass, target, &live.uid, query);
        let related = self.related();
        let verdict = Arc::new(draw(pass, target, &object, &related, custom));
        self.last = Some((inputs_from(&related), verdict.clone()));
        verdict
    }

    fn follow(&mut self, pass: &Pass, target: &Target, uid: &str, query: Option<RelatedQuery>) {
        if self
            .related
            .as_ref()
            .map(|related| (&related.query, related.uid.as_str()))
            == query.as_ref().map(|query| (query, uid))
        {
            return;
        }
        let (observer, namespace) = (&pass.shared.observer, &target.id.namespace);
        self.related = query.map(|query| {
            let pods = query.pod_selector.clone().map(|label_selector| Query {
                label_selector,
                ..Query::core("pods", "Pod", namespace)
            });
            let events = query.failed_create_events.then(|| Query {
                field_selector: format!("reason=FailedCreate,involvedObject.uid={uid}"),
                ..Query::core("events", "Event", namespace)
            });
            RelatedWatches {
                pods: pods.map(|pods| observer.follow_all(pods, Some(probe::trim_pod), pass.wake)),
                events: events.map(|events| observer.follow_all(events, None, pass.wake)),
                uid: uid.into(),
                query,
            }
        });
    }
}

fn draw(
    pass: &Pass,
    target: &Target,
    object: &Value,
    related: &[Vec<Arc<Live>>; 2],
    custom: Option<&Probe>,
) -> Verdict {
    let parsed = related
        .each_ref()
        .map(|objects| objects.iter().map(|live| live.parse()).collect::<Vec<_>>());
    let [pods, events] = parsed
        .each_ref()
        .map(|objects| objects.iter().collect::<Vec<_>>());
    let subject = Subject {
        object,
        related: Related {
            pods: &pods,
            events: &events,
        },
        declares_status: Some(target.declares_status),
        custom,
    };
    let mut assessment = assess::assess(&subject, &pass.plan.settings(target));
    let mut ruled = None;
    if let Some(job) = pass.plan.job() {
        ruled = job.judge(target.ordinal, object, &assessment.health);
        assessment.health = ruled.clone().unwrap_or(assessment.health);
        assessment.feedback.extend(JobRun::feedback(object));
    }
    // A user's probe that never says "ended" must not make a finished Job run again.
    let built_in_end = || {
        Some(probe::judge(&Subject {
            custom: None,
            ..subject
        }))
        .filter(|health| health.state.is_outcome())
    };
    let built_in_end = (target.runs_once && custom.is_some())
        .then(built_in_end)
        .flatten();
    let can_end = target.runs_once || custom.is_some_and(|probe| probe.succeeded.is_some());
    let complete_by_rule =
        find_condition(&assessment.conditions, condition::COMPLETE).is_some_and(Condition::is_true);
    Verdict {
        facts: Facts::of(
            object,
            &pass.plan.manifests()[target.ordinal],
            &target.manager,
        ),
        // From the probe alone: empty feedback must not make a finished Job run again.
        outcome: (can_end || complete_by_rule)
            .then(|| {
                decide::outcome(
                    can_end,
                    &ruled.unwrap_or_else(|| probe::judge(&subject)),
                    complete_by_rule,
                )
            })
            .flatten()
            .or(built_in_end),
        assessment,
    }
}
