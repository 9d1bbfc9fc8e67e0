//! Table columns and selectable fields, which kinds declare and the API evaluates. Both are
//! computed from the cache alone.

use jiff::Timestamp;
use roadstead_model::{
    api::health::Health,
    health::work_status::Reachability,
    kubernetes::meta::{Condition, find_condition},
};

use super::{CachedObject, Kind};
use crate::store::Record;

/// What a table shows in place of a value from an object that this release cannot read.
pub const UNREADABLE: &str = "<unreadable>";

/// An object as it is shown at one moment.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub record: &'a Record,
    /// For a work, the reachability of its cluster. Other kinds ignore it.
    pub reachability: Reachability,
}

impl Row<'_> {
    /// A text made from the typed object, or [`UNREADABLE`].
    pub fn show<K: Kind>(&self, text: impl FnOnce(CachedObject<K>) -> String) -> String {
        self.record
            .read::<K>()
            .map_or_else(|_| UNREADABLE.into(), text)
    }

    /// As [`Self::show`], for a text that needs only the spec.
    pub fn show_spec<K: Kind>(&self, text: impl FnOnce(K::CachedSpec) -> String) -> String {
        let spec = self.record.read_spec::<K>();
        spec.map_or_else(|_| UNREADABLE.into(), text)
    }

    /// As [`Self::show`], for a text that needs only the status.
    pub fn show_status<K: Kind>(&self, text: impl FnOnce(K::CachedStatus) -> String) -> String {
        let status = self.record.read_status::<K>();
        status.map_or_else(|_| UNREADABLE.into(), text)
    }

    pub fn work_health(&self) -> Health {
        self.record.work_health(self.reachability)
    }
}

/// The status of one condition, or nothing if it is absent.
pub fn condition_status(conditions: &[Condition], r#type: &str) -> String {
    or_empty(find_condition(conditions, r#type).map(|found| format!("{:?}", found.status)))
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub struct Column {
    pub name: &'static str,
    /// Shown only by `-o wide`.
    pub wide: bool,
    pub cell: fn(&Row) -> String,
}

impl Column {
    pub const fn new(name: &'static str, cell: fn(&Row) -> String) -> Self {
        Self {
            name,
            wide: false,
            cell,
        }
    }

    pub const fn wide(name: &'static str, cell: fn(&Row) -> String) -> Self {
        Self {
            name,
            wide: true,
            cell,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Field {
    pub path: &'static str,
    pub value: fn(&Row) -> String,
}

impl Field {
    pub const fn new(path: &'static str, value: fn(&Row) -> String) -> Self {
        Self { path, value }
    }
}

/// The time since `then`, in the largest unit of which there are at least two.
pub fn age(then: Option<Timestamp>, now: Timestamp) -> String {
    let Some(then) = then else {
        return "<unknown>".into();
    };
    let seconds = now.duration_since(then).as_secs().max(0);
    let mut units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')].into_iter();
    let (size, unit) = units
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_takes_the_next_unit_at_two_of_them() {
        for (seconds, expected) in [
            (-5, "0s"),
            (119, "119s"),
            (120, "2m"),
            (7_200, "2h"),
            (259_200, "3d"),
        ] {
            let now = Timestamp::from_second(seconds).unwrap();
            assert_eq!(age(Some(Timestamp::UNIX_EPOCH), now), expected);
        }
    }
}
