//! Watches one object until it is healthy, planned or gone, for every command that waits.

mod add_on;
mod failure_log;
mod placements;

use std::time::Duration;

use anyhow::{anyhow, bail};
use roadstead_model::api::{add_on::kind::ADD_ON, health::Health, replica_set};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

pub use add_on::until_synced;
pub use failure_log::with_failure_log;
use placements::PlacementGenerations;

use crate::hub::{self, Event, Hub, Watch};
use crate::kinds::{self, KindHandler, WaitState};
use crate::output::{self, Screen, Table, Text};
use crate::target::CommandTarget;
use crate::typed;

/// An error lists this many of the objects that are not healthy.
const MAX_PARTS_SHOWN: usize = 10;

/// The time that all waits of one command share.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    started: Instant,
    length: Duration,
}

impl Deadline {
    pub fn after(length: Duration) -> Self {
        Self {
            started: Instant::now(),
            length,
        }
    }
}

/// Which versions of an object may end a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    /// Only the generation that this command applied. The health of someone else's change says
    /// nothing about ours.
    Applied,
    Latest,
}

/// Waits until `object` is healthy, and returns it as it is then.
pub async fn until_healthy(
    hub: &Hub,
    target: &CommandTarget<'_>,
    object: &Value,
    generation: Generation,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    match target.resource.kind.as_str() {
        ADD_ON => add_on::until_healthy(hub, target, object, generation, deadline).await,
        _ => until_own_health(hub, target, object, generation, deadline).await,
    }
}

async fn until_own_health(
    hub: &Hub,
    target: &CommandTarget<'_>,
    object: &Value,
    generation: Generation,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    let kind = target.resource.handler();
    let generations = PlacementGenerations::fetch(hub, target, object).await?;
    let is_set = target.resource.kind == replica_set::KIND;
    let (mut shown, mut is_failed_rollout) = (None, false);
    let decide = |current: Option<&Value>| {
        if let Some(current) = current {
            show_progress(target, current, deadline, &mut shown)?;
        }
        let latest = current.unwrap_or(object);
        match evaluate(kind, object, current, generation)? {
            Err(cause) => bail!("{target} {cause}"),
            Ok(_) if !generations.is_observed_by(latest)? => Ok(false),
            Ok(WaitState::Failed) => {
                is_failed_rollout = is_set && kinds::rollout_of(latest)?.failure.is_some();
                bail!("{target} is {}", diagnosis(kind, latest)?)
            }
            // Only `apply` stops here. `wait` goes on, since a script may be waiting for clusters
            // to join.
            Ok(_)
                if is_set
                    && generation == Generation::Applied
                    && kinds::selects_nothing(latest)? =>
            {
                bail!("{target} is {}", diagnosis(kind, latest)?)
            }
            Ok(progress) => Ok(progress == WaitState::Done),
        }
    };
    let timed_out = |last: &Value| Ok(format!("{target} is {}", diagnosis(kind, last)?));
    match follow(hub, target, object, deadline, decide, timed_out).await {
        Err(error) if is_failed_rollout => Err(with_failure_log(hub, target, error).await),
        last => Ok(last?.unwrap_or_default()),
    }
}

pub async fn until_exists(
    hub: &Hub,
    target: &CommandTarget<'_>,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    let exists = |current: Option<&Value>| Ok(current.is_some_and(Value::is_object));
    let timed_out = |_: &Value| Ok(target.not_found().to_string());
    let found = follow(hub, target, &Value::Null, deadline, exists, timed_out).await?;
    Ok(found.unwrap_or_default())
}

/// Waits until a replica set's status follows its spec and its Placements, and passes `test`.
pub async fn until_planned(
    hub: &Hub,
    target: &CommandTarget<'_>,
    set: &Value,
    test: impl Fn(&Value) -> anyhow::Result<bool>,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    let generations = PlacementGenerations::fetch(hub, target, set).await?;
    let decide = |current: Option<&Value>| {
        let current = current.ok_or_else(|| target.not_found())?;
        Ok(kinds::is_planned(current)? && generations.is_observed_by(current)? && test(current)?)
    };
    let timed_out = |_: &Value| Ok(format!("the hub has not yet planned {target}"));
    let last = follow(hub, target, set, deadline, decide, timed_out).await?;
    Ok(last.unwrap_or_default())
}

