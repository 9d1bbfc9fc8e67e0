//! The difference between two statuses of one work. The agent sends it in place of a whole report,
//! and the hub applies it to the stored text without parsing the manifests that did not change.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock};

use jiff::Timestamp;
use memchr::memmem::{self, Finder};
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        health::Health,
        work::{ManifestStatus, StatusFeedback, WorkStatus},
    },
    health::condition_rules::EXPRESSION_ERROR,
    kubernetes::meta::{Condition, is_default},
};

/// Each field that is present replaces the one in the earlier status.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusPatch {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Option<Vec<Condition>>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    #[serde(skip_serializing_if = "is_default")]
    pub recovery: Option<String>,
    /// By position in `resourceStatus.manifests`.
    #[serde(skip_serializing_if = "is_default")]
    pub manifests: BTreeMap<usize, ManifestPatch>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ManifestPatch {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Option<Vec<Condition>>,
    #[serde(skip_serializing_if = "is_default")]
    pub status_feedback: Option<StatusFeedback>,
    #[serde(skip_serializing_if = "is_default")]
    pub images: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
}

/// A stored status with a patch applied.
#[derive(Debug)]
pub struct PatchedStatus {
    /// The whole status, as it is stored.
    pub json: String,
    /// The same without most of its manifests. It has all that the work's summary depends on.
    pub excerpt: WorkStatus,
}

impl StatusPatch {
    /// `None` if `after` must be sent whole, as when it lists other objects.
    pub fn between(before: &WorkStatus, after: &WorkStatus) -> Option<Self> {
        let [old, new] = [before, after].map(|status| &status.resource_status.manifests);
        if before.is_partial()
            || after.is_partial()
            || old.len() != new.len()
            || before.observed_generation != after.observed_generation
        {
            return None;
        }
        let pairs = old.iter().zip(new).enumerate();
        let changed = pairs.filter(|(_, (old, new))| old != new);
        let manifests =
            changed.map(|(index, (old, new))| Some((index, ManifestPatch::between(old, new)?)));
        Some(Self {
            manifests: manifests.collect::<Option<_>>()?,
            conditions: if_changed(&before.conditions, &after.conditions),
            health: if_changed(&before.health, &after.health),
            recovery: if_changed(&before.recovery, &after.recovery),
        })
    }

    /// One patch with the effect of this one and then `later`.
    pub fn then(mut self, later: Self) -> Self {
        for (index, later) in later.manifests {
            let earlier = self.manifests.remove(&index).unwrap_or_default();
            self.manifests.insert(index, earlier.then(later));
        }
        Self {
            conditions: later.conditions.or(self.conditions),
            health: later.health.or(self.health),
            recovery: later.recovery.or(self.recovery),
            manifests: self.manifests,
        }
    }

    /// Gives the status that [`super::stamp`] would give for the whole report. `sanitize` may change
    /// the work's own conditions and health before that. `None` if the patch does not fit `stored`.
    pub fn apply(
        mut self,
        stored: &str,
        sanitize: impl FnOnce(&mut WorkStatus),
        now: Timestamp,
    ) -> Option<PatchedStatus> {
        let stored = StatusText::new(stored)?;
        // The summary says whether any rule has failed, so those manifests are read too.
        for index in stored.manifests_containing(EXPRESSION_ERROR) {
            self.manifests.entry(index).or_default();
        }
        if self.manifests.is_empty() {
            self.manifests.entry(0).or_default();
        }
        let indexes = Vec::from_iter(self.manifests.keys().copied());
        let before = stored.parse_excerpt(&indexes)?;
        let mut after = before.clone();
        replace(&mut after.conditions, self.conditions);
        replace(&mut after.health, self.health);
        replace(&mut after.recovery, self.recovery);
        let manifests = after.resource_status.manifests.iter_mut();
        for (manifest, patch) in manifests.zip(self.manifests.into_values()) {
            patch.apply(manifest);
        }
        sanitize(&mut after);
        super::stamp(&mut after, &before, now);
        let excerpt = serde_json::to_string(&after).ok()?;
        Some(PatchedStatus {
            json: stored.with_excerpt(&indexes, &StatusText::new(&excerpt)?)?,
            excerpt: after,
        })
    }
}

