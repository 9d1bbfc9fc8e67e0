//! Finds the changes that an agent is too old to carry out safely. `outbound` withholds those, and
//! `reclaim` refuses them.

use std::time::Duration;

use roadstead_model::{
    api::{
        capability,
        data::{self, WorkChange},
        work::WorkSpec,
    },
    canonical,
};
use tokio::time::timeout;
use tonic::Status;

use crate::{
    agents::session::Session,
    store::{DELETE_DATA, Record},
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Why the agent must not be sent this spec, or the work's removal, if there is a reason.
pub async fn reason_to_withhold(
    session: &Session,
    work: &Record,
    spec_json: Option<&str>,
) -> Result<Option<String>, Status> {
    if let Some(spec_json) = spec_json {
        let missing = capability::missing(spec_json, &session.capabilities)
            .map_err(|_| Status::internal(format!("cannot read the spec of {}", work.key())))?;
        if !missing.is_empty() {
            return Ok(Some(format!(
                "The agent does not support {}; upgrade it, or take that out of the work",
                missing.join(", ")
            )));
        }
    }
    let (name, meta) = (&work.key().name, work.meta());
    let is_deletion = meta.deletion_timestamp.is_some();
    // A removal has no effect on another work of the same name.
    let agent_has_it = || session.on_agent(name).is_some_and(|it| *it.uid == meta.uid);
    if is_deletion && (work.private(DELETE_DATA).is_some() || !agent_has_it()) {
        return Ok(None);
    }
    let change = PendingChange {
        work: name,
        spec_json,
        is_deletion,
    };
    data_loss_risk(session, change).await
}

/// What is about to be sent to an agent about one work.
pub struct PendingChange<'a> {
    pub work: &'a str,
    /// `None` leaves the agent with the spec that it has.
    pub spec_json: Option<&'a str>,
    pub is_deletion: bool,
}

/// Why the change must not be sent, if the agent cannot keep data and the change may delete some.
pub async fn data_loss_risk(
    session: &Session,
    change: PendingChange<'_>,
) -> Result<Option<String>, Status> {
    if session.has_capability(data::CAPABILITY) {
        return Ok(None);
    }
    let PendingChange {
        work,
        spec_json,
        is_deletion,
    } = change;
    let parse = |json: &[u8]| {
        canonical::from_slice::<WorkSpec>(json)
            .map_err(|_| Status::internal(format!("cannot read the spec of work {work}")))
    };
    let mut before = None;
    // The hub keeps no earlier specs, so the agent is asked for the one that it has.
    if session.on_agent(work).is_some() {
        let fetched = timeout(FETCH_TIMEOUT, session.fetch(work)).await;
        let late = |_| Status::deadline_exceeded("the agent did not send its copy of a work");
        match fetched.map_err(late)?? {
            Some(delivery) => before = Some(parse(&delivery.spec_json)?),
            // The agent is removing it already.
            None if is_deletion => return Ok(None),
            None => {}
        }
    }
    let after = spec_json.map(str::as_bytes).map(parse).transpose()?;
    let Some(after) = after.as_ref().or(before.as_ref()) else {
        return Ok(None);
    };
    let change = WorkChange {
        before: before.as_ref(),
        after,
        is_deletion,
    };
    Ok(data::at_risk(change).map(|object| {
        format!(
            "This change is not sent, since it may delete data with {object}, and the agent of cluster {} cannot keep data; upgrade the agent",
            session.cluster()
        )
    }))
}
