//! The event controller: records an Event when a work or a cluster changes state, and deletes it
//! after an hour. It runs on the leader.
//!
//! Events are best effort, as in Kubernetes. Those over the rate limit are dropped, as are those
//! for changes that the controller missed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use roadstead_expr::text::truncate;
use roadstead_model::{api::health::HealthState, canonical, health::work_status::Reachability};

use super::runtime::{Controller, Enqueuer, NamespacedName, Priority, Requeue};
use crate::{
    kinds::{Clusters, EventBody, Events, InvolvedObject, Kind, Names, Object, Works},
    registry::{Error, Registry},
    store::{CLUSTERS, Change, HELD, Record, Store, WORKS, Write},
    system::clock,
};

const EVENT_TTL: SignedDuration = SignedDuration::from_hours(1);
/// How often the budget is refilled and old Events are deleted.
const BUDGET_INTERVAL: Duration = Duration::from_secs(60);
/// For each interval. With the TTL, this bounds the number of Events.
const FULL_BUDGET: EventBudget = EventBudget {
    normal: 60,
    warning: 240,
};
const MAX_MESSAGE_BYTES: usize = 1024;
/// Where Kubernetes puts the Events of objects that have no namespace.
const DEFAULT_NAMESPACE: &str = "default";
const SOURCE: &str = "roadstead-hub";

/// How many Events may be recorded. The types are counted separately, so that a large rollout that
/// goes well cannot crowd out a warning.
struct EventBudget {
    normal: u32,
    warning: u32,
}

/// An Event to record.
struct NewEvent {
    names: Names,
    warning: bool,
    reason: String,
    message: String,
}

pub struct EventController {
    registry: Registry,
    budget: EventBudget,
    next_refill: Instant,
    /// Each with the object that it is about. The budget bounds their number.
    pending: Vec<(Arc<Record>, NewEvent)>,
}

impl EventController {
    pub fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            budget: FULL_BUDGET,
            next_refill: Instant::now(),
            pending: Vec::new(),
        }
    }
}

#[async_trait]
impl Controller for EventController {
    fn name(&self) -> &'static str {
        "events"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        queue.add(NamespacedName::ALL, Priority::High);
    }

    fn watch(&mut self, changes: &[Change], queue: &mut Enqueuer) {
        for change in changes {
            let Some(new_event) = event_for(change) else {
                continue;
            };
            let left = match new_event.warning {
                true => &mut self.budget.warning,
                false => &mut self.budget.normal,
            };
            if *left > 0 {
                *left -= 1;
                self.pending.push((change.record.clone(), new_event));
                queue.add(NamespacedName::ALL, Priority::High);
            }
        }
    }

    async fn reconcile(&mut self, _: &NamespacedName) -> Result<Requeue, Error> {
        for (subject, new_event) in std::mem::take(&mut self.pending) {
            if let Err(error) = record(&self.registry, &subject, new_event).await {
                tracing::debug!(%error, object = %subject.key(), "cannot record an event");
            }
        }
        if Instant::now() >= self.next_refill {
            (self.budget, self.next_refill) = (FULL_BUDGET, Instant::now() + BUDGET_INTERVAL);
            expire(self.registry.store(), clock::now()).await;
        }
        Ok(Requeue::after(self.next_refill - Instant::now()))
    }
}

fn event_for(change: &Change) -> Option<NewEvent> {
    let (before, after) = (change.before.as_deref(), change.after()?);
    match after.key().resource.as_str() {
        WORKS => work_event(before?, after),
        CLUSTERS => cluster_event(before, after),
        _ => None,
    }
}

fn work_event(before: &Record, after: &Record) -> Option<NewEvent> {
    let new_event = |warning, reason, message| {
        Some(NewEvent {
            names: Works::NAMES,
            warning,
            reason,
            message,
        })
    };
    if let (None, Some(why)) = (before.private(HELD), after.private(HELD)) {
        return new_event(true, "Held".into(), why.into());
    }
    // Ignore reachability: a lost cluster gets one Event, and its works get none.
    let reachable = Reachability::Reachable { since: None };
    // Most changes leave a healthy work healthy, so avoid building its message.
    let state = after.work_state(reachable);
    if state.is_good() && state == before.work_state(reachable) {
        return None;
    }
    let [old, new] = [before, after].map(|work| work.work_health(reachable));
    match new.state {
        HealthState::Failed | HealthState::Degraded
            if (old.state, &old.reason) != (new.state, &new.reason) =>
        {
            new_event(true, new.reason, new.message)
        }
        state if state.is_good() && state != old.state => new_event(
            false,
            state.to_string(),
            format!("Generation {} is {state}", new.observed_generation),
        ),
        _ => None,
    }
}

