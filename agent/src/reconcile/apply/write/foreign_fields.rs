//! Removes fields that the manifest does not have, where an apply would wrongly keep them: at
//! adoption, when they override a blank variable, and when they make the result invalid.

use roadstead_expr::path::{self, Path, Step};
use roadstead_model::kubernetes::manifest::items;
use serde_json::Value;

use super::Writer;
use crate::{
    kubernetes::{ApiError, Verb},
    reconcile::{
        apply::merge::{self, Merged},
        decide::adopt::{self, Ownership},
        object::managed_fields::{self, Manager},
    },
};

/// Each try is one patch, which the server refuses whole unless its result is valid.
const MAX_TRIES: usize = 16;

pub(super) enum Dropping {
    Written(Value),
    /// No foreign field is the cause of the refusal.
    NoCure,
    /// One may be the cause, but it must stay, or there were too many to try.
    Untried,
}

impl Writer<'_> {
    async fn patch_to(&self, live: &Value, merged: &Value) -> Result<Value, ApiError> {
        let (body, manager) = (&merge::patch(live, merged), &*self.target.manager);
        Ok(self.send(Verb::MergePatch { body, manager }).await?.object)
    }

    /// See [`Ownership::replaces_installed_spec`].
    fn merge(&self, body: &Value, live: &Value, replaces_installed: bool) -> Merged {
        merge::merge(body, live, |manager| {
            manager.is_apply_by(&self.target.manager)
                || (replaces_installed && adopt::applies_files(manager))
        })
    }

    /// Drops what kubectl or Helm installed and the manifest lacks, as their own next release
    /// would. `None` if nothing was written.
    pub(super) async fn drop_installed_fields(
        &self,
        ownership: &Ownership<'_>,
        ignored: &[Path],
        body: &Value,
        live: &Value,
    ) -> Result<Option<Value>, ApiError> {
        if !ignored.is_empty() || !ownership.replaces_installed_spec(body, live) {
            return Ok(None);
        }
        let merged = self.merge(body, live, true).object;
        if merged == self.merge(body, live, false).object {
            return Ok(None);
        }
        match self.patch_to(live, &merged).await {
            // The apply then says what is wrong, or succeeds with those fields in place.
            Err(error) if error.is_invalid() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// A `valueFrom` is valid beside a blank `value`, and takes its place. `None` if nothing was
    /// written.
    pub(super) async fn drop_sources_of_blank_variables(
        &self,
        ignored: &[Path],
        body: &Value,
        live: &Value,
    ) -> Result<Option<Value>, ApiError> {
        if !has_blank_variable(&body["spec"]) {
            return Ok(None);
        }
        let merged = self.merge(body, live, false);
        let overrides = |source: &&Path| {
            matches!(&source[..], [variable @ .., Step::Key(last)] if last == "valueFrom"
                && path::get(&merged.object, variable).is_some_and(|it| it["value"] == ""))
        };
        let sources: Vec<_> = merged.foreign.iter().filter(overrides).cloned().collect();
        if sources.is_empty() {
            return Ok(None);
        }
        let object = merged.without(&sources);
        match (ignored.iter()).all(|it| path::get(&object, it) == path::get(live, it)) {
            true => self.patch_to(live, &object).await.map(Some),
            false => Ok(None),
        }
    }

    /// Writes `body` without the foreign fields that made the server refuse it, such as a second
    /// handler in a probe. A field goes only if that cures one of the server's errors.
    pub(super) async fn drop_conflicting_fields(
        &self,
        ownership: &Ownership<'_>,
        ignored: &[Path],
        body: &Value,
        live: &Value,
        refusal: &ApiError,
    ) -> Result<Dropping, ApiError> {
        let merged = self.merge(body, live, false);
        let is_protected = |manager: &Manager| {
            !manager.is_apply_by(&self.target.manager)
                && manager.subresource().is_empty()
                && !self.is_forced()
                && !ownership.may_force(&[manager.name()])
        };
        let protected: Vec<_> = managed_fields::managers(live)
            .filter(is_protected)
            .collect();
        let is_allowed = |object: &Value| {
            (protected.iter()).all(|manager| manager.values(object) == manager.values(live))
                && (ignored.iter()).all(|it| path::get(object, it) == path::get(live, it))
        };
        let (mut refusal, mut dropped, mut tries) = (refusal.clone(), Vec::new(), 0);
        let mut outcome = Dropping::NoCure;
        'errors: while let Some(field) = refusal.invalid_fields().first() {
            // The merge alone may do: an apply that empties a map or list makes it null.
            let nothing = (tries == 0).then(Vec::new);
            for suspect in nothing
                .into_iter()
                .chain(merged.suspects(&merge::parse_field(field)))
            {
                if suspect.iter().any(|path| dropped.contains(path)) {
                    continue;
                }
                tries += 1;
                if tries > MAX_TRIES {
                    return Ok(Dropping::Untried);
                }
                let paths = [dropped.clone(), suspect].concat();
                let object = merged.without(&paths);
                if !is_allowed(&object) {
                    outcome = Dropping::Untried;
                    continue;
                }
                match self.patch_to(live, &object).await {
                    Ok(object) => return Ok(Dropping::Written(object)),
                    Err(error) if error.invalid_fields().is_empty() => return Err(error),
                    Err(error) if error.invalid_fields().len() < refusal.invalid_fields().len() => {
                        (refusal, dropped, outcome) = (error, paths, Dropping::NoCure);
                        continue 'errors;
                    }
                    Err(_) => {}
                }
            }
            break;
        }
        Ok(outcome)
    }
}

fn has_blank_variable(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            items(&value["env"]).iter().any(|it| it["value"] == "")
                || fields.values().any(has_blank_variable)
        }
        Value::Array(elements) => elements.iter().any(has_blank_variable),
        _ => false,
    }
}
