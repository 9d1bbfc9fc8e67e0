//! Deletes an object whose immutable field has changed, so that the writer can create it again.

use roadstead_model::{
    api::data::{RemovalCause, is_kept},
    kubernetes::manifest::{Identity, items},
};
use serde_json::Value;

use super::Writer;
use crate::{
    kubernetes::{ApiError, Verb},
    ledger::is_container,
    reconcile::{
        decide::adopt::Ownership,
        failure::WriteError,
        object::metadata::{is_suspended, uid_of},
        prune::data,
    },
};

impl Writer<'_> {
    /// Whether the server would create the manifest's object, if `live` were gone.
    pub(super) async fn validate_as_new(&self, live: &Value) -> Result<(), ApiError> {
        let mut body = self.body();
        if Identity::of(&body).is("", "Service") {
            drop_allocations(&mut body, live);
        }
        let create = Verb::Create {
            body: &body,
            manager: &self.target.manager,
            dry_run: true,
        };
        match self.send(create).await {
            // The server validates before it finds the name taken, so a conflict means "valid".
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// A manifest that is valid as a new object, and not as an update, changes an immutable field.
    /// Deletes the object then, if the work has asked for that.
    pub(super) async fn recreate(
        &self,
        ownership: &Ownership<'_>,
        as_new: Result<(), ApiError>,
        refusal: &ApiError,
    ) -> Result<Option<Value>, WriteError> {
        let (desired, target) = (self.ctx.desired, self.target);
        let is_replaceable_hook = desired
            .hook(target.ordinal)
            .is_some_and(|hook| hook.delete_before_creation);
        if is_replaceable_hook && desired.is_kept_for_manifest(target.ordinal, &target.id) {
            return Err(self.failure(refusal).into());
        }
        let mut failure = self.failure(refusal);
        if is_container(&target.id) || !ownership.others.is_empty() {
            return Err(failure.into());
        }
        let may_recreate = desired.settings(target).recreate || is_replaceable_hook;
        match as_new {
            Err(error) if may_recreate => return Err(self.failure(&error).into()),
            Err(_) => return Err(failure.into()),
            Ok(()) => {}
        }
        if ownership.entry.is_current() && !is_replaceable_hook {
            failure.message +=
                "; the manifest has not changed, and a repair never deletes an object";
            return Err(failure.into());
        }
        if !may_recreate {
            failure.message += "; set recreate in spec.roadstead.objects to replace the object";
            return Err(failure.into());
        }
        let live = self.get().await?;
        let Some(object) = live.as_ref().filter(|live| !is_suspended(live)) else {
            return Ok(live);
        };
        let is_protected =
            |it: &Value| is_kept(it, RemovalCause::Prune) || is_kept(it, RemovalCause::Delete);
        if !is_replaceable_hook && (is_protected(&self.body()) || is_protected(object)) {
            failure.message += "; it is not recreated, since helm.sh/resource-policy or Argo CD's sync-options keep it";
            return Err(failure.into());
        }
        if let Some(why) = data::why_kept(self.ctx, &target.id, object).await? {
            failure.message += &format!(
                "; it is not recreated, since {why}. Set spec.roadstead.deleteData to allow that"
            );
            return Err(failure.into());
        }
        let uid = uid_of(object);
        match self.send(Verb::Delete { uid }).await {
            Err(error) if !error.is_not_found() => Err(self.failure(&error).into()),
            _ => Ok(self.get().await?),
        }
    }
}

/// Leaves out the node ports and addresses that the live Service holds. They are free once it is
/// deleted, but a dry run finds them taken.
fn drop_allocations(service: &mut Value, live: &Value) {
    let Some(Value::Object(spec)) = service.get_mut("spec") else {
        return;
    };
    let live = &live["spec"];
    let node_ports = items(&live["ports"]).iter().map(|port| &port["nodePort"]);
    let held: Vec<_> = node_ports
        .chain([&live["healthCheckNodePort"]])
        .chain(items(&live["clusterIPs"]).iter().filter(|it| *it != "None"))
        .collect();
    spec.retain(|field, value| match field.as_str() {
        "clusterIP" | "healthCheckNodePort" => !held.contains(&&*value),
        "clusterIPs" => !items(value).iter().all(|address| held.contains(&address)),
        _ => true,
    });
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten().filter_map(Value::as_object_mut) {
        port.retain(|field, value| field != "nodePort" || !held.contains(&&*value));
    }
}
