//! JSON text that the agent keeps for long: works' specs in the ledger, and live objects in the
//! informer's cache.
//!
//! A parsed tree of small maps takes forty times the memory of its text, so only text is kept. A
//! long text is also compressed, in blocks, so that one manifest can be read without the rest.

use std::{borrow::Cow, fmt, ops::Range, sync::Arc};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Compressing a shorter text would save too little to be worth the time.
const MIN_COMPRESSED_BYTES: usize = 4 * 1024;
const BLOCK_BYTES: usize = 32 * 1024;
/// A `serde_json` map is a B-tree, whose smallest node has room for eleven entries.
const PARSED_MAP_BYTES: usize = 704;
const PARSED_ELEMENT_BYTES: usize = 96;

/// Clones share the text.
#[derive(Clone, PartialEq)]
pub struct PackedJson(Content);

#[derive(Clone, PartialEq)]
enum Content {
    Plain(Arc<str>),
    Compressed(Arc<Blocks>),
}

#[derive(PartialEq)]
struct Blocks {
    blocks: Vec<Box<[u8]>>,
    len: usize,
    parsed_bytes: usize,
}

/// Roughly the memory that `json` takes as a `Value`. Punctuation inside strings makes it too high.
pub fn parsed_bytes(json: &str) -> usize {
    let cost = |byte| match byte {
        b'{' => PARSED_MAP_BYTES,
        b',' | b'[' => PARSED_ELEMENT_BYTES,
        _ => 1,
    };
    json.bytes().map(cost).sum()
}

impl PackedJson {
    pub fn new(json: &str) -> Self {
        if json.len() < MIN_COMPRESSED_BYTES {
            return Self(Content::Plain(json.into()));
        }
        let mut compressor = Compress::new(Compression::fast(), false);
        // Deflate makes no block more than an eighth longer.
        let mut output = Vec::with_capacity(2 * BLOCK_BYTES);
        let blocks = json.as_bytes().chunks(BLOCK_BYTES).map(|block| {
            compressor.reset();
            output.clear();
            let status = compressor.compress_vec(block, &mut output, FlushCompress::Finish);
            assert!(matches!(status, Ok(Status::StreamEnd)), "a block fits");
            output.as_slice().into()
        });
        Self(Content::Compressed(Arc::new(Blocks {
            blocks: blocks.collect(),
            len: json.len(),
            parsed_bytes: parsed_bytes(json),
        })))
    }

    /// The length of the text.
    pub fn len(&self) -> usize {
        match &self.0 {
            Content::Plain(json) => json.len(),
            Content::Compressed(content) => content.len,
        }
    }

    /// As [`parsed_bytes`].
    pub fn parsed_bytes(&self) -> usize {
        match &self.0 {
            Content::Plain(json) => parsed_bytes(json),
            Content::Compressed(content) => content.parsed_bytes,
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.slice(0..self.len())
    }

    /// `range` must begin and end between characters.
    pub fn slice(&self, range: Range<usize>) -> Cow<'_, str> {
        let blocks = match &self.0 {
            Content::Plain(json) => return json[range].into(),
            Content::Compressed(content) => &content.blocks,
        };
        let blocks = &blocks[range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES)];
        // The spare byte keeps a full block from reading as a lack of room.
        let mut bytes = vec![0; blocks.len() * BLOCK_BYTES + 1];
        let mut decompressor = Decompress::new(false);
        for (number, block) in blocks.iter().enumerate() {
            let output = &mut bytes[number * BLOCK_BYTES..][..=BLOCK_BYTES];
            decompressor.reset(false);
            let status = decompressor.decompress(block, output, FlushDecompress::Finish);
            assert!(matches!(status, Ok(Status::StreamEnd)), "a block is whole");
        }
        bytes.drain(..range.start % BLOCK_BYTES);
        bytes.truncate(range.len());
        // The error would quote the text.
        let text = String::from_utf8(bytes);
        text.unwrap_or_else(|_| panic!("a range splits a character"))
            .into()
    }
}

/// The text may hold a Secret.
impl fmt::Debug for PackedJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of JSON", self.len())
    }
}

/// As one string.
impl Serialize for PackedJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

impl<'de> Deserialize<'de> for PackedJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::new(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_text_reads_back_whatever_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [
            0,
            100,
            BLOCK_BYTES,
            BLOCK_BYTES + 1,
            3 * BLOCK_BYTES,
            200_000,
        ] {
            let mut mixed = String::from_iter((0..length).map(|_| random.char(..)));
            mixed.truncate(mixed.floor_char_boundary(length));
            for text in [mixed, "a".repeat(length)] {
                let packed = PackedJson::new(&text);
                assert!(packed.text() == text);
                for _ in 0..20 {
                    let mut ends =
                        [(); 2].map(|()| text.floor_char_boundary(random.usize(..=length)));
                    ends.sort_unstable();
                    assert!(packed.slice(ends[0]..ends[1]) == text[ends[0]..ends[1]]);
                }
            }
        }
    }
}
