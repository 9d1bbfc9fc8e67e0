//! A planner whose every plan is committed, with scripted agents.

use std::sync::Arc;

use jiff::Timestamp;

use super::*;
use crate::kubernetes::meta::ObjectMeta;

pub fn id(name: &str) -> Id {
    let (namespace, name) = name.split_once('/').unwrap_or(("team", name));
    Arc::new((namespace.into(), name.into()))
}

pub fn new_job(name: &str, spec: Value, now: Timestamp) -> Job {
    let meta = ObjectMeta {
        uid: name.replace('/', "-"),
        ..ObjectMeta::default()
    };
    Job::new(
        &meta,
        JobRequirements::of(&typed(spec)).unwrap(),
        Submitter::Everywhere,
        WrapperStatus::new(String::new(), now),
        None,
    )
}

/// A wrapper around one Job.
pub fn gang(pods: u32, gpus: u32, more: Value) -> Value {
    merged(wrapping(&[job(pods, json!({GPU: gpus}))]), more)
}

pub struct PlannerFixture {
    pub planner: Planner,
    pub now: Timestamp,
    pub actions: Vec<(String, JobAction)>,
}

impl PlannerFixture {
    /// The queue `team` has this spec, and `other` has none. Each cluster has one node.
    pub fn new(team: Value, clusters: &[(&str, u32)]) -> Self {
        let mut fixture = Self {
            planner: Planner::default(),
            now: Timestamp::from_second(1_000_000).unwrap(),
            actions: Vec::new(),
        };
        let names: Arc<[_]> = clusters.iter().map(|(name, _)| name.to_string()).collect();
        let queues = [("team", team), ("other", json!({}))].map(|(name, spec)| {
            (
                name.to_owned(),
                (
                    typed(merged(spec, json!({"namespaces": [name]}))),
                    names.clone(),
                ),
            )
        });
        fixture
            .planner
            .observe_queues(queues.into(), SharingObjects::default());
        for (name, gpus) in clusters {
            fixture
                .planner
                .observe_liveness(name, ClusterLiveness::Synced { since: fixture.now });
            fixture.show(name, node("n", *gpus));
        }
        fixture
    }

    /// Each queue serves the namespace of its name, on one cluster. `nodes` are its nodes.
    pub fn sharing(queues: Value, sharing: SharingObjects, nodes: Vec<Node>) -> Self {
        let mut fixture = Self::new(json!({}), &[("eu", 0)]);
        let queues = queues.as_object().unwrap().iter().map(|(name, spec)| {
            let spec = typed(merged(spec.clone(), json!({"namespaces": [name]})));
            (name.clone(), (spec, Arc::from(["eu".to_owned()])))
        });
        fixture.planner.observe_queues(queues.collect(), sharing);
        fixture
            .planner
            .observe_capacity("eu", Some(capacity(nodes).into()));
        fixture
    }

    /// Reports every stop as done until no more come. Returns the jobs that were stopped.
    pub fn finish_stops(&mut self, names: &[String]) -> Vec<String> {
        let mut stopped = Vec::new();
        while let Some(name) = names
            .iter()
            .find(|it| self.status(it).stage == Stage::Stopping)
        {
            self.stops(name);
            stopped.push(name.clone());
            assert!(
                stopped.len() <= 3 * names.len(),
                "preemption does not settle: {stopped:?}"
            );
        }
        stopped
    }

    pub fn show(&mut self, cluster: &str, node: Node) {
        self.planner
            .observe_capacity(cluster, Some(capacity([node]).into()));
        self.pass(0);
    }

    pub fn pass(&mut self, seconds: u32) {
        self.now = after(self.now, seconds);
        while self
            .planner
            .next_plan()
            .is_some_and(|time| time <= self.now)
        {
            for step in self.planner.plan(self.now) {
                self.actions.extend(
                    step.actions
                        .into_iter()
                        .map(|action| (step.id.1.clone(), action)),
                );
            }
        }
    }

    pub fn submit(&mut self, name: &str, spec: Value) {
        self.planner
            .observe(&id(name), Some(new_job(name, spec, self.now)));
        self.pass(0);
        self.pass(1);
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Job)) {
        let mut job = self.planner.job(&id(name)).unwrap().clone();
        change(&mut job);
        self.planner.observe(&id(name), Some(job));
        self.pass(0);
    }

    pub fn report(&mut self, name: &str, report: Value) {
        let work = WorkView {
            deleting: false,
            report: Some(typed(report)),
        };
        self.planner.observe_work(&id(name), Some(work));
        self.pass(0);
    }

    pub fn runs(&mut self, name: &str, pods: u32) {
        self.report(name, json!({"state": "Created", "pods": {"running": pods}}));
    }

    pub fn succeeds(&mut self, name: &str) {
        self.report(
            name,
            json!({"state": "Succeeded", "idle": true, "pods": {"succeeded": 1}}),
        );
    }

    pub fn stops(&mut self, name: &str) {
        self.report(name, json!({"state": "Stopped"}));
    }

    pub fn status(&self, name: &str) -> &WrapperStatus {
        &self.planner.job(&id(name)).unwrap().status
    }

    pub fn stages<const N: usize>(&self, names: [&str; N]) -> [Stage; N] {
        names.map(|name| self.status(name).stage)
    }

    pub fn reason(&self, name: &str) -> &str {
        &self.status(name).cause.reason
    }
}
