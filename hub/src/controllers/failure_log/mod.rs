//! The last log lines of the container that failed a rollout or a batch job. Its pod is then removed,
//! so the controller keeps them in the owner's private data. Only the `log` subresource shows them.

mod fetcher;

use std::{collections::VecDeque, time::Duration};

use futures::{Stream, StreamExt, stream};
use roadstead_expr::text::truncate;
use roadstead_model::{
    api::diagnostics::{DiagnosticError, DiagnosticQuery, LogOptions, LogRecord, LogSource},
    health::probes::cause,
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub use self::fetcher::LogFetcher;
use crate::{
    agents::{
        Agents,
        work_diagnostics::{ask, read_records},
    },
    kinds::to_json,
    store::{Record, Write},
};

/// A key of a replica set's or a wrapper's private data. Its value is the [`FailureLog`], as JSON.
const PRIVATE_KEY: &str = "failureLog";
const MAX_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 512;
/// The rollback waits for the answer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Serialize, Deserialize)]
pub struct FailureLog {
    /// A rollout's revision, or a job's attempt.
    pub revision: u64,
    cluster: String,
    work: String,
    /// The lines, or why there are none.
    tail: Result<Tail, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Tail {
    source: LogSource,
    lines: VecDeque<String>,
}

impl FailureLog {
    /// `reason` is the reason of the failure.
    pub async fn fetch(agents: &Agents, work: &Record, revision: u64, reason: &str) -> Self {
        let read = async |previous| {
            let options = LogOptions {
                previous,
                tail_lines: Some(MAX_LINES as u64),
                ..LogOptions::default()
            };
            let answer = ask(agents, work, DiagnosticQuery::Log(options)).await;
            let pieces = answer.map_err(|refusal| refusal.message)?;
            let records = pieces.flat_map(|piece| stream::iter(read_records(&piece, "", "")));
            tail_of(records, previous).await
        };
        let search = async {
            // In a crash loop the previous run shows the cause. A Job's pods have only one run.
            if [cause::CRASH_LOOP, cause::OUT_OF_MEMORY].contains(&reason)
                && let Ok(tail) = read(true).await
            {
                return Ok(tail);
            }
            read(false).await
        };
        let tail = timeout(FETCH_TIMEOUT, search).await;
        let tail = tail.unwrap_or(Err(format!(
            "the cluster did not answer within {FETCH_TIMEOUT:?}"
        )));
        Self {
            revision,
            cluster: work.key().namespace.to_string(),
            work: work.key().name.to_string(),
            tail: tail.map_err(shortened),
        }
    }

    pub fn kept_in(owner: &Record) -> Option<Self> {
        serde_json::from_str(owner.private(PRIVATE_KEY)?).ok()
    }

    /// Makes a write of the owner also store `log`, or with `None` remove the stored one.
    pub fn store(log: Option<&Self>, write: Write) -> Write {
        match log {
            Some(log) => write.set_private(PRIVATE_KEY, to_json(log)),
            None => write.clear_private(PRIVATE_KEY),
        }
    }

    /// The log in the form that the `log` subresource sends. `noun` is what the owner numbers.
    pub fn into_records(self, noun: &str) -> Result<Vec<LogRecord>, DiagnosticError> {
        let Self {
            revision,
            cluster,
            work,
            tail,
        } = self;
        let Tail { source, lines } = tail.map_err(|why| {
            DiagnosticError::not_found(format!(
                "no log was kept when {noun} {revision} failed on {cluster}: {why}"
            ))
        })?;
        let message =
            format!("the last lines of {source} when {noun} {revision} failed on {cluster}");
        let start = LogRecord::Start {
            cluster,
            work,
            sources: vec![source],
        };
        let lines = lines.into_iter().map(|text| LogRecord::Line {
            source: 0,
            text,
            partial: false,
        });
        let head = [start, LogRecord::Notice { message }];
        Ok(head
            .into_iter()
            .chain(lines)
            .chain([LogRecord::End])
            .collect())
    }
}

fn shortened(mut text: String) -> String {
    truncate(&mut text, MAX_LINE_BYTES);
    text
}

/// The last lines of the first unhealthy container. With `previous`, any container will do: one that
/// has a previous run has crashed, though it may be ready again.
async fn tail_of(
    mut records: impl Stream<Item = LogRecord> + Unpin,
    previous: bool,
) -> Result<Tail, String> {
    let Some(LogRecord::Start { sources, .. }) = records.next().await else {
        return Err("the agent's answer cannot be read".into());
    };
    let troubled = sources.iter().position(|source| source.troubled);
    let chosen = troubled.or(previous.then_some(0));
    let (chosen, source) = (chosen.and_then(|at| Some((at, sources.get(at)?.clone()))))
        .ok_or("no container that has run is in trouble")?;
    let (mut lines, mut is_in_long_line, mut failure) = (VecDeque::new(), false, None);
    while let Some(record) = records.next().await {
        match record {
            LogRecord::Line {
                source,
                text,
                partial,
            } if source == chosen => {
                if !std::mem::replace(&mut is_in_long_line, partial) {
                    lines.push_back(shortened(text));
                }
                if lines.len() > MAX_LINES {
                    lines.pop_front();
                }
            }
            // The agent reads one container after another.
            LogRecord::Line { source, .. } if source > chosen => break,
            LogRecord::Failure { message } => failure = failure.or(Some(message)),
            LogRecord::End => break,
            _ => {}
        }
    }
    // The kubelet answers with this line, and no error, once it has removed the container.
    if lines.len() == 1 && lines[0].starts_with("unable to retrieve container logs") {
        failure = lines.pop_front();
    }
    match lines.is_empty() {
        true => Err(failure.unwrap_or(format!("{source} had printed nothing"))),
        false => Ok(Tail { source, lines }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn tail(
        troubled: [bool; 3],
        previous: bool,
        lines: Vec<(usize, String, bool)>,
    ) -> Result<Vec<String>, String> {
        let sources = troubled.map(|troubled| LogSource {
            troubled,
            ..LogSource::default()
        });
        let start = LogRecord::Start {
            cluster: String::new(),
            work: String::new(),
            sources: sources.into(),
        };
        let lines = (lines.into_iter()).map(|(source, text, partial)| LogRecord::Line {
            source,
            text,
            partial,
        });
        let tail = tail_of(stream::iter([start].into_iter().chain(lines)), previous).await;
        tail.map(|tail| tail.lines.into())
    }

    #[tokio::test]
    async fn only_the_unhealthy_container_is_kept() {
        let lines = || Vec::from_iter((0..3).map(|source| (source, source.to_string(), false)));
        assert_eq!(
            tail([false, true, true], false, lines()).await.unwrap(),
            ["1"]
        );
        assert_eq!(tail([false; 3], true, lines()).await.unwrap(), ["0"]);
        assert!(tail([false; 3], false, lines()).await.is_err());
        assert!(tail([true; 3], false, Vec::new()).await.is_err());
    }

    #[tokio::test]
    async fn what_is_kept_is_bounded_whatever_the_agent_sends() {
        let mut lines = Vec::from_iter((0..100).map(|number| (0, number.to_string(), false)));
        lines.extend([true, true, false].map(|partial| (0, "x".repeat(8000), partial)));
        let kept = tail([true; 3], false, lines).await.unwrap();
        assert_eq!((kept.len(), kept[0].as_str()), (MAX_LINES, "81"));
        assert_eq!(kept[MAX_LINES - 1].len(), MAX_LINE_BYTES);
    }
}
