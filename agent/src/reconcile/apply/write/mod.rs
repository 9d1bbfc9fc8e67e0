//! Writes one object to the cluster by its update strategy, and records the result in the ledger.
//! Managed objects call it.

mod foreign_fields;
mod put;
mod recreate;

use roadstead_expr::path::Path;
use roadstead_model::{
    api::work::{IgnoreCondition, IgnoreFields, StrategyType},
    ignore_fields,
    kubernetes::secrets,
};
use serde_json::{Value, json};

use crate::{
    kubernetes::{ApiError, Reply, Verb},
    ledger::{LastWrite, ObjectEntry, is_container},
    reconcile::{
        context::ReconcileContext,
        decide::adopt::{self, Ownership},
        desired::Target,
        failure::{ReconcileError, WriteError},
        manifests::ManifestSummary,
        object::{body, managed_fields, metadata::uid_of},
    },
};

/// Bounds the rounds of reading an object and finding that it has changed again.
const MAX_ROUNDS: usize = 5;
/// No object has this resource version. The API server ignores the precondition when an apply
/// creates the object, so it makes an apply fail exactly if the object exists.
const ONLY_IF_ABSENT: &str = "1";

fn locate(rules: &[&IgnoreFields], object: &Value) -> Result<Vec<Path>, ReconcileError> {
    let mut paths = Vec::new();
    for rule in rules {
        paths.extend(
            ignore_fields::locate(rule, object).map_err(|error| ReconcileError {
                reason: "AppliedManifestSSAIgnoreFieldError",
                is_permanent: true,
                ..ReconcileError::new(format!("ignoreFields: {error}"))
            })?,
        );
    }
    Ok(paths)
}

pub struct Writer<'a> {
    pub ctx: &'a ReconcileContext<'a>,
    pub target: &'a Target,
}

