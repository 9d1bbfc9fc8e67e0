//! Encodes records for the ledger's pages, as gzipped JSON. A small record is stored in its page. A
//! large one is split into parts, which the page names.

use std::io::{BufWriter, Read};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use roadstead_model::canonical;
use serde::{Deserialize, Serialize};

use super::Record;

/// A full page stays under the 1 MiB limit of a Secret, and a typical one is cheap to rewrite.
pub const MAX_RECORDS_PER_PAGE: usize = 32;
const MAX_INLINE_BYTES: usize = 24 * 1024;
const MAX_PART_BYTES: usize = 768 * 1024;

pub struct Encoded {
    /// The value under the work's key in its page.
    pub entry: Vec<u8>,
    /// Secrets that must exist before the entry does, by name.
    pub parts: Vec<(String, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
struct Pointer {
    parts: Vec<String>,
}

/// Works' names can be longer than a Secret's keys allow.
pub fn page_key(work: &str) -> String {
    canonical::digest(work.as_bytes())[..32].into()
}

pub fn encode(record: &Record) -> Encoded {
    let mut encoder = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    serde_json::to_writer(&mut encoder, record).expect("a record has string keys");
    let encoder = encoder.into_inner().map_err(std::io::Error::from);
    let compressed = (encoder.and_then(GzEncoder::finish)).expect("writing to memory succeeds");
    if compressed.len() <= MAX_INLINE_BYTES {
        return Encoded {
            entry: compressed,
            parts: Vec::new(),
        };
    }
    // Named by content, so a part is never overwritten and writing it twice is harmless.
    let name = |part: &[u8]| format!("roadstead-ledger-part-{}", &canonical::digest(part)[..32]);
    let parts: Vec<_> = compressed
        .chunks(MAX_PART_BYTES)
        .map(|part| (name(part), part.to_vec()))
        .collect();
    let pointer = Pointer {
        parts: parts.iter().map(|(name, _)| name.clone()).collect(),
    };
    Encoded {
        entry: serde_json::to_vec(&pointer).expect("a pointer has string keys"),
        parts,
    }
}

/// The parts that an entry names, in order. None for a record held in the page.
pub fn part_names(entry: &[u8]) -> Vec<String> {
    serde_json::from_slice(entry).map_or_else(|_| Vec::new(), |pointer: Pointer| pointer.parts)
}

/// The error never quotes the content.
pub fn decode(compressed: &[u8]) -> Result<Record, String> {
    let mut json = Vec::new();
    GzDecoder::new(compressed)
        .read_to_end(&mut json)
        .map_err(|error| format!("a record is not valid gzip: {error}"))?;
    serde_json::from_slice(&json)
        .map_err(|error| format!("a record is malformed at byte {}", error.column()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit this: ledgers in this format exist on users' clusters.
    const FORMAT_1: &str = r#"{"name":"web","uid":"u1","generation":2,"specHash":"h","created":"2026-01-02T03:04:05Z","labels":{"a":"b"},"spec":"{}","ending":"Delete","items":[[{"group":"batch","resource":"jobs","namespace":"shop","name":"migrate"},{"version":"v1","kind":"Job","managers":["roadstead/web"],"wanted":"d","keep":true,"sheltersOthers":true,"uid":"u2","written":{"digest":"d","manifest":"m","run":"r","fingerprint":"f"},"adoptedFrom":["helm"],"outcome":{"run":"r","health":{"state":"Succeeded","reason":"Complete","message":"","observedGeneration":0},"feedback":[],"conditions":[]}}]],"hooks":{"installed":true,"workload":"w","upgrade":false,"runs":{"before/0":null}}}"#;

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let record: Record = serde_json::from_str(FORMAT_1).unwrap();
        let decoded = decode(&encode(&record).entry).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), FORMAT_1);
        assert_eq!(page_key("web"), "4b5e57f6eb2f42b9039b3d1e13929295");
    }

    #[test]
    fn a_removal_that_still_needs_entries_keeps_its_stored_name() {
        let stored = FORMAT_1.replace(r#""items""#, r#""lacksClaims":true,"items""#);
        let record: Record = serde_json::from_str(&stored).unwrap();
        assert!(record.lacks_entries);
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }

    #[test]
    fn a_large_record_is_split_into_parts_that_fit_a_secret() {
        let mut record: Record = serde_json::from_str(FORMAT_1).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let text = String::from_iter((0..1_500_000).map(|_| random.alphanumeric()));
        record.spec = crate::packed_json::PackedJson::new(&text);
        let encoded = encode(&record);
        let (names, parts): (Vec<_>, Vec<_>) = encoded.parts.into_iter().unzip();
        assert!(parts.len() > 1 && parts.iter().all(|part| part.len() <= MAX_PART_BYTES));
        assert_eq!(part_names(&encoded.entry), names);
        assert!(decode(&parts.concat()).unwrap() == record);
    }

    #[test]
    fn a_damaged_record_is_an_error_and_not_an_empty_work() {
        let entry = encode(&serde_json::from_str(FORMAT_1).unwrap()).entry;
        assert!(decode(&entry[..entry.len() - 9]).is_err());
    }
}