impl ManifestPatch {
    fn between(before: &ManifestStatus, after: &ManifestStatus) -> Option<Self> {
        let loses_images = before.images.is_some() && after.images.is_none();
        (before.resource_meta == after.resource_meta && !loses_images).then(|| Self {
            images: if_changed(&before.images, &after.images).flatten(),
            conditions: if_changed(&before.conditions, &after.conditions),
            status_feedback: if_changed(&before.status_feedback, &after.status_feedback),
            health: if_changed(&before.health, &after.health),
        })
    }

    fn then(self, later: Self) -> Self {
        Self {
            conditions: later.conditions.or(self.conditions),
            images: later.images.or(self.images),
            status_feedback: later.status_feedback.or(self.status_feedback),
            health: later.health.or(self.health),
        }
    }

    fn apply(self, manifest: &mut ManifestStatus) {
        replace(&mut manifest.conditions, self.conditions);
        replace(&mut manifest.status_feedback, self.status_feedback);
        replace(&mut manifest.health, self.health);
        replace(&mut manifest.images, self.images.map(Some));
    }
}

fn if_changed<T: PartialEq + Clone>(before: &T, after: &T) -> Option<T> {
    (before != after).then(|| after.clone())
}

fn replace<T>(field: &mut T, new: Option<T>) {
    if let Some(new) = new {
        *field = new;
    }
}

/// A [`WorkStatus`] as compact JSON, and where each manifest's entry is in it.
///
/// The entries are found by searching, which is many times faster than parsing. That is safe because
/// a quote inside a string is escaped, and a status has no map whose keys an agent could choose.
struct StatusText<'a> {
    json: &'a str,
    /// Never empty.
    manifests: Vec<Range<usize>>,
}

static MANIFEST_START: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#"{"resourceMeta":{"#));
/// The end of the list, when this is the last match in a status.
const MANIFESTS_END: &str = r#"]},"health":{"#;
/// For the history that the hub stores after a status.
const SPARE_BYTES: usize = 2048;

impl<'a> StatusText<'a> {
    /// `None` for a status without manifests.
    fn new(json: &'a str) -> Option<Self> {
        let end = memmem::rfind(json.as_bytes(), MANIFESTS_END.as_bytes())?;
        let mut manifests: Vec<Range<usize>> = Vec::new();
        for start in MANIFEST_START.find_iter(&json.as_bytes()[..end]) {
            if let Some(previous) = manifests.last_mut() {
                previous.end = start - ",".len();
            }
            manifests.push(start..end);
        }
        (!manifests.is_empty()).then_some(Self { json, manifests })
    }

    fn manifests_containing(&self, text: &str) -> Vec<usize> {
        let found = memmem::find_iter(self.json.as_bytes(), text);
        let index_at = |position| self.manifests.partition_point(|it| it.end <= position);
        let indexes = found.map(index_at);
        indexes.filter(|it| *it < self.manifests.len()).collect()
    }

    /// The text before the first manifest, and that after the last.
    fn surroundings(&self) -> Option<(&str, &str)> {
        let (first, last) = (self.manifests.first()?, self.manifests.last()?);
        Some((self.json.get(..first.start)?, self.json.get(last.end..)?))
    }

    fn manifest(&self, index: usize) -> Option<&str> {
        self.json.get(self.manifests.get(index)?.clone())
    }

    /// The status with only these manifests.
    fn parse_excerpt(&self, indexes: &[usize]) -> Option<WorkStatus> {
        let (head, tail) = self.surroundings()?;
        let manifests = indexes.iter().map(|index| self.manifest(*index));
        let manifests = manifests.collect::<Option<Vec<_>>>()?.join(",");
        serde_json::from_str(&[head, &manifests, tail].concat()).ok()
    }

    /// `excerpt`, with the manifests that it lacks taken from this status. `indexes` are the
    /// positions of its own, in order.
    fn with_excerpt(&self, indexes: &[usize], excerpt: &StatusText) -> Option<String> {
        let (head, tail) = excerpt.surroundings()?;
        let mut json = String::with_capacity(self.json.len() + SPARE_BYTES);
        json.push_str(head);
        let mut copied = self.manifests.first()?.start;
        for (position, index) in indexes.iter().enumerate() {
            let replaced = self.manifests.get(*index)?;
            json.push_str(self.json.get(copied..replaced.start)?);
            json.push_str(excerpt.manifest(position)?);
            copied = replaced.end;
        }
        json.push_str(self.json.get(copied..self.manifests.last()?.end)?);
        json.push_str(tail);
        Some(json)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::stamp, *};
    use crate::{
        api::{
            health::HealthState,
            replica_set::condition::DEGRADED,
            work::{FeedbackValue, FieldValue, ResourceMeta, condition},
        },
        health::work_status::summarize,
        planners::rollout::RuleResults,
    };