impl Writer<'_> {
    /// Parsed for each use, so that a write holds as few copies of a large object as it can.
    fn body(&self) -> Value {
        self.ctx.desired.body(self.target, self.ctx.agent())
    }

    fn manifest(&self) -> Value {
        self.ctx.desired.manifests.parse(self.target.ordinal)
    }

    fn summary(&self) -> &ManifestSummary {
        &self.ctx.desired.summaries()[self.target.ordinal]
    }

    /// Whether the work asks to take its fields from any other manager.
    fn is_forced(&self) -> bool {
        let options = self.ctx.desired.settings(self.target).server_side_apply;
        options.is_some_and(|options| options.force)
    }

    fn failure(&self, error: &ApiError) -> ReconcileError {
        if error.is_unauthorized() && self.ctx.desired.executor.is_none() {
            self.ctx.shared.denials.note(&self.target.id);
        }
        let may_be_malformed =
            self.target.kind == "Secret" && matches!(error.code(), Some(400 | 500));
        match may_be_malformed
            .then(|| secrets::malformed_value(&self.manifest()))
            .flatten()
        {
            Some((field, fault)) => ReconcileError {
                is_permanent: true,
                ..ReconcileError::new(format!("{field}: {fault}"))
            },
            None => ReconcileError::of_call(&self.target.id, error),
        }
    }

    async fn send(&self, verb: Verb<'_>) -> Result<Reply, ApiError> {
        self.ctx
            .send_as_work(&self.target.id, &self.target.version, verb)
            .await
    }

    pub async fn get(&self) -> Result<Option<Value>, ReconcileError> {
        match self.send(Verb::Get).await {
            Ok(reply) => Ok(Some(reply.object)),
            Err(error) if error.is_object_missing() => Ok(None),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// `live` is the object as last seen. A new object costs one call: nothing is read first.
    pub async fn write(&self, mut live: Option<Value>) -> Result<Value, WriteError> {
        let (ctx, target) = (self.ctx, self.target);
        let _lock = ctx.shared.locks.lock_to_write(&target.id).await;
        if ctx.is_superseded() {
            return Err(WriteError::Superseded);
        }
        if !target.keep {
            ctx.check_executor_may("delete", &target.id).await?;
        }
        let (entry, others) = (ctx.entry(&target.id), ctx.other_owners(&target.id));
        let ownership = Ownership {
            target,
            entry: &entry,
            others: &others,
        };
        if let Some(work) = ownership.exclusive_owner() {
            return Err(
                ReconcileError::new(format!("it belongs to the job of work {work}")).into(),
            );
        }

        let rules = self.ignore_rules(&entry);
        let ignored = match rules.is_empty() {
            true => Vec::new(),
            false => locate(&rules, &self.body())?,
        };
        if let Some(duplicate_owner) = ownership.duplicate_owner() {
            let cause = format!(
                "work {duplicate_owner} writes it as the field manager {:?} too, and each would remove the other's fields; give each its own fieldManager",
                target.manager
            );
            return Err(ReconcileError::new(cause).into());
        }
        let mut namespace = Ok(());
        if live.is_none() {
            namespace = ctx.create_namespace().await;
            if entry.uid.is_some()
                || !rules.is_empty()
                || target.strategy == StrategyType::CreateOnly
            {
                live = self.get().await?;
            }
        }
        let is_config =
            target.id.group.is_empty() && ["ConfigMap", "Secret"].contains(&&*target.kind);
        let data_before = (live.as_ref().filter(|_| is_config)).map(|live| live["data"].clone());
        let was_applied = live
            .as_ref()
            .is_some_and(|live| managed_fields::applied_by(live, &target.manager).is_some());
        let reply = self
            .put(&ownership, &ignored, live)
            .await
            .map_err(|mut write_error| {
                if let (WriteError::Failed(failure), Err(error)) = (&mut write_error, namespace)
                    && failure.message.starts_with("namespaces ")
                {
                    failure.message = format!("cannot create its namespace: {error}");
                    failure.unanswered = error.is_unanswered();
                }
                write_error
            })?;
        // Recorded before the takeover, which removes the previous managers from the object.
        if entry.uid.as_deref() != Some(uid_of(&reply.object)) {
            self.record_new_uid(&ownership, &reply);
        }
        let object = self
            .take_over(&ownership, reply.object, !reply.created && !was_applied)
            .await?;
        let data_changed = (is_config && data_before.as_ref() != Some(&object["data"]))
            .then(|| managed_fields::last_write(&object))
            .flatten();
        self.record_write(&object, data_changed);
        Ok(object)
    }

    /// Records the UID of an object that was just created or adopted, and who managed it before.
    fn record_new_uid(&self, ownership: &Ownership, reply: &Reply) {
        let (ctx, target) = (self.ctx, self.target);
        let previous = adopt::previous_managers(&reply.object, ownership.entry, ownership.others)
            .filter(|_| !reply.created);
        let was_kept = ctx.shared.kept.contains(&target.id, uid_of(&reply.object));
        // What a work owned under Open Cluster Management is wholly the work's.
        let may_hold_foreign_objects = is_container(&target.id)
            && !was_kept
            && previous.is_some()
            && !adopt::has_ocm_owner(&reply.object);
        ctx.update_entry(&target.id, |entry| {
            entry.uid = Some(uid_of(&reply.object).into());
            entry.adopted_from = previous;
            entry.has_foreign_objects |= may_hold_foreign_objects;
        });
        if was_kept {
            ctx.shared.kept.review();
        }
    }

    fn record_write(&self, object: &Value, data_changed: Option<jiff::Timestamp>) {
        let (ctx, target) = (self.ctx, self.target);
        ctx.update_entry(&target.id, |entry| {
            entry.managers = vec![target.manager.clone()];
            entry.keep = target.keep;
            let known = entry.written.as_ref().and_then(|it| it.data_changed);
            let data_changed = data_changed.or(known);
            entry.written = Some(LastWrite {
                digest: target.digest.clone(),
                manifest: target.manifest_digest.clone(),
                run: target.run_digest.clone(),
                fingerprint: managed_fields::fingerprint(object, &target.manager),
                order: managed_fields::order_fingerprint(object, &target.manager),
                replicas: self.summary().replicas,
                data_changed,
            });
        });
    }

    fn ignore_rules(&self, entry: &ObjectEntry) -> Vec<&IgnoreFields> {
        let options = self.ctx.desired.settings(self.target).server_side_apply;
        // Adoption is no change of manifest, so local values survive it.
        let manifest_changed = entry
            .written
            .as_ref()
            .is_some_and(|written| written.manifest != self.target.manifest_digest);
        let rules = options
            .into_iter()
            .flat_map(|options| &options.ignore_fields);
        rules
            .filter(|rule| {
                !(manifest_changed && rule.condition == Some(IgnoreCondition::OnSpokeChange))
            })
            .collect()
    }

    async fn take_over(
        &self,
        ownership: &Ownership<'_>,
        mut object: Value,
        first_apply: bool,
    ) -> Result<Value, ReconcileError> {
        let manifest = json!({"metadata": self.manifest()["metadata"].take()});
        for _ in 0..MAX_ROUNDS {
            let Some(patch) =
                ownership.takeover_patch(&object, &manifest, self.ctx.agent(), first_apply)
            else {
                return Ok(object);
            };
            object = match self
                .send(Verb::MergePatch {
                    body: &patch,
                    manager: &self.target.manager,
                })
                .await
            {
                Ok(reply)
                    if reply.object["metadata"]["labels"][body::AGENT_LABEL]
                        == self.ctx.agent() =>
                {
                    return Ok(reply.object);
                }
                Ok(_) => {
                    return Err(ReconcileError::new(format!(
                        "the cluster removes the label {}, so the object cannot be watched",
                        body::AGENT_LABEL
                    )));
                }
                Err(error) if error.is_conflict() => match self.get().await? {
                    Some(again) if uid_of(&again) == uid_of(&object) => again,
                    _ => break,
                },
                Err(error) => return Err(self.failure(&error)),
            };
        }
        Err(ReconcileError::new(
            "the object changed while it was being taken over",
        ))
    }

    /// Gives a finished Job its time to live, once its outcome is safe in the ledger.
    pub async fn start_ttl(&self, uid: &str) -> Result<Value, WriteError> {
        self.ctx.store().await?;
        let body =
            json!({"metadata": {"uid": uid}, "spec": {body::JOB_TTL: self.summary().withheld_ttl}});
        let reply = self
            .send(Verb::MergePatch {
                body: &body,
                manager: &self.target.manager,
            })
            .await;
        Ok(reply.map_err(|error| self.failure(&error))?.object)
    }
}