/// Waits until `object`, whose deletion was asked for, is gone.
pub async fn until_gone(
    hub: &Hub,
    target: &CommandTarget<'_>,
    object: &Value,
    deadline: Deadline,
) -> anyhow::Result<()> {
    let uid = typed::metadata(object)?.uid;
    let decide = |current: Option<&Value>| {
        let current = current.map(typed::metadata).transpose()?;
        Ok(current.is_none_or(|current| current.uid != uid))
    };
    let timed_out = |last: &Value| {
        let cause = match target.resource.handler().health(last)? {
            Some(health) => health.message,
            None => format!(
                "it waits for {}",
                Value::from(typed::metadata(last)?.finalizers)
            ),
        };
        Ok(format!(
            "{target} is still being deleted: {cause}\n\
             the deletion goes on; if it cannot finish, --force leaves what remains on the cluster"
        ))
    };
    follow(hub, target, object, deadline, decide, timed_out)
        .await
        .map(drop)
}

/// Calls `is_over` with each state of an object until it returns true, and returns that state.
pub async fn follow(
    hub: &Hub,
    target: &CommandTarget<'_>,
    first: &Value,
    deadline: Deadline,
    mut is_over: impl FnMut(Option<&Value>) -> anyhow::Result<bool>,
    timed_out: impl Fn(&Value) -> anyhow::Result<String>,
) -> anyhow::Result<Option<Value>> {
    let mut current = Some(first.clone());
    let mut outage: Option<hub::Error> = None;
    let mut watch = Watch::new(hub, target.query(), |object| object);
    while !is_over(current.as_ref())? {
        let Ok(event) = timeout_at(deadline.started + deadline.length, watch.next()).await else {
            // Earlier waits may have used up the deadline before this one saw any event, so it
            // looks once more.
            if outage.is_none()
                && let Ok(now) = hub.get(&target.path()).await
            {
                current = now;
                if is_over(current.as_ref())? {
                    break;
                }
            }
            let state = timed_out(current.as_ref().unwrap_or(first))?;
            let length = output::short_duration(deadline.length);
            return Err(match outage {
                Some(outage) => {
                    anyhow!("timed out after {length}: {outage}\nwhen last seen, {state}")
                }
                None => anyhow!("timed out after {length}: {state}"),
            });
        };
        match event? {
            Event::Listed(mut objects) => (current, outage) = (objects.pop(), None),
            Event::Changed(object) => current = Some(object),
            Event::Deleted(_) => current = None,
            Event::Interrupted(error) => {
                output::warning(&format!("{error}; trying again"));
                outage = Some(error);
            }
        }
    }
    Ok(current)
}

/// The progress of a wait that began with `first`. The inner error says why it can never succeed,
/// and the outer one that an object cannot be read.
fn evaluate(
    kind: &dyn KindHandler,
    first: &Value,
    current: Option<&Value>,
    wanted: Generation,
) -> anyhow::Result<Result<WaitState, String>> {
    let (first, metadata) = (
        typed::metadata(first)?,
        current.map(typed::metadata).transpose()?,
    );
    let Some((current, metadata)) = current.zip(metadata.filter(|it| it.uid == first.uid)) else {
        return Ok(Err("was deleted during the wait".to_owned()));
    };
    let (applied, now) = (first.generation, metadata.generation);
    Ok(if metadata.deletion_timestamp.is_some() {
        Err("is being deleted".to_owned())
    } else if wanted == Generation::Applied && applied != now {
        Err(format!(
            "was changed by someone else: generation {applied} was applied, and it is now at {now}"
        ))
    } else {
        Ok(kind.progress(current)?)
    })
}

