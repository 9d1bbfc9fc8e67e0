//! A backup as bytes. This is a stored format.
//!
//! ```text
//! roadstead-backup VERSION\n   header   page …   a page with no rows
//! ```
//!
//! After the first line, each part is its length in four bytes, a protobuf message, and the
//! SHA-256 of all the lengths and messages so far. Rows are as the database has them: encrypted.

use std::io::{self, BufRead, Read, Write};

use prost::Message;
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::Error;
use crate::store::{Revision, database::export::Page};

pub const MAGIC: &str = "roadstead-backup ";
/// Raise it with the database's format, and migrate the rows of older backups.
pub(super) const VERSION: u32 = 1;
const MAX_FIRST_LINE_BYTES: u64 = 64;
/// Far above a page with the largest row in it.
const MAX_PART_BYTES: u32 = 256 << 20;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Header {
    #[prost(int64, tag = "1")]
    pub revision: Revision,
    #[prost(int64, tag = "2")]
    pub compacted: Revision,
    #[prost(string, tag = "3")]
    pub key_id: String,
    /// What the key's file holds, if the key travels with the backup.
    #[prost(string, optional, tag = "4")]
    pub key: Option<String>,
    /// RFC 3339.
    #[prost(string, tag = "5")]
    pub taken: String,
}

pub(super) struct BackupWriter<W> {
    output: W,
    digest: Context,
}

impl<W: Write> BackupWriter<W> {
    pub fn start(mut output: W, header: &Header) -> Result<Self, Error> {
        writeln!(output, "{MAGIC}{VERSION}").map_err(Error::Write)?;
        let digest = Context::new(&SHA256);
        let mut writer = Self { output, digest };
        writer.part(header)?;
        Ok(writer)
    }

    pub fn page(&mut self, page: &Page) -> Result<(), Error> {
        self.part(page)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.part(&Page::default())?;
        self.output.flush().map_err(Error::Write)
    }

    fn part(&mut self, message: &impl Message) -> Result<(), Error> {
        let bytes = message.encode_to_vec();
        let length =
            u32::try_from(bytes.len()).map_err(|cause| Error::Write(io::Error::other(cause)))?;
        let length = length.to_be_bytes();
        self.digest.update(&length);
        self.digest.update(&bytes);
        let sum = self.digest.clone().finish();
        [&length, &bytes[..], sum.as_ref()]
            .iter()
            .try_for_each(|piece| self.output.write_all(piece))
            .map_err(Error::Write)
    }
}

pub(super) struct BackupReader<R> {
    input: R,
    digest: Context,
}

impl<R: BufRead> BackupReader<R> {
    pub fn start(mut input: R) -> Result<(Self, Header), Error> {
        let mut line = Vec::new();
        let mut start = input.by_ref().take(MAX_FIRST_LINE_BYTES);
        start.read_until(b'\n', &mut line).map_err(Error::Read)?;
        let line = String::from_utf8_lossy(&line);
        let version = line
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.strip_suffix('\n'));
        match version.and_then(|version| version.parse().ok()) {
            Some(VERSION) => {}
            Some(found) if found > VERSION => return Err(Error::Newer(found)),
            _ => return Err(Error::NotABackup),
        }
        let digest = Context::new(&SHA256);
        let mut reader = Self { input, digest };
        let header = reader.part()?;
        Ok((reader, header))
    }

    /// `None` only once the whole backup has proved sound.
    pub fn page(&mut self) -> Result<Option<Page>, Error> {
        let page: Page = self.part()?;
        if !page.rows.is_empty() {
            return Ok(Some(page));
        }
        match self.input.fill_buf().map_err(Error::Read)? {
            [] => Ok(None),
            _ => Err(Error::Damaged("something follows its end")),
        }
    }

    fn part<M: Message + Default>(&mut self) -> Result<M, Error> {
        let (mut length, mut sum) = ([0; 4], [0; SHA256_OUTPUT_LEN]);
        self.fill(&mut length)?;
        if u32::from_be_bytes(length) > MAX_PART_BYTES {
            return Err(Error::Damaged("a part is too long"));
        }
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.fill(&mut bytes)?;
        self.fill(&mut sum)?;
        self.digest.update(&length);
        self.digest.update(&bytes);
        if self.digest.clone().finish().as_ref() != sum {
            return Err(Error::Damaged("a checksum is wrong"));
        }
        M::decode(&bytes[..]).map_err(|_| Error::Damaged("a part is unreadable"))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), Error> {
        self.input
            .read_exact(buffer)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::Truncated,
                _ => Error::Read(error),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::database::export::Row;

    fn read(bytes: &[u8]) -> Result<Vec<Page>, Error> {
        let (mut reader, _) = BackupReader::start(bytes)?;
        std::iter::from_fn(|| reader.page().transpose()).collect()
    }

    #[test]
    fn any_cut_flipped_bit_or_addition_is_refused() {
        let row = Row {
            body: b"body".to_vec(),
            ..Row::default()
        };
        let page = Page {
            table: 1,
            rows: vec![row],
        };
        let mut bytes = Vec::new();
        let mut writer = BackupWriter::start(&mut bytes, &Header::default()).unwrap();
        writer.page(&page).unwrap();
        writer.page(&page).unwrap();
        writer.finish().unwrap();
        assert_eq!(read(&bytes).unwrap(), [page.clone(), page]);

        for index in 0..bytes.len() {
            let cut = read(&bytes[..index]);
            assert!(matches!(cut, Err(Error::Truncated | Error::NotABackup)));
            for bit in 0..8 {
                let mut flipped = bytes.clone();
                flipped[index] ^= 1 << bit;
                assert!(read(&flipped).is_err(), "bit {bit} of byte {index}");
            }
        }
        bytes.push(b'\n');
        assert!(matches!(read(&bytes), Err(Error::Damaged(_))));
        assert!(matches!(
            read(b"roadstead-backup 2\n"),
            Err(Error::Newer(2))
        ));
    }
}
