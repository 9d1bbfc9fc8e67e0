//! The messages about works between a hub and an agent, independent of the wire format. `proto`
//! converts them.

use std::sync::Arc;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::work::WorkStatus;
use crate::kubernetes::meta::Labels;

/// One exact content of one work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkVersion {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// [`crate::canonical::digest`] of the spec's canonical JSON.
    pub spec_hash: String,
}

/// A work without its spec: what an agent lists when it connects.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkHeader {
    pub version: WorkVersion,
    /// By the hub's clock. It tells which of two works with the same name is the newer.
    pub created: Timestamp,
    pub labels: Labels,
}

/// A digest of the headers of a cluster's works. If the agent's equals the hub's, the agent need
/// not list them.
#[derive(Default)]
pub struct InventoryDigest {
    hash: Sha256,
    /// One work's fields, since each call to the hash costs more than a short text does.
    buffer: Vec<u8>,
}

impl InventoryDigest {
    pub fn of<'a>(headers: impl IntoIterator<Item = &'a WorkHeader>) -> Vec<u8> {
        let mut headers = Vec::from_iter(headers);
        headers.sort_by_key(|header| &header.version.name);
        let mut digest = Self::default();
        for header in headers {
            let version = &header.version;
            let texts = [&version.name, &version.uid, &version.spec_hash].map(String::as_str);
            digest.add(texts, version.generation, header.created, &header.labels);
        }
        digest.finish()
    }

    /// Adds a work by its name, UID and spec hash. Call it in the order of the names.
    pub fn add(&mut self, texts: [&str; 3], generation: i64, created: Timestamp, labels: &Labels) {
        self.buffer.clear();
        let numbers = [
            generation,
            created.as_second(),
            created.subsec_nanosecond().into(),
            labels.len() as i64,
        ];
        for number in numbers {
            self.buffer.extend(number.to_be_bytes());
        }
        let labels = labels.iter().flat_map(|(key, value)| [key, value]);
        for text in texts.into_iter().chain(labels.map(String::as_str)) {
            self.buffer.extend((text.len() as u32).to_be_bytes());
            self.buffer.extend(text.as_bytes());
        }
        self.hash.update(&self.buffer);
    }

    pub fn finish(self) -> Vec<u8> {
        self.hash.finalize().to_vec()
    }
}

/// A whole work. It holds Secrets' values, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Delivery {
    pub header: WorkHeader,
    /// Canonical JSON, passed on byte for byte so that its digest holds between releases.
    pub spec_json: Arc<str>,
    /// The last status that the hub received, for an agent whose ledger may be missing or out of
    /// date.
    pub last_status: Option<Box<WorkStatus>>,
}

/// Tells an agent to remove a work. It has no effect on a work with another UID.
#[derive(Clone, PartialEq)]
pub struct WorkRemoval {
    pub name: String,
    pub uid: String,
    /// Forget the work and leave all its objects running.
    pub release: bool,
    /// Delete its data too, whatever its spec says.
    pub delete_data: bool,
    /// The last spec, when the agent is behind or lacks the work.
    pub latest: Option<Delivery>,
}

/// An agent's status report on one version of a work. The hub adds all timestamps.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub version: WorkVersion,
    pub status: WorkStatus,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(name: &str) -> WorkHeader {
        WorkHeader {
            version: WorkVersion {
                name: name.into(),
                uid: "u1".into(),
                generation: 1,
                spec_hash: "h".into(),
            },
            created: Timestamp::UNIX_EPOCH,
            labels: [("team".into(), "shop".into())].into(),
        }
    }

    #[test]
    fn an_inventorys_digest_depends_on_every_field_and_not_on_the_order() {
        let (a, b) = (header("a"), header("b"));
        let digest = InventoryDigest::of([&a, &b]);
        assert_eq!(digest, InventoryDigest::of([&b, &a]));
        assert_ne!(digest, InventoryDigest::of([&a]));
        let changes: [fn(&mut WorkHeader); 6] = [
            |it| it.version.name.push('x'),
            |it| it.version.uid.push('x'),
            |it| it.version.generation += 1,
            |it| it.version.spec_hash.push('x'),
            |it| it.created = Timestamp::from_nanosecond(1).unwrap(),
            |it| it.labels = [("teams".into(), "hop".into())].into(),
        ];
        for change in changes {
            let mut other = b.clone();
            change(&mut other);
            assert_ne!(digest, InventoryDigest::of([&a, &other]));
        }
    }
}
