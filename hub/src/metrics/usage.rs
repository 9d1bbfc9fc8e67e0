//! The metric of how much quota jobs have held, from the usage records and the jobs that hold some now.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_model::api::batch::usage::Hours;
use roadstead_telemetry::metrics::Page;

use crate::{
    kinds::{Kind, UsageRecords, Wrappers, unreadable},
    store::Store,
};

const MAX_SERIES: usize = 2000;

/// Returns whether any series were dropped.
pub(super) fn write(page: &mut Page, store: &Store, now: Timestamp) -> bool {
    let all = |resource| Vec::from_iter(store.view().all(resource).cloned());
    let mut series = BTreeMap::<[String; 5], f64>::new();
    let mut add = |queue: &str, tenant: &str, user: &str, hours: &Hours| {
        for (flavor, resources) in hours {
            for (resource, hours) in resources
                .iter()
                .filter(|(name, _)| *name == "cpu" || name.contains('/'))
            {
                *series
                    .entry([queue, tenant, user, flavor, resource].map(String::from))
                    .or_default() += hours;
            }
        }
    };
    for record in all(UsageRecords::RESOURCE) {
        if let Some(spec) = unreadable::or_report(&record, record.read_spec::<UsageRecords>()) {
            add(
                &spec.queue,
                &record.key().namespace,
                &spec.user,
                &spec.total,
            );
        }
    }
    for job in all(Wrappers::RESOURCE) {
        if let Some(status) = unreadable::or_report(&job, job.read_status::<Wrappers>())
            && let Some(held) = status.reservation_until(now)
        {
            add(
                &status.queue,
                &job.key().namespace,
                &status.user,
                &held.hours(held.from.duration_until(now)),
            );
        }
    }
    let mut series = Vec::from_iter(series);
    series.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    let is_capped = series.len() > MAX_SERIES;
    page.gauges(
        "roadstead_queue_usage_hours",
        "The CPUs and devices that jobs have held, multiplied by the hours, since the hub was created",
        ["queue", "tenant", "user", "flavor", "resource"],
        series.into_iter().take(MAX_SERIES),
    );
    is_capped
}
