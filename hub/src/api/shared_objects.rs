//! Shares the JSON of a large object among all the responses that are sending it. `render` uses it, so
//! that a thousand watches of one work hold one copy.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use roadstead_model::health::work_status::Reachability;
use tokio::sync::OnceCell;

use super::ApiError;
use crate::{
    auth::{Caller, Reservation},
    store::Record,
};

/// All that an object's JSON depends on, apart from its record.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Variant {
    /// The group and the version.
    pub version: [&'static str; 2],
    pub reachability: Reachability,
    pub is_metadata_only: bool,
    pub hides_secrets: bool,
    pub hides_owners: bool,
}

/// By the address of a record. An entry keeps its record, so the address is not reused meanwhile. A
/// revision would not do, since a dry run's record has one that a later write takes.
type Entries = HashMap<usize, Vec<(Variant, Weak<SharedObject>)>>;

#[derive(Default)]
pub(super) struct SharedObjects(Arc<Mutex<Entries>>);

pub(super) struct SharedObject {
    entries: Arc<Mutex<Entries>>,
    record: Arc<Record>,
    json: OnceCell<(String, Reservation)>,
    /// By caller.
    readers: Mutex<HashMap<String, Weak<Reader>>>,
}

/// Counts the object against one caller, however many of its responses hold it. Otherwise a caller
/// could fill the budget by holding on to what others have asked for.
struct Reader {
    object: Arc<SharedObject>,
    _share: Reservation,
}

fn address(record: &Arc<Record>) -> usize {
    Arc::as_ptr(record).addr()
}

fn find(variants: &[(Variant, Weak<SharedObject>)], variant: Variant) -> Option<Arc<SharedObject>> {
    let mut same = variants.iter().filter(|(known, _)| *known == variant);
    same.find_map(|(_, object)| object.upgrade())
}

impl SharedObjects {
    pub fn get(&self, record: &Arc<Record>, variant: Variant) -> Option<Arc<SharedObject>> {
        find(self.0.lock().get(&address(record))?, variant)
    }

    pub fn get_or_add(&self, record: &Arc<Record>, variant: Variant) -> Arc<SharedObject> {
        let mut entries = self.0.lock();
        let variants = entries.entry(address(record)).or_default();
        find(variants, variant).unwrap_or_else(|| {
            let object = Arc::new(SharedObject {
                entries: self.0.clone(),
                record: record.clone(),
                json: OnceCell::new(),
                readers: Mutex::default(),
            });
            variants.push((variant, Arc::downgrade(&object)));
            object
        })
    }
}

impl SharedObject {
    /// The JSON. `render` makes it, with the memory that it takes, unless another response has.
    pub async fn read(
        self: Arc<Self>,
        caller: &Caller,
        render: impl Future<Output = Result<(String, Reservation), ApiError>>,
    ) -> Result<Bytes, ApiError> {
        let rendered = self.json.get_or_try_init(|| async {
            let (mut json, mut reservation) = render.await?;
            json.shrink_to_fit();
            reservation.shrink_to(json.len());
            reservation.share();
            Ok::<_, ApiError>((json, reservation))
        });
        let bytes = rendered.await?.0.len();
        let mut readers = self.readers.lock();
        if let Some(reader) = readers.get(&caller.name).and_then(Weak::upgrade) {
            return Ok(Bytes::from_owner(Json(reader)));
        }
        let mut share = caller.reservation(0);
        share.count_shared(bytes)?;
        let reader = Arc::new(Reader {
            object: self.clone(),
            _share: share,
        });
        readers.insert(caller.name.clone(), Arc::downgrade(&reader));
        Ok(Bytes::from_owner(Json(reader)))
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        let (mut entries, address) = (self.entries.lock(), address(&self.record));
        if let Some(variants) = entries.get_mut(&address) {
            variants.retain(|(_, object)| object.strong_count() > 0);
            if variants.is_empty() {
                entries.remove(&address);
            }
        }
    }
}

struct Json(Arc<Reader>);

impl AsRef<[u8]> for Json {
    fn as_ref(&self) -> &[u8] {
        let rendered = self.0.object.json.get();
        rendered
            .expect("a reader is made after the JSON")
            .0
            .as_bytes()
    }
}
