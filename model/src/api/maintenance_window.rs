//! MaintenanceWindow: the times of the week at which rollouts may change some clusters.

use jiff::{SignedDuration, Timestamp, ToSpan, civil, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{placement::LabelQuery, replica_set::Period};
use crate::kubernetes::{
    meta::{ObjectMeta, is_default, null_as_default},
    validation::{FieldErrorType, ValidationResult},
};

pub const KIND: &str = "MaintenanceWindow";
/// On a cluster: its IANA time zone, such as `Europe/Berlin`.
pub const TIME_ZONE_ANNOTATION: &str = "roadstead.dev/time-zone";
const WEEK: Period = Period(7 * 24 * 3600);

/// A cluster that any window selects is changed only while one of those is open.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WindowSpec {
    /// Every cluster by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cluster_selector: LabelQuery,
    /// The days on which it opens. Every day by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub days: Vec<Day>,
    /// When it opens, such as `22:00`, in each cluster's own time zone.
    pub start: String,
    /// How long it stays open, such as `4h`.
    #[schemars(with = "String")]
    pub duration: Period,
    /// For clusters with no annotation `roadstead.dev/time-zone`. UTC by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub time_zone: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WindowState {
    Open,
    ClosedUntil(Timestamp),
}

impl WindowSpec {
    pub fn validate(&self) -> ValidationResult {
        let mut found = ValidationResult::default();
        self.cluster_selector
            .check("spec.clusterSelector", &mut found);
        if self.start_time().is_none() {
            found.error(
                FieldErrorType::Invalid,
                "spec.start",
                "must be a time of day in quotes, such as \"22:00\"",
            );
        }
        if self.duration.0 == 0 || self.duration > WEEK {
            found.error(
                FieldErrorType::Invalid,
                "spec.duration",
                "must be more than zero, and at most 168h",
            );
        }
        if !self.time_zone.is_empty() && TimeZone::get(&self.time_zone).is_err() {
            found.error(
                FieldErrorType::Invalid,
                "spec.timeZone",
                "must be an IANA time zone, such as Europe/Berlin",
            );
        }
        found
    }

    fn start_time(&self) -> Option<civil::Time> {
        civil::Time::strptime("%H:%M", &self.start)
            .or_else(|_| civil::Time::strptime("%H:%M:%S", &self.start))
            .ok()
    }

    /// A start that a change of the clocks skips comes that much later, and one that it repeats counts once.
    pub fn state_for(&self, cluster: &ObjectMeta, now: Timestamp) -> Result<WindowState, String> {
        let own = cluster.annotations.get(TIME_ZONE_ANNOTATION);
        let zone = match own.map_or(&self.time_zone, |it| it).as_str() {
            "" => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| {
                format!("the annotation {TIME_ZONE_ANNOTATION} is no IANA time zone")
            })?,
        };
        let (today, length) = (
            now.to_zoned(zone.clone()).date(),
            SignedDuration::from_secs(self.duration.0.into()),
        );
        let state_by = |offset: i32| {
            let day = today.checked_add(offset.days()).ok()?;
            let weekday = day.weekday().to_monday_zero_offset();
            let is_listed = self.days.is_empty() || self.days.iter().any(|it| *it as i8 == weekday);
            let opens = zone
                .to_timestamp(day.to_datetime(self.start_time().filter(|_| is_listed)?))
                .ok()?;
            match now < opens {
                true => Some(WindowState::ClosedUntil(opens)),
                false => (now.duration_since(opens) < length).then_some(WindowState::Open),
            }
        };
        (-8..=7)
            .find_map(state_by)
            .ok_or_else(|| "its window has no valid start".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_follows_the_clusters_own_clock() {
        let window = |days: &[&str], start: &str| -> WindowSpec {
            serde_json::from_value(
                json!({"days": days, "start": start, "duration": "4h", "timeZone": "Asia/Tokyo"}),
            )
            .unwrap()
        };
        let (saturday, nightly) = (window(&["Saturday"], "22:00"), window(&[], "2:30"));
        for (window, zone, now, opens) in [
            (
                &saturday,
                None,
                "2027-01-02T12:59:59Z",
                Some("2027-01-02T13:00:00Z"),
            ),
            (&saturday, None, "2027-01-02T13:00:00Z", None),
            // It is Sunday there by now.
            (&saturday, None, "2027-01-02T16:59:59Z", None),
            (
                &saturday,
                None,
                "2027-01-02T17:00:00Z",
                Some("2027-01-09T13:00:00Z"),
            ),
            (
                &saturday,
                Some("Europe/Berlin"),
                "2027-01-02T13:00:00Z",
                Some("2027-01-02T21:00:00Z"),
            ),
            (
                &saturday,
                Some("Europe/Berlin"),
                "2027-07-03T13:00:00Z",
                Some("2027-07-03T20:00:00Z"),
            ),
            // The clocks skip 2:30 that night.
            (
                &nightly,
                Some("Europe/Berlin"),
                "2027-03-28T00:00:00Z",
                Some("2027-03-28T01:30:00Z"),
            ),
        ] {
            let annotations = zone.map(|it| json!({TIME_ZONE_ANNOTATION: it}));
            let cluster = serde_json::from_value(json!({"annotations": annotations})).unwrap();
            let expected = opens.map_or(WindowState::Open, |it| {
                WindowState::ClosedUntil(it.parse().unwrap())
            });
            assert_eq!(
                window.state_for(&cluster, now.parse().unwrap()),
                Ok(expected),
                "{now}"
            );
        }
        let mistyped =
            serde_json::from_value(json!({"annotations": {TIME_ZONE_ANNOTATION: "Berlin"}}))
                .unwrap();
        assert!(nightly.state_for(&mistyped, Timestamp::UNIX_EPOCH).is_err());
    }
}
