//! Records the priority that a job has been granted, and warns whoever asks for more than they get.
//! The AppWrapper kind calls it when a spec is written, and the queue controller reads the grant.

use std::collections::BTreeMap;

use roadstead_model::{
    api::batch::{QueueSpec, Submitter, priority_class_of},
    planners::queue::PriorityRequest,
};

use super::{Admission, Kind, PriorityClasses, Wrappers};
use crate::store::Record;

/// In a wrapper's private data: the priority that it may have, whatever its queue's cap.
const GRANTED: &str = "grantedPriority";

/// With no record of a grant, a job has what it asks for if its submitter could write any work.
pub fn granted(wrapper: &Record) -> i32 {
    match (wrapper.private(GRANTED), Wrappers::submitter_of(wrapper)) {
        (Some(granted), _) => granted.parse().unwrap_or(i32::MIN),
        (None, Submitter::Everywhere) => {
            Wrappers::requirements_of(wrapper).map_or(i32::MIN, |it| it.priority)
        }
        (None, Submitter::Only { .. }) => i32::MIN,
    }
}

/// Someone who may write any work grants the priority that they ask for. A tenant who edits the job
/// afterwards cannot raise it.
pub(super) fn admit(admission: &mut Admission<Wrappers>, queue: &QueueSpec) {
    let (labels, own) = (
        &admission.object.metadata.labels,
        admission.object.spec.priority,
    );
    let mut classes = BTreeMap::new();
    if let Some((label, name)) = priority_class_of(labels) {
        let class = admission
            .store
            .view()
            .get(PriorityClasses::RESOURCE, "", name)
            .cloned();
        let field = format_args!("metadata.labels[{label}]");
        match class.map(|it| it.read_spec::<PriorityClasses>()) {
            _ if own != 0 => admission
                .findings
                .warn(field, "is ignored, since spec.priority is set"),
            Some(Ok(class)) => _ = classes.insert(name.clone(), class.value),
            Some(Err(_)) => admission
                .findings
                .warn(field, "names a WorkloadPriorityClass that is unreadable"),
            None => admission.findings.warn(
                field,
                "names no WorkloadPriorityClass, so the job has priority 0",
            ),
        }
    }
    let mut request = PriorityRequest {
        own,
        labels,
        granted: admission.current.map_or(i32::MIN, granted),
    };
    let asked = request.asked(&classes);
    if admission
        .author
        .is_some_and(|it| it.submitter == Submitter::Everywhere)
    {
        request.granted = asked;
    }
    (admission.private).insert(GRANTED.into(), request.granted.to_string());
    let allowed = request.allowed(queue, &classes);
    if allowed < asked {
        let detail = format!(
            "the job has priority {allowed} and not {asked}: its queue's maxPriority caps it"
        );
        admission.findings.warn("spec.priority", detail);
    }
}
