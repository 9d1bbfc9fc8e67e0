//! Keeps each page of a list within a size in bytes. The API server limits a page only by its
//! number of objects, and a hundred objects can take 150 MiB.

use std::collections::HashMap;

use parking_lot::Mutex;
use roadstead_model::canonical;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::kubernetes::{ApiError, Page, Query};

const MAX_OBJECTS: usize = 100;
/// A longer page is abandoned, and asked for again with fewer objects.
pub const MAX_PAGE_BYTES: usize = 8 << 20;
/// Low enough that a page of objects that are larger than the last page's usually still fits.
const USUAL_PAGE_BYTES: usize = 1 << 20;

/// How many objects to ask for, by group and resource.
#[derive(Default)]
pub struct PageLimits(Mutex<HashMap<(String, String), usize>>);

fn key(query: &Query) -> (String, String) {
    (query.group.clone(), query.resource.clone())
}

impl PageLimits {
    pub fn get(&self, query: &Query) -> usize {
        let limit = self.0.lock().get(&key(query)).copied();
        limit.unwrap_or(MAX_OBJECTS)
    }

    /// Adapts the limit to the size of the objects in `page`.
    pub fn note(&self, query: &Query, page: &Page) {
        let bytes: usize = page.items.iter().map(|item| item.get().len()).sum();
        if let Some(limit) = (USUAL_PAGE_BYTES * page.items.len()).checked_div(bytes) {
            let limit = limit.clamp(1, MAX_OBJECTS);
            self.0.lock().insert(key(query), limit);
        }
    }
}

#[derive(Deserialize)]
struct List {
    metadata: Option<ListMetadata>,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

pub fn parse_page(bytes: &[u8]) -> Result<Page, ApiError> {
    let list: List = canonical::from_slice(bytes)
        .map_err(|_| ApiError::Transport("its answer is not a list".into()))?;
    let metadata = list.metadata.unwrap_or_default();
    Ok(Page {
        items: list.items.unwrap_or_default(),
        revision: metadata.resource_version.unwrap_or_default(),
        continue_from: metadata.r#continue.unwrap_or_default(),
    })
}
