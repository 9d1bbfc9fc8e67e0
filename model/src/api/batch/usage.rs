//! UsageRecord: how much quota one user's jobs held in one queue, for each day of one month.
//!
//! The queue controller adds each reservation in the commit that ends it. `roadstead usage` and the
//! metrics add those that have not ended yet.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Resources, WrapperStatus, flavor_of};
use crate::{canonical, kubernetes::meta::is_default};

pub const KIND: &str = "UsageRecord";
/// Bounds the work that a clock which has jumped can cause.
const MAX_SPAN: SignedDuration = SignedDuration::from_hours(10 * 366 * 24);

/// Quota that a job held for some time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Reservation {
    pub cluster: String,
    pub resources: Resources,
    /// By resource.
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: BTreeMap<String, String>,
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
}

/// By flavor and then by resource, the amount multiplied by the hours. The empty name is no flavor.
pub type Hours = BTreeMap<String, BTreeMap<String, f64>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UsageSpec {
    pub queue: String,
    /// Who submitted the jobs.
    pub user: String,
    /// By flavor and then by resource, the amount multiplied by the hours, for the whole month.
    pub total: Hours,
    /// The same for each day, in UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub days: BTreeMap<String, Hours>,
}

impl WrapperStatus {
    /// The reservation that the job holds, as if it ended at `now`.
    pub fn reservation_until(&self, now: Timestamp) -> Option<Reservation> {
        let run = self.run.as_ref()?;
        let resources = run.quota_reservation.clone()?;
        let flavors = resources
            .iter()
            .map(|(name, _)| (name, flavor_of(&run.flavors, name)));
        Some(Reservation {
            cluster: run.cluster.clone(),
            flavors: (flavors.filter(|(_, flavor)| !flavor.is_empty()))
                .map(|(name, flavor)| (name.into(), flavor.into()))
                .collect(),
            resources,
            from: run.reserved_at.unwrap_or(self.since),
            until: now,
        })
    }
}

impl Reservation {
    /// For each day that it touches, in UTC.
    pub fn hours_by_day(&self) -> Vec<(Date, Hours)> {
        let earliest = self.until.checked_sub(MAX_SPAN).unwrap_or(self.from);
        let (mut days, mut from) = (Vec::new(), self.from.max(earliest));
        while from < self.until {
            let day = Offset::UTC.to_datetime(from).date();
            let midnight = (day.tomorrow()).and_then(|it| Offset::UTC.to_timestamp(it.into()));
            let end = midnight.map_or(self.until, |it| it.min(self.until));
            days.push((day, self.hours(from.duration_until(end))));
            from = end;
        }
        days
    }

    pub fn hours(&self, length: SignedDuration) -> Hours {
        let mut hours = Hours::new();
        for (resource, amount) in self.resources.iter() {
            let flavor = self.flavors.get(resource).cloned().unwrap_or_default();
            let product = amount.as_f64() * length.as_secs_f64().max(0.0) / 3600.0;
            (hours.entry(flavor).or_default()).insert(resource.into(), product);
        }
        hours
    }
}

impl UsageSpec {
    pub fn add(&mut self, day: Date, hours: &Hours) {
        add_hours(&mut self.total, hours);
        add_hours(self.days.entry(day.to_string()).or_default(), hours);
    }
}

pub fn add_hours(sum: &mut Hours, more: &Hours) {
    for (flavor, resources) in more {
        let sum = sum.entry(flavor.clone()).or_default();
        for (resource, hours) in resources {
            *sum.entry(resource.clone()).or_default() += hours;
        }
    }
}

/// The record's name in the jobs' namespace. A user's name may hold any character, so it is hashed.
pub fn record_name(day: Date, queue: &str, user: &str) -> String {
    let digest = canonical::digest_of(&serde_json::json!([queue, user]));
    format!("{}-{}", day.strftime("%Y-%m"), &digest[..20])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reservation_is_split_at_midnight_and_by_flavor() {
        let reservation: Reservation = serde_json::from_value(json!({
            "resources": {"gpu": 4, "cpu": "500m"}, "flavors": {"gpu": "a100"},
            "from": "2026-01-31T22:00:00Z", "until": "2026-02-02T00:30:00Z",
        }))
        .unwrap();
        let days = reservation.hours_by_day().into_iter();
        let days =
            days.map(|(day, hours)| (day.to_string(), hours["a100"]["gpu"], hours[""]["cpu"]));
        let expected = [
            ("2026-01-31", 8.0, 1.0),
            ("2026-02-01", 96.0, 12.0),
            ("2026-02-02", 2.0, 0.25),
        ];
        assert!(days.eq(expected.map(|(day, gpu, cpu)| (day.to_owned(), gpu, cpu))));
        let backwards = Reservation {
            from: reservation.until,
            until: reservation.from,
            ..reservation
        };
        assert_eq!(backwards.hours_by_day(), []);
    }
}
