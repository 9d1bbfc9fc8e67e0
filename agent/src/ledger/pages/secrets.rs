//! The API calls on the ledger's Secrets. `Pages` decides what to write, and calls these.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{
    Edits, FORMAT_ANNOTATION, LedgerPage, PART_KEY, ROLE_LABEL, Secrets, StoredSecret,
    WRITER_ANNOTATION, is_refusal,
};
use crate::{
    kubernetes::{ApiError, Query, Request, Verb, core_id},
    ledger::{Error, FORMAT_VERSION, codec},
};

const MANAGER: &str = "roadstead-agent";

impl Secrets {
    async fn send(&self, name: &str, verb: Verb<'_>) -> Result<Value, ApiError> {
        let id = core_id("secrets", &self.namespace, name);
        Ok(self
            .cluster
            .send(Request {
                id: &id,
                version: "v1",
                verb,
                as_user: None,
            })
            .await?
            .object)
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<StoredSecret>, ApiError> {
        match self.send(name, Verb::Get).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => Ok(Some(StoredSecret::of(&answer?))),
        }
    }

    pub(super) fn query(&self) -> Query {
        Query {
            label_selector: ROLE_LABEL.into(),
            ..Query::core("secrets", "Secret", &self.namespace)
        }
    }

    async fn create(
        &self,
        name: &str,
        role: &str,
        data: Map<String, Value>,
    ) -> Result<Value, ApiError> {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "roadstead.dev/ledger",
            "metadata": {
                "name": name,
                "labels": {ROLE_LABEL: role},
                "annotations": {FORMAT_ANNOTATION: FORMAT_VERSION.to_string(), WRITER_ANNOTATION: self.writer},
            },
            "data": data,
        });
        self.send(
            name,
            Verb::Create {
                body: &body,
                manager: MANAGER,
                dry_run: false,
            },
        )
        .await
    }

    pub(super) async fn create_part(&self, name: &str, content: &[u8]) -> Result<(), ApiError> {
        let data = Map::from_iter([(PART_KEY.into(), BASE64_STANDARD.encode(content).into())]);
        match self.create(name, "part", data).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn delete(&self, name: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let uid = match uid {
            Some(uid) => uid.to_owned(),
            None => match self.get(name).await? {
                Some(stored) => stored.uid,
                None => return Ok(()),
            },
        };
        match self.send(name, Verb::Delete { uid: &uid }).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn edit_page(
        &self,
        name: &str,
        page: &mut LedgerPage,
        edits: Edits,
    ) -> Result<(), Error> {
        let value = |entry: &Option<Vec<u8>>| {
            entry
                .as_ref()
                .map(|entry| BASE64_STANDARD.encode(entry))
                .into()
        };
        let mut data: Map<_, _> = edits
            .iter()
            .map(|(work, entry)| (codec::page_key(work), value(entry)))
            .collect();
        let answer = match &page.stored {
            Some(stored) => {
                let metadata = json!({"resourceVersion": stored.revision, "annotations": {WRITER_ANNOTATION: self.writer}});
                let body = json!({"metadata": metadata, "data": data});
                self.send(name, Verb::PatchOwn { body: &body }).await
            }
            None => {
                data.retain(|_, entry| !entry.is_null());
                self.create(name, "page", data).await
            }
        };
        match answer {
            Ok(secret) => {
                page.stored = Some(StoredSecret::of(&secret));
                for (work, _) in edits.iter().filter(|(_, entry)| entry.is_none()) {
                    page.works.remove(work);
                }
                Ok(())
            }
            Err(error)
                if error.is_conflict()
                    || (error.is_not_found() && page.stored.is_some())
                    || (is_refusal(&error) && page.stored.is_none()) =>
            {
                let found = self.get(name).await?;
                // A full quota also refuses a page that exists, as after a lost answer.
                if found.is_none() && is_refusal(&error) {
                    return Err(error.into());
                }
                let last_writer = page.stored.as_ref().map(|stored| &stored.writer);
                if found.as_ref().is_some_and(|found| {
                    found.writer != self.writer && Some(&found.writer) != last_writer
                }) {
                    return Err(Error::OtherWriter {
                        secret: name.into(),
                    });
                }
                page.stored = found;
                Err(Error::Conflict {
                    secret: name.into(),
                })
            }
            Err(error) => Err(error.into()),
        }
    }
}
