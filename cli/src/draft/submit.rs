//! Checking drafts, and writing them to the hub.

use std::fmt;

use anyhow::{anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use roadstead_model::manifest::Identity;
use serde_json::Value;

use super::merge::merge;
use super::{Draft, refuse_duplicates};
use crate::hub::{self, Answer, Hub, Refusal, Resource};
use crate::target::Target;
use crate::{kinds, output};

const CONCURRENT_CHECKS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Configured,
    Unchanged,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
        })
    }
}

pub struct Submitted<'a> {
    pub target: Target<'a>,
    pub outcome: Outcome,
    /// As the hub has it now, or would have after a dry run.
    pub object: Value,
}

/// Runs the hub's own validation here, for the kinds that this program knows.
pub fn check_offline(drafts: &[Draft]) -> anyhow::Result<()> {
    refuse_duplicates(drafts)?;
    for draft in drafts {
        if let Err(usage) = draft.require_namespaces() {
            output::warning(&usage.0);
        }
        let Identity { group, kind, .. } = Identity::of(&draft.object);
        let Some(findings) = kinds::of(group, kind).validate(&draft.object) else {
            draft.warn(&[format!(
                "only the hub can check a {kind}; use --dry-run=server"
            )]);
            continue;
        };
        if !findings.errors.is_empty() {
            let causes: Vec<_> = findings.errors.iter().map(ToString::to_string).collect();
            return Err(draft.refusal(&causes));
        }
        draft.warn(&findings.warnings);
    }
    Ok(())
}

/// Writes the drafts in order and tells `report` of each. If the hub would refuse any, none is
/// written.
pub async fn submit<'a>(
    hub: &'a Hub,
    mut drafts: Vec<Draft>,
    dry_run: bool,
    mut report: impl FnMut(&Submitted) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Submitted<'a>>> {
    let resources =
        (drafts.iter_mut().map(|draft| draft.address(hub))).collect::<anyhow::Result<Vec<_>>>()?;
    refuse_duplicates(&drafts)?;
    drafts.iter().try_for_each(Draft::require_namespaces)?;
    let addressed = || drafts.iter().zip(resources.iter().copied());

    if drafts.len() > 1 && !dry_run {
        stream::iter(addressed())
            .map(async |(draft, resource)| {
                let checked = draft.write(hub, resource, true).await;
                checked.map(drop).map_err(|error| draft.explain(error))
            })
            .buffered(CONCURRENT_CHECKS)
            .try_collect::<()>()
            .await
            .map_err(|error| anyhow!("{error:#}\nnothing was changed"))?;
    }

    let mut all = Vec::new();
    for (draft, resource) in addressed() {
        let (outcome, answer) = match draft.write(hub, resource, dry_run).await {
            Ok(written) => written,
            Err(error) if all.is_empty() || dry_run => return Err(draft.explain(error)),
            Err(error) => bail!(
                "{:#}\n{} of {} objects were written; running the command again is safe",
                draft.explain(error),
                all.len(),
                drafts.len()
            ),
        };
        draft.warn(&answer.warnings);
        let submitted = Submitted {
            target: Target::of(resource, &answer.object),
            outcome,
            object: answer.object,
        };
        report(&submitted)?;
        all.push(submitted);
    }
    Ok(all)
}

impl Draft {
    /// Finds this draft's resource, and settles its namespace as kubectl would.
    pub fn address<'a>(&mut self, hub: &'a Hub) -> anyhow::Result<&'a Resource> {
        let identity = Identity::of(&self.object);
        let resource = (hub.resource_for(&identity))
            .map_err(|error| anyhow!("{}", self.locate(&error.to_string())))?;
        let has_namespace = !identity.namespace.is_empty();
        if let Some(metadata) = self.object["metadata"].as_object_mut() {
            if !resource.namespaced {
                metadata.remove("namespace");
            } else if !has_namespace {
                metadata.insert("namespace".to_owned(), hub.default_namespace().into());
            }
        }
        Ok(resource)
    }

    async fn write(
        &self,
        hub: &Hub,
        resource: &Resource,
        dry_run: bool,
    ) -> Result<(Outcome, Answer), hub::Error> {
        let target = Target::of(resource, &self.object);
        hub::retry_conflicts(async || {
            let live = match target.name.as_str() {
                "" => None,
                _ => hub.get(&target.path()).await?,
            };
            let next = merge(self, live.as_ref());
            let Some(live) = live else {
                let path = resource.collection(&target.namespace);
                return Ok((
                    Outcome::Created,
                    hub.write(Method::POST, &path, &next, dry_run).await?,
                ));
            };
            // Sent even when nothing differs: the hub then writes nothing, but still warns.
            let answer = hub
                .write(Method::PUT, &target.path(), &next, dry_run)
                .await?;
            Ok((compare(&live, &answer.object), answer))
        })
        .await
    }

    fn explain(&self, error: hub::Error) -> anyhow::Error {
        match error {
            hub::Error::Refused(Refusal { code, causes, .. })
                if !causes.is_empty()
                    && matches!(
                        code,
                        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY
                    ) =>
            {
                self.refusal(&causes)
            }
            hub::Error::Refused(refusal) => self.refusal(&[refusal.message]),
            other => other.into(),
        }
    }
}

/// The hub's answer is compared, not the request, since the hub drops what means nothing.
fn compare(before: &Value, after: &Value) -> Outcome {
    let same_metadata = ["labels", "annotations", "finalizers", "ownerReferences"]
        .iter()
        .all(|field| before["metadata"][field] == after["metadata"][field]);
    if same_metadata && before["spec"] == after["spec"] {
        Outcome::Unchanged
    } else {
        Outcome::Configured
    }
}
