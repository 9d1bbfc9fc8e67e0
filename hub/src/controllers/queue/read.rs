//! Reads queues, wrappers and works into the queue planner's types, for `observe`.
//!
//! It also decides what an unreadable queue or wrapper means. Either could otherwise let jobs run
//! beyond a quota, so the queues that it could affect admit nothing until it can be read.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_model::{
    api::{
        batch::{Cause, JobReport, QueueNamespaces, QueueSpec, QueueStatus, SharingObjects},
        health::HealthState,
    },
    planners::queue::{Job, WorkView},
};
use serde::Deserialize;

use crate::{
    kinds::{Cohorts, Flavors, Kind, PriorityClasses, Queues, Wrappers, job_priority, unreadable},
    store::{Cache, HELD, Record, Summary, WORKS},
};

/// Which queues must admit nothing because of an unreadable object.
#[derive(Debug, Clone, PartialEq)]
pub enum QueueHold {
    Queue(String),
    /// Too little of the object can be read to tell which queue it affects.
    AllQueues,
}

impl QueueHold {
    pub fn covers(&self, queue: &str) -> bool {
        match self {
            Self::Queue(name) => name == queue,
            Self::AllQueues => true,
        }
    }
}

pub struct StoredQueue {
    pub record: Arc<Record>,
    /// For a queue that cannot be read, a stand-in that is on hold.
    pub spec: QueueSpec,
    /// `None` for a queue that cannot be read, whose status is not written.
    pub status: Option<QueueStatus>,
    /// Not even its namespaces can be read, so its jobs would go to other queues.
    pub holds_all_queues: bool,
}

pub fn queue(record: &Arc<Record>) -> StoredQueue {
    if let Some(queue) = unreadable::or_report(record, record.read::<Queues>()) {
        return StoredQueue {
            record: record.clone(),
            spec: queue.spec,
            status: Some(queue.status),
            holds_all_queues: false,
        };
    }
    let listed = record.read_spec_as::<QueueNamespaces>().ok();
    let (holds_all_queues, listed) = (listed.is_none(), listed.unwrap_or_default());
    StoredQueue {
        record: record.clone(),
        holds_all_queues,
        spec: QueueSpec {
            hold: true,
            // The queue keeps its jobs, or they would go to the default queue and escape its quota.
            namespaces: listed.namespaces,
            local_queues: listed.local_queues,
            // Its real deadline is unknown, and the default one could requeue a job too soon.
            start_deadline_seconds: Some(u32::MAX),
            ..QueueSpec::default()
        },
        status: None,
    }
}

/// For a wrapper that cannot be read, gives the queues in which it may have a quota reservation.
pub fn job(wrapper: &Record, view: &Cache) -> Result<Job, Option<QueueHold>> {
    let Some(status) = unreadable::or_report(wrapper, wrapper.read_status::<Wrappers>()) else {
        return Err(Some(
            queue_named_by(wrapper).map_or(QueueHold::AllQueues, QueueHold::Queue),
        ));
    };
    let Some(requirements) = Wrappers::requirements_of(wrapper) else {
        unreadable::report(wrapper, "its resource requirements are unreadable");
        return Err(status
            .quota_reservation()
            .map(|_| QueueHold::Queue(status.queue.clone())));
    };
    let work = (status.run_with_work()).and_then(|run| view.get(WORKS, &run.cluster, &run.work));
    let job = Job::new(
        &wrapper.meta().to_object_meta(),
        requirements,
        Wrappers::submitter_of(wrapper),
        status,
        work.map(|it| self::work(it)),
    );
    Ok(Job {
        granted_priority: job_priority::granted(wrapper),
        ..job
    })
}

/// Also returns whether every cohort can be read. A flavor that cannot is not used, and such a
/// priority class grants nothing.
pub fn sharing(view: &Cache) -> (SharingObjects, bool) {
    fn specs<K: Kind>(view: &Cache) -> BTreeMap<String, K::CachedSpec> {
        let read = |it: &Arc<Record>| {
            Some((
                it.key().name.to_string(),
                unreadable::or_report(it, it.read_spec::<K>())?,
            ))
        };
        view.all(K::RESOURCE).filter_map(read).collect()
    }
    let classes = specs::<PriorityClasses>(view).into_iter();
    let sharing = SharingObjects {
        cohorts: specs::<Cohorts>(view),
        flavors: specs::<Flavors>(view),
        priority_classes: classes.map(|(name, class)| (name, class.value)).collect(),
    };
    let has_all_cohorts = sharing.cohorts.len() == view.all(Cohorts::RESOURCE).count();
    (sharing, has_all_cohorts)
}

/// The queue in a wrapper's status, even if the rest of the status cannot be read.
fn queue_named_by(wrapper: &Record) -> Option<String> {
    #[derive(Deserialize)]
    struct OnlyQueue {
        queue: String,
    }

    let Summary::Other(status) = wrapper.summary()? else {
        return None;
    };
    Some(OnlyQueue::deserialize(status).ok()?.queue)
}

pub fn work(work: &Record) -> WorkView {
    let meta = work.meta();
    let health = work.work_summary().map(|summary| &*summary.health);
    let health = health
        .filter(|it| it.observed_generation == meta.generation && work.private(HELD).is_none());
    WorkView {
        deleting: meta.deletion_timestamp.is_some(),
        report: health.map(|health| match &health.job {
            Some(report) => JobReport::clone(report),
            // The agent could not start the job, and the work's health says why.
            None => JobReport {
                cause: Cause::from(health),
                troubled: health.state == HealthState::Degraded,
                ..JobReport::default()
            },
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::test_hub::TestHub;

    #[tokio::test]
    async fn an_unreadable_queue_keeps_its_namespaces_and_admits_nothing() {
        let hub = TestHub::start().await;
        let record = hub.create::<Queues>("", "gpu", json!({})).await;
        assert!(!queue(&record).spec.hold);

        let spec = json!({"namespaces": ["ml"], "order": "FromANewerRelease"});
        let record = hub.overwrite_spec(&record, spec).await;
        let read = queue(&record);
        assert!(read.spec.hold && read.status.is_none() && !read.holds_all_queues);
        assert_eq!(read.spec.namespaces, ["ml"]);
        assert!(!unreadable::report(&record, ""), "it was logged again");

        let spec = json!({"namespaces": {"selector": "team=ml"}});
        assert!(queue(&hub.overwrite_spec(&record, spec).await).holds_all_queues);
    }

    #[tokio::test]
    async fn an_unreadable_wrapper_holds_the_queues_whose_quota_it_may_use() {
        let hub = TestHub::start().await;
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"},
            "spec": {"containers": [{"name": "c", "image": "i"}]},
        });
        let spec = json!({"resources": {"GenericItems": [{"generictemplate": pod}]}});
        let wrapper = hub.create::<Wrappers>("ml", "train", spec).await;
        let failure = |wrapper: &Record| job(wrapper, &hub.store.view()).err();
        assert_eq!(failure(&wrapper), None);

        let waiting = hub.overwrite_spec(&wrapper, json!("newer")).await;
        assert_eq!(failure(&waiting), Some(None));
        for (queue, hold) in [
            (json!("gpu"), QueueHold::Queue("gpu".into())),
            (json!(["gpu"]), QueueHold::AllQueues),
        ] {
            let status = json!({"stage": "FromANewerRelease", "queue": queue});
            let wrapper = hub.overwrite_status(&wrapper, status).await;
            assert_eq!(failure(&wrapper), Some(Some(hold)));
        }
    }
}