/// The verdict, then each part that is not healthy.
fn diagnosis(kind: &dyn KindHandler, object: &Value) -> anyhow::Result<String> {
    let health = kind.health(object)?.unwrap_or_default();
    let verdict = |health: &Health| {
        let explanation = health.message.replace('\n', " ");
        format!("{} ({}): {explanation}", health.state, health.reason)
    };
    let mut parts = kind.parts(object)?;
    // Skips the parts whose message the work's own message already quotes.
    parts.retain(|part| {
        !part.health.state.is_good() && !health.message.contains(&part.health.message)
    });
    parts.sort_by_key(|part| part.health.state);
    let lines = parts
        .iter()
        .map(|part| format!("{} is {}", part.label(), verdict(&part.health)));
    let summary_lines = kind.summary_lines(object)?.into_iter();
    let lines = lines.chain(summary_lines.filter(|line| *line != health.message));
    Ok(output::first_few(
        [verdict(&health)].into_iter().chain(lines),
        1 + MAX_PARTS_SHOWN,
        "\n",
    ))
}

/// On a terminal, a line for each change.
fn show_progress(
    target: &CommandTarget,
    object: &Value,
    deadline: Deadline,
    shown: &mut Option<String>,
) -> anyhow::Result<()> {
    let (screen, kind) = (Screen::stderr(), target.resource.handler());
    let Some(health) = kind.health(object)?.filter(|_| screen.is_terminal()) else {
        return Ok(());
    };
    let parts = kind.parts(object)?;
    let good = parts
        .iter()
        .filter(|part| part.health.state.is_good())
        .count();
    let counts = match parts.len() {
        0 => String::new(),
        all => format!("{good:>0$}/{all}", all.to_string().len()),
    };
    let line = format!("{} {counts} {}", health.state, health.message);
    if shown.replace(line.clone()) == Some(line) {
        return Ok(());
    }
    let mut table = Table::default();
    table.row([
        format!("{:>4}", output::short_duration(deadline.started.elapsed())).into(),
        target.name.as_str().into(),
        output::Cell::from(health.state).padded(),
        counts.into(),
        health.message.into(),
    ]);
    let mut text = Text::new(screen);
    text.table(&table);
    text.note();
    Ok(())
}

#[cfg(test)]
mod tests {
    use roadstead_model::api::work;
    use serde_json::json;

    use super::*;

    fn work(uid: &str, generation: i64, state: &str, observed: i64) -> Value {
        json!({
            "metadata": {"uid": uid, "generation": generation},
            "status": {"health": {"state": state, "observedGeneration": observed}},
        })
    }

    #[test]
    fn only_a_verdict_on_the_awaited_generation_ends_a_wait() {
        use {Generation::*, WaitState::*};
        let mut deleting = work("a", 2, "Healthy", 2);
        deleting["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        let cases = [
            (Some(work("a", 2, "Healthy", 2)), Applied, Ok(Done)),
            (Some(work("a", 2, "Succeeded", 2)), Applied, Ok(Done)),
            (Some(work("a", 2, "Failed", 2)), Applied, Ok(Failed)),
            (Some(work("a", 2, "Degraded", 2)), Applied, Ok(Waiting)),
            (Some(work("a", 2, "Healthy", 1)), Applied, Ok(Waiting)),
            (Some(work("a", 2, "Failed", 1)), Latest, Ok(Waiting)),
            (Some(work("a", 3, "Healthy", 3)), Latest, Ok(Done)),
            (
                Some(work("a", 3, "Healthy", 3)),
                Applied,
                Err("changed by someone else"),
            ),
            (
                Some(work("a", 1, "Healthy", 1)),
                Applied,
                Err("changed by someone else"),
            ),
            (Some(work("b", 2, "Healthy", 2)), Latest, Err("was deleted")),
            (Some(deleting), Latest, Err("being deleted")),
            (None, Latest, Err("was deleted")),
        ];
        let (kind, first) = (
            kinds::of(work::GROUP, kinds::WORK),
            work("a", 2, "Unknown", 2),
        );
        for (current, generation, expected) in cases {
            match (
                evaluate(kind, &first, current.as_ref(), generation).unwrap(),
                expected,
            ) {
                (Err(cause), Err(expected)) => assert!(cause.contains(expected), "{cause}"),
                (judged, expected) => assert_eq!(judged.ok(), expected.ok(), "{current:?}"),
            }
        }
    }
}
