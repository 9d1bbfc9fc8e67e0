//! Keeps a work's status within its size limit.

use std::cmp::Reverse;

use roadstead_expr::text::{json_length, truncate};

use crate::{
    api::work::{FieldValue, ManifestStatus, WorkStatus, condition::STATUS_TRUNCATED},
    kubernetes::meta::Condition,
    limits::MAX_WORK_STATUS_BYTES,
};

/// Space for the conditions that the hub adds to the work, and for a last known verdict.
const HUB_BYTES: usize = 32 * 1024;
/// Space for one timestamp that the hub adds.
const TIME_BYTES: usize = r#","lastTransitionTime":"2000-01-01T00:00:00Z""#.len();
const MAX_WORK_MESSAGE_BYTES: usize = 2048;

/// Drops the least useful detail until the status fits. The work's own state and conditions are
/// always kept. Returns how many bytes there are to spare, unless it had to drop any detail.
pub fn fit_status(status: &mut WorkStatus) -> Option<usize> {
    truncate(&mut status.health.message, MAX_WORK_MESSAGE_BYTES);
    for condition in &mut status.conditions {
        truncate(&mut condition.message, MAX_WORK_MESSAGE_BYTES);
    }
    let room = MAX_WORK_STATUS_BYTES.checked_sub(stored_bytes(status));
    if room.is_none() {
        drop_details(status);
    }
    room
}

fn drop_details(status: &mut WorkStatus) {
    status
        .conditions
        .retain(|condition| condition.r#type != STATUS_TRUNCATED);
    let message = format!(
        "the status is over the limit of {} MiB, so details of its manifests were cut or left out",
        MAX_WORK_STATUS_BYTES >> 20
    );
    status.conditions.push(Condition {
        observed_generation: status.health.observed_generation,
        ..Condition::new(STATUS_TRUNCATED, true, "StatusTooLarge", message)
    });

    let steps: [fn(&mut ManifestStatus); 7] = [
        |manifest| shorten(manifest, 16 * 1024),
        |manifest| shorten(manifest, 4 * 1024),
        |manifest| shorten(manifest, 1024),
        |manifest| shorten(manifest, 256),
        drop_healthy_messages,
        |manifest| shorten(manifest, 64),
        |manifest| (manifest.status_feedback.values, manifest.images) = (Vec::new(), None),
    ];
    for step in steps {
        status.resource_status.manifests.iter_mut().for_each(step);
        if excess(status) == 0 {
            return;
        }
    }
    drop_healthiest(status);
}

fn shorten(manifest: &mut ManifestStatus, limit: usize) {
    truncate(&mut manifest.health.message, limit);
    for condition in &mut manifest.conditions {
        truncate(&mut condition.message, limit);
    }
    for value in &mut manifest.status_feedback.values {
        if let FieldValue::String { string: text } | FieldValue::JsonRaw { json_raw: text } =
            &mut value.field_value
            && text.len() > limit
        {
            // What is left of raw JSON no longer parses, so it becomes a string.
            truncate(text, limit);
            value.field_value = FieldValue::String {
                string: std::mem::take(text),
            };
        }
    }
}

fn drop_healthy_messages(manifest: &mut ManifestStatus) {
    if manifest.health.state.is_good() {
        manifest.health.message.clear();
    }
    for condition in manifest
        .conditions
        .iter_mut()
        .filter(|condition| condition.is_true())
    {
        condition.message.clear();
    }
}

fn drop_healthiest(status: &mut WorkStatus) {
    let mut excess = excess(status);
    let manifests = &mut status.resource_status.manifests;
    manifests
        .sort_by_key(|manifest| Reverse((manifest.health.state, manifest.resource_meta.ordinal)));
    manifests.retain(|manifest| {
        let keep = excess == 0;
        excess = excess.saturating_sub(json_length(manifest) + unstamped(manifest) * TIME_BYTES);
        keep
    });
    manifests.sort_by_key(|manifest| manifest.resource_meta.ordinal);
}

fn excess(status: &WorkStatus) -> usize {
    stored_bytes(status).saturating_sub(MAX_WORK_STATUS_BYTES)
}

fn stored_bytes(status: &WorkStatus) -> usize {
    let times: usize = status.resource_status.manifests.iter().map(unstamped).sum();
    json_length(status) + times * TIME_BYTES + HUB_BYTES
}

fn unstamped(manifest: &ManifestStatus) -> usize {
    let conditions = manifest
        .conditions
        .iter()
        .filter(|c| c.last_transition_time.is_none());
    conditions.count() + usize::from(manifest.health.since.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{
            health::{Health, HealthState},
            work::FeedbackValue,
        },
        health::work_status::summarize,
        kubernetes::meta::find_condition,
    };
    use roadstead_expr::text::TRUNCATION_MARKER;

    /// The last manifest is Degraded.
    fn status(manifests: usize, conditions: usize, value_bytes: usize) -> WorkStatus {
        let entries = (0..manifests).map(|ordinal| {
            let state = if ordinal + 1 == manifests {
                HealthState::Degraded
            } else {
                HealthState::Healthy
            };
            let mut entry = ManifestStatus {
                health: Health::new(state, "Reason", "why"),
                conditions: vec![Condition::new("Applied", true, "Reason", "why"); conditions],
                ..ManifestStatus::default()
            };
            entry.resource_meta.ordinal = ordinal;
            let field_value = FieldValue::JsonRaw {
                json_raw: "é".repeat(value_bytes / 2),
            };
            entry.status_feedback.values.push(FeedbackValue {
                name: "v".into(),
                field_value,
            });
            entry
        });
        summarize(entries.collect(), 1)
    }

    fn fitted(mut status: WorkStatus) -> WorkStatus {
        fit_status(&mut status);
        assert!(json_length(&status) <= MAX_WORK_STATUS_BYTES);
        let mut again = status.clone();
        fit_status(&mut again);
        assert!(again == status, "fitting twice changed the status");
        status
    }

    #[test]
    fn a_status_within_the_limit_is_left_alone() {
        assert!(fitted(status(10, 3, 64 * 1024)) == status(10, 3, 64 * 1024));
    }

    #[test]
    fn values_are_cut_and_marked_before_anything_is_left_out() {
        let status = fitted(status(80, 3, 64 * 1024));
        let manifests = &status.resource_status.manifests;
        assert_eq!(
            (manifests.len(), manifests[0].health.message.as_str()),
            (80, "why")
        );
        let value = &manifests[0].status_feedback.values[0].field_value;
        assert!(
            matches!(value, FieldValue::String { string } if string.ends_with(TRUNCATION_MARKER))
        );
        assert!(find_condition(&status.conditions, STATUS_TRUNCATED).is_some());
    }

    #[test]
    fn healthy_entries_are_left_out_first() {
        let status = fitted(status(400, 100, 0));
        let manifests = &status.resource_status.manifests;
        assert!(manifests.len() < 400);
        assert_eq!(
            manifests.last().unwrap().health.state,
            HealthState::Degraded
        );
    }
}