fn cluster_event(before: Option<&Record>, cluster: &Record) -> Option<NewEvent> {
    use Reachability::{NotJoined, Reachable, Unreachable};
    let health = &cluster.cluster_status()?.health;
    let earlier = before.and_then(Record::cluster_status);
    let is_new_fault = health.state == HealthState::Degraded
        && earlier.is_none_or(|earlier| earlier.health.reason != health.reason);
    let before = before
        .map(|it| it.reachability_stamp.reachability)
        .unwrap_or_default();
    // A cluster that is only unconfirmed gets no Event, or each start of the hub would record one
    // for every cluster.
    let (warning, reason, message) = match (before, cluster.reachability_stamp.reachability) {
        (NotJoined, Reachable { .. } | Unreachable { .. }) => (false, "Joined", "An agent joined"),
        _ if is_new_fault => (true, health.reason.as_str(), health.message.as_str()),
        (_, Reachable { .. }) if before.is_lost() => (false, "Reachable", health.message.as_str()),
        (_, now) if now.is_lost() && !before.is_lost() => {
            (true, "Unreachable", health.message.as_str())
        }
        _ => return None,
    };
    Some(NewEvent {
        names: Clusters::NAMES,
        warning,
        reason: reason.into(),
        message: message.into(),
    })
}

/// If the object has an Event with the same reason, this raises its count.
async fn record(
    registry: &Registry,
    subject: &Record,
    mut new_event: NewEvent,
) -> Result<Arc<Record>, Error> {
    let meta = subject.meta();
    let namespace = if meta.namespace.is_empty() {
        DEFAULT_NAMESPACE
    } else {
        &meta.namespace
    };
    let digest = canonical::digest(format!("{} {}", meta.uid, new_event.reason).as_bytes());
    let name = format!("{}.{digest:.16}", meta.name);
    let earlier = registry
        .store()
        .view()
        .get(Events::RESOURCE, namespace, &name)
        .map(|event| event.read::<Events>())
        .transpose()?;
    let is_repeat = earlier.is_some();
    let mut event: Object<Events> = earlier.unwrap_or_default();
    let now = Some(clock::now());
    truncate(&mut new_event.message, MAX_MESSAGE_BYTES);
    event.metadata.namespace = namespace.to_owned();
    event.metadata.name = name;
    event.spec = EventBody {
        involved_object: InvolvedObject {
            api_version: new_event.names.api_version(),
            kind: new_event.names.kind.into(),
            namespace: meta.namespace.to_string(),
            name: meta.name.to_string(),
            uid: meta.uid.to_string(),
        },
        r#type: if new_event.warning {
            "Warning"
        } else {
            "Normal"
        }
        .into(),
        reason: new_event.reason,
        message: new_event.message,
        count: event.spec.count.saturating_add(1),
        first_timestamp: event.spec.first_timestamp.or(now),
        last_timestamp: now,
        source: [("component".into(), SOURCE.into())].into(),
        reporting_component: SOURCE.into(),
    };
    match is_repeat {
        true => registry.update::<Events>(&event).await,
        false => registry.create::<Events>(&event).await,
    }
}

async fn expire(store: &Store, now: Timestamp) {
    let is_old =
        |event: &&Arc<Record>| now.duration_since(event.desired.generation_time) >= EVENT_TTL;
    let removals: Vec<_> = store
        .view()
        .all(Events::RESOURCE)
        .filter(is_old)
        .map(|event| Write::remove(event).if_unchanged(event))
        .collect();
    if !removals.is_empty() {
        // After a conflict, the next interval tries again.
        store.commit(removals).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::Kinds;

    #[tokio::test]
    async fn a_repeat_is_counted_and_an_event_lasts_an_hour() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Default::default()).await.unwrap();
        let registry = Registry::new(store.clone(), Kinds::all());
        let mut cluster = Object::<Clusters>::default();
        cluster.metadata.name = "c1".into();
        let cluster = registry.create::<Clusters>(&cluster).await.unwrap();
        let new_event = || NewEvent {
            names: Clusters::NAMES,
            warning: true,
            reason: "Unreachable".into(),
            message: "x".repeat(100_000),
        };
        record(&registry, &cluster, new_event()).await.unwrap();
        let event = record(&registry, &cluster, new_event()).await.unwrap();
        assert_eq!(event.read_spec::<Events>().unwrap().count, 2);

        for (minutes, left) in [(59, 1), (60, 0)] {
            expire(
                &store,
                event.desired.generation_time + SignedDuration::from_mins(minutes),
            )
            .await;
            assert_eq!(store.view().all(Events::RESOURCE).count(), left);
        }
    }
}
