//! Makes the hub's work a copy of the one that an agent has. `agents` uses this when a user reclaims
//! a work with `Take`.

use std::sync::Arc;

use roadstead_model::{
    api::{
        agent::Delivery,
        work::{WorkSpec, WorkStatus},
    },
    canonical,
    kubernetes::meta::ObjectMeta,
};

use super::{Error, Registry, invalid, metadata};
use crate::{
    kinds::{Kind, Works},
    store::{Content, Digests, HELD, Key, NewDesiredState, Record, Write},
    system::clock,
};

impl Registry {
    /// The write that makes the hub's work exactly the one that an agent has, with an empty status.
    pub async fn prepare_takeover(
        &self,
        current: Option<&Arc<Record>>,
        cluster: &str,
        delivery: &Delivery,
    ) -> Result<Write, Error> {
        let header = &delivery.header;
        let spec = Content::new(delivery.spec_json.clone());
        let typed = canonical::from_slice::<WorkSpec>(spec.text().as_bytes()).ok();
        let typed = typed.filter(|_| *spec.digest() == header.version.spec_hash);
        let typed = typed.ok_or_else(|| {
            Error::BadRequest("the agent's copy of the work is unreadable".into())
        })?;
        let same_work = current.filter(|current| current.meta().uid == header.version.uid);
        let mut meta = ObjectMeta {
            name: header.version.name.clone(),
            namespace: cluster.to_owned(),
            labels: header.labels.clone(),
            ..same_work
                .map(|current| current.meta().to_object_meta())
                .unwrap_or_default()
        };
        let (now, mut findings) = (clock::now(), Default::default());
        metadata::complete(&mut meta, &Works::NAMES, None, now, &mut findings);
        if !findings.errors.is_empty() {
            return Err(invalid(&Works, &meta.name, findings.errors));
        }
        meta.uid = header.version.uid.clone();
        meta.generation = header.version.generation;
        meta.creation_timestamp = Some(header.created);
        let key = Key::new(Works::RESOURCE, cluster, &meta.name);
        let desired = NewDesiredState {
            meta,
            generation_time: now,
            cached_spec: Works::cached_spec(&typed),
            digests: Digests {
                spec: spec.digest().to_owned(),
                ..Digests::default()
            },
            contents: vec![spec],
        };
        Ok(match current {
            None => Write::create(key, desired),
            Some(current) => Write::replace(current, desired)
                .with_status::<Works>(&WorkStatus::default())
                .clear_private(HELD),
        })
    }
}
