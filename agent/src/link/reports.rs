//! Decides how much of each report the hub needs: nothing, a patch, or all of it. Each stream has
//! its own [`SentReports`].

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use roadstead_model::health::work_status::StatusPatch;
use roadstead_proto::agent::{self as wire, agent_message::Message as Up};
use serde::Serialize;

use crate::reconcile::WorkReport;

pub struct SentReports {
    accepts_patches: bool,
    /// The fingerprints of the reports that the hub had when the stream began.
    stored: HashSet<u64>,
    /// By work: the report that the hub has or is about to have, with its fingerprint.
    latest: HashMap<String, (Arc<WorkReport>, u64)>,
}

impl SentReports {
    pub fn new(welcome: &wire::Welcome) -> Self {
        Self {
            accepts_patches: welcome.protocol_version >= wire::INCREMENTAL_VERSION,
            stored: welcome.stored_reports.iter().copied().collect(),
            latest: HashMap::new(),
        }
    }

    /// `None` if the hub had this very report when the stream began. A repeat of the last one becomes
    /// an empty patch, by which the hub can tell whether it still has that.
    pub fn message_for(&mut self, report: Arc<WorkReport>) -> Option<Up> {
        let patch = self.patch_for(&report);
        let fingerprint =
            (patch.as_ref()).map_or_else(|| fingerprint(&report), |it| it.fingerprint);
        let message = match patch {
            Some(patch) => Some(Up::ReportPatch(patch)),
            None if self.stored.remove(&fingerprint) && !self.has_sent(&report) => None,
            None => Some(Up::Report(wire::Report {
                fingerprint,
                ..(&report.whole()).into()
            })),
        };
        (self.latest).insert(report.version.name.clone(), (report, fingerprint));
        message
    }

    fn has_sent(&self, report: &WorkReport) -> bool {
        self.latest.contains_key(&report.version.name)
    }

    fn patch_for(&self, report: &WorkReport) -> Option<wire::ReportPatch> {
        let (before, base) = self.latest.get(&report.version.name)?;
        if !self.accepts_patches || before.version != report.version {
            return None;
        }
        let patch = status_patch(before, report)?;
        let changed = |report| hash_of_parts(report, patch.manifests.keys().copied());
        Some(wire::ReportPatch {
            version: Some(report.version.clone().into()),
            base: *base,
            fingerprint: base ^ changed(before) ^ changed(report),
            patch_json: to_json(&patch),
        })
    }

    /// The work's next report is sent whole.
    pub fn forget(&mut self, work: &str) {
        self.latest.remove(work);
        self.doubt_stored();
    }

    /// For when the hub may have replaced a status since the stream began, as it does before it
    /// delivers a work again.
    pub fn doubt_stored(&mut self) {
        self.stored = HashSet::new();
    }
}

/// As [`StatusPatch::between`], without reading the statuses that the reports share.
fn status_patch(before: &WorkReport, after: &WorkReport) -> Option<StatusPatch> {
    if before.manifests.len() != after.manifests.len() {
        return None;
    }
    let mut positions: Vec<_> = after.changed_since(before).collect();
    // An excerpt with no manifests would read as a placeholder report.
    if positions.is_empty() && !after.manifests.is_empty() {
        positions.push(0);
    }
    let [before, after] = [before, after].map(|it| it.excerpt(positions.iter().copied()));
    let mut patch = StatusPatch::between(&before, &after)?;
    let manifests = patch.manifests.into_iter();
    patch.manifests = manifests
        .map(|(index, it)| (positions[index], it))
        .collect();
    Some(patch)
}

fn fingerprint(report: &WorkReport) -> u64 {
    hash_of_parts(report, 0..report.manifests.len())
}

/// Combines a hash of the work's own fields with one of each of these manifests. So a patch's
/// fingerprint follows from the manifests that it changes.
fn hash_of_parts(
    WorkReport {
        version,
        status,
        manifests: all,
    }: &WorkReport,
    manifests: impl Iterator<Item = usize>,
) -> u64 {
    let own = (
        (&version.uid, version.generation, &version.spec_hash),
        (status.observed_generation, &status.conditions),
        (&status.health, &status.recovery),
    );

    manifests.fold(hash(&own), |sum, index| {
        sum ^ hash(&(index, all.get(index)))
    })
}

/// It need not be stable between releases: a report whose fingerprint the hub lacks is sent.
fn hash(value: &impl Serialize) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&to_json(value));
    hasher.finish()
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a status has string or integer keys")
}

#[cfg(test)]
mod tests {
    use roadstead_model::{
        api::{
            agent::WorkVersion,
            health::{Health, HealthState},
            work::ManifestStatus,
        },
        health::work_status::summarize,
    };

    use super::*;

    fn report(generation: i64, messages: [&str; 2]) -> Arc<WorkReport> {
        let manifest = |message| ManifestStatus {
            health: Health::new(HealthState::Healthy, "Probed", message),
            ..ManifestStatus::default()
        };
        let version = WorkVersion {
            name: "web".into(),
            uid: "u1".into(),
            generation,
            spec_hash: "h".into(),
        };
        let status = summarize(messages.map(manifest).into(), generation);
        Arc::new(WorkReport::new(version, status))
    }

    fn stream(protocol_version: u32, stored: &[&WorkReport]) -> SentReports {
        SentReports::new(&wire::Welcome {
            protocol_version,
            stored_reports: stored.iter().map(|it| fingerprint(it)).collect(),
            ..wire::Welcome::default()
        })
    }

    fn sent(reports: &mut SentReports, report: &Arc<WorkReport>) -> &'static str {
        let (form, found) = match reports.message_for(report.clone()) {
            None => return "nothing",
            Some(Up::Report(whole)) => ("whole", whole.fingerprint),
            Some(Up::ReportPatch(patch)) => ("patch", patch.fingerprint),
            Some(other) => panic!("{other:?}"),
        };
        assert_eq!(found, fingerprint(report));
        form
    }

    #[test]
    fn only_what_the_hub_lacks_is_sent() {
        let [a, b, next] = [
            report(1, ["a", "b"]),
            report(1, ["b", "a"]),
            report(2, ["a", "b"]),
        ];
        assert_ne!(fingerprint(&a), fingerprint(&b));
        for (protocol, stored, reports, expected) in [
            (2, &a, [&a, &b, &b], ["nothing", "patch", "patch"]),
            (2, &b, [&a, &b, &next], ["whole", "patch", "whole"]),
            (2, &a, [&next, &a, &a], ["whole", "whole", "patch"]),
            (1, &next, [&a, &b, &b], ["whole", "whole", "whole"]),
        ] {
            let mut stream = stream(protocol, &[stored]);
            assert_eq!(reports.map(|it| sent(&mut stream, it)), expected);
        }
    }

    #[test]
    fn a_patch_from_excerpts_is_the_patch_between_the_whole_statuses() {
        let before = report(1, ["a", "b"]);
        for messages in [["a", "b"], ["a", "c"], ["c", "b"], ["c", "d"]] {
            let after = report(1, messages);
            let whole = StatusPatch::between(&before.whole().status, &after.whole().status);
            assert_eq!(status_patch(&before, &after), Some(whole.unwrap()));
        }
    }

    #[test]
    fn a_report_is_sent_whole_once_the_hub_may_have_replaced_it() {
        let a = report(1, ["a", "b"]);
        let mut stream = stream(2, &[&a]);
        stream.doubt_stored();
        assert_eq!(sent(&mut stream, &a), "whole");
        stream.forget("web");
        assert_eq!(sent(&mut stream, &a), "whole");
    }
}
