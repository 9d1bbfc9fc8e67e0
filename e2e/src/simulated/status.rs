//! What a simulated agent says: the status that a real one gives a Deployment with feedback, a
//! Service and a ConfigMap, all named after the work.

use std::sync::LazyLock;

use roadstead_model::{
    api::{
        health::{Health, HealthState},
        work::{
            FeedbackValue, FieldValue, ManifestStatus, ResourceMeta, StatusFeedback, WorkStatus,
            condition,
        },
    },
    health::work_status::{self, StatusPatch},
    kubernetes::meta::Condition,
};
use roadstead_proto::agent as wire;
use serde::Serialize;

use crate::OrFail;

/// These mark the places in a template that differ between works.
const NAME: &str = "NAME";
const GENERATION: i64 = 7_777_777;
const REPLICAS: i64 = 8_888_888;
const STATES: usize = HealthState::ALL.len();

/// Each piece is a text and the placeholder after it. Filling these in is cheaper than serialising
/// a status, which leaves more CPU time for the hub.
type Template = Vec<(String, Option<Placeholder>)>;

#[derive(Clone, Copy)]
enum Placeholder {
    Name,
    Generation,
    Replicas,
}

/// Every state's report, and every patch from one state to another.
struct Templates {
    whole: [Template; STATES],
    patches: [[Template; STATES]; STATES],
}

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| {
    let patch = |from, to| {
        let patch = StatusPatch::between(&status(from, REPLICAS - 1), &status(to, REPLICAS));
        template(&patch.ok_or("no patch").or_fail("compare two statuses"))
    };
    Templates {
        whole: HealthState::ALL.map(|state| template(&status(state, REPLICAS))),
        patches: HealthState::ALL.map(|from| HealthState::ALL.map(|to| patch(from, to))),
    }
});

pub fn whole(version: &wire::WorkVersion, state: HealthState, replicas: u32) -> Vec<u8> {
    render(&TEMPLATES.whole[state as usize], version, replicas)
}

/// From a status with another number of replicas.
pub fn patch(version: &wire::WorkVersion, [from, to]: [HealthState; 2], replicas: u32) -> Vec<u8> {
    render(
        &TEMPLATES.patches[from as usize][to as usize],
        version,
        replicas,
    )
}

fn render(template: &Template, version: &wire::WorkVersion, replicas: u32) -> Vec<u8> {
    let (generation, replicas) = (version.generation.to_string(), replicas.to_string());
    let mut json = String::with_capacity(4096);
    for (text, placeholder) in template {
        json.push_str(text);
        json.push_str(match placeholder {
            Some(Placeholder::Name) => &version.name,
            Some(Placeholder::Generation) => &generation,
            Some(Placeholder::Replicas) => &replicas,
            None => "",
        });
    }
    json.into_bytes()
}

fn status(state: HealthState, replicas: i64) -> WorkStatus {
    let exists = || Health::new(HealthState::Healthy, "Exists", "the object exists");
    let manifests = vec![
        deployment(state, replicas),
        entry(1, "", "Service", exists(), Vec::new()),
        entry(2, "", "ConfigMap", exists(), Vec::new()),
    ];
    work_status::summarize(manifests, GENERATION)
}

fn template(example: &impl Serialize) -> Template {
    let json = serde_json::to_string(example).or_fail("write a status");
    let placeholders = [
        (NAME.to_owned(), Placeholder::Name),
        (GENERATION.to_string(), Placeholder::Generation),
        (REPLICAS.to_string(), Placeholder::Replicas),
    ];
    let (mut pieces, mut rest) = (Vec::new(), json.as_str());
    loop {
        let found = placeholders
            .iter()
            .filter_map(|(mark, placeholder)| Some((rest.find(mark)?, mark, *placeholder)));
        let Some((start, mark, placeholder)) = found.min_by_key(|(start, ..)| *start) else {
            pieces.push((rest.to_owned(), None));
            return pieces;
        };
        pieces.push((rest[..start].to_owned(), Some(placeholder)));
        rest = &rest[start + mark.len()..];
    }
}

fn deployment(state: HealthState, replicas: i64) -> ManifestStatus {
    let (reason, ready, message) = match state {
        HealthState::Healthy => (
            "Available",
            replicas,
            format!("{replicas} of {replicas} pods are available"),
        ),
        HealthState::Progressing => (
            "PodsNotAvailable",
            1,
            format!("1 of {replicas} pods are available"),
        ),
        _ => (
            "CrashLoopBackOff",
            0,
            format!(
                "pod {NAME}-6d5f8c7b9-x2x7k: container main exited with 1, and has restarted {replicas} times"
            ),
        ),
    };
    let values = [
        ("ReadyReplicas", ready),
        ("Replicas", replicas),
        ("AvailableReplicas", ready),
    ];
    let values = values.map(|(name, integer)| FeedbackValue {
        name: name.into(),
        field_value: FieldValue::Integer { integer },
    });
    entry(
        0,
        "apps",
        "Deployment",
        Health::new(state, reason, message),
        values.into(),
    )
}

fn entry(
    ordinal: usize,
    group: &str,
    kind: &str,
    health: Health,
    values: Vec<FeedbackValue>,
) -> ManifestStatus {
    let synced = if values.is_empty() {
        "NoStatusFeedbackSynced"
    } else {
        "StatusFeedbackSynced"
    };
    ManifestStatus {
        images: (kind == "Deployment").then(|| vec!["registry.example.com/app:1".into()]),
        resource_meta: ResourceMeta {
            ordinal,
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            resource: format!("{}s", kind.to_lowercase()),
            name: NAME.into(),
            namespace: NAME.into(),
        },
        conditions: vec![
            Condition::new(
                condition::APPLIED,
                true,
                "AppliedManifestComplete",
                "Apply manifest complete",
            ),
            Condition::new(
                condition::AVAILABLE,
                true,
                "ResourceAvailable",
                "Resource is available",
            ),
            Condition::new(condition::FEEDBACK_SYNCED, true, synced, ""),
        ],
        status_feedback: StatusFeedback { values },
        health,
    }
}

pub fn cluster_info() -> wire::ClusterInfo {
    let amounts = [("cpu", "96"), ("memory", "384Gi"), ("pods", "1320")];
    let amounts = amounts.map(|(name, amount)| (name.to_owned(), amount.to_owned()));
    wire::ClusterInfo {
        kubernetes_version: "v1.34.1".into(),
        capacity: amounts.clone().into(),
        allocatable: amounts.into(),
        ..wire::ClusterInfo::default()
    }
}