    /// Texts that look like the structure that [`StatusText`] searches for.
    const TEXTS: [&str; 4] = ["", "ü", r#"{"resourceMeta":{"#, r#"]},"health":{"#];

    fn any_manifest(ordinal: usize, random: &mut fastrand::Rng) -> ManifestStatus {
        let text = TEXTS[random.usize(..TEXTS.len())];
        let reason = ["Evaluated", EXPRESSION_ERROR][usize::from(random.u8(..8) == 0)];
        let value = FeedbackValue {
            name: "raw".into(),
            field_value: FieldValue::JsonRaw {
                json_raw: TEXTS[random.usize(..TEXTS.len())].into(),
            },
        };
        ManifestStatus {
            images: Some(vec![text.into(); random.usize(..2)]),
            resource_meta: ResourceMeta {
                ordinal,
                name: format!("object-{ordinal}"),
                ..ResourceMeta::default()
            },
            conditions: vec![
                Condition::new(condition::FEEDBACK_SYNCED, true, "Synced", ""),
                Condition::new(DEGRADED, random.bool(), reason, text),
            ],
            status_feedback: StatusFeedback {
                values: Vec::from_iter(random.bool().then_some(value)),
            },
            health: Health::new(HealthState::ALL[random.usize(..3)], "Probed", text),
        }
    }

    fn changed(status: &WorkStatus, random: &mut fastrand::Rng) -> WorkStatus {
        let mut manifests = status.resource_status.manifests.clone();
        for _ in 0..random.usize(..3) {
            let index = random.usize(..manifests.len());
            manifests[index] = any_manifest(index, random);
        }
        WorkStatus {
            recovery: TEXTS[random.usize(..TEXTS.len())].into(),
            ..summarize(manifests, 1)
        }
    }

    fn stored(mut report: WorkStatus, before: &WorkStatus, second: i64) -> WorkStatus {
        stamp(&mut report, before, Timestamp::from_second(second).unwrap());
        report
    }

    fn json(status: &WorkStatus) -> String {
        serde_json::to_string(status).unwrap()
    }

    #[test]
    fn patches_store_the_same_bytes_and_summary_as_the_whole_report() {
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let manifests = (0..random.usize(1..6)).map(|index| any_manifest(index, random));
            let first = summarize(manifests.collect(), 1);
            let second = changed(&first, random);
            let third = changed(&second, random);
            let sent = |before, after| {
                let patch = StatusPatch::between(before, after).unwrap();
                serde_json::from_str::<StatusPatch>(&serde_json::to_string(&patch).unwrap())
            };
            let patch = (sent(&first, &second).unwrap()).then(sent(&second, &third).unwrap());

            let before = stored(first.clone(), &WorkStatus::default(), 1);
            let now = Timestamp::from_second(2).unwrap();
            let patched = patch.apply(&json(&before), |_| {}, now).unwrap();
            let expected = stored(third.clone(), &before, 2);
            assert_eq!(patched.json, json(&expected), "seed {seed}");
            let rules = [&patched.excerpt, &expected].map(RuleResults::of);
            assert_eq!(rules[0], rules[1], "seed {seed}");
        }
    }

    #[test]
    fn a_status_of_other_objects_is_sent_whole() {
        let random = &mut fastrand::Rng::with_seed(0);
        let [a, b] = [0, 1].map(|ordinal| any_manifest(ordinal, random));
        let before = summarize(vec![a.clone()], 1);
        let mut deleting = before.clone();
        (deleting.conditions).push(Condition::new(condition::DELETING, true, "", ""));
        let other = [vec![], vec![b.clone()], vec![a, b]].map(|it| summarize(it, 1));
        for after in other.iter().chain([&deleting]) {
            assert_eq!(StatusPatch::between(&before, after), None);
            assert_eq!(StatusPatch::between(after, &before), None);
        }
    }

    #[test]
    fn a_patch_that_does_not_fit_is_not_applied() {
        let one = summarize(vec![any_manifest(0, &mut fastrand::Rng::with_seed(0))], 1);
        for (stored, index) in [(json(&one), 1), (json(&WorkStatus::default()), 0)] {
            let patch = StatusPatch {
                manifests: [(index, ManifestPatch::default())].into(),
                ..StatusPatch::default()
            };
            assert!(patch.apply(&stored, |_| {}, Timestamp::MIN).is_none());
        }
    }
}
