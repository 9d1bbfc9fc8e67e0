//! Reads the chosen containers' logs from the API server.

use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use roadstead_expr::text::truncate;
use roadstead_model::api::diagnostics::{LogOptions, LogRecord};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Diagnostics,
    choice::{LogSelection, Pod, SelectedContainer},
    lines::{Line, Lines},
    owner_chain,
    reply::Responder,
};
use crate::kubernetes::{ApiClient, core_id};

const MAX_QUEUED_RECORDS: usize = 32;
const MAX_MESSAGE_BYTES: usize = 2 << 10;
/// How long to wait for the next bytes of a log that is not being followed.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Following is limited, because a quiet container looks the same as a connection that died
/// silently.
const FOLLOW_TIMEOUT: Duration = Duration::from_hours(4);
const START_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Returns when all is sent, or when the hub wants no more.
pub async fn send(
    diagnostics: &Diagnostics,
    choice: LogSelection,
    options: &LogOptions,
    reply: &Responder,
) {
    let LogSelection { sources, notices } = choice;
    let start = LogRecord::Start {
        cluster: String::new(),
        work: String::new(),
        sources: sources.iter().map(|source| source.name.clone()).collect(),
    };
    let (records, queued) = mpsc::channel(MAX_QUEUED_RECORDS);
    let read = async move {
        let reader = Reader {
            cluster: &diagnostics.cluster,
            options,
            sources,
            records,
        };
        reader.read_all(notices).await;
        // Closes the queue. The sender ends the answer, once it has sent what is left.
        drop(reader);
        std::future::pending().await
    };
    tokio::select! {
        () = read => {}
        () = reply.stream(&start, queued, &diagnostics.rate_limiter) => {}
    }
}

struct Reader<'a> {
    cluster: &'a ApiClient,
    options: &'a LogOptions,
    sources: Vec<SelectedContainer>,
    records: mpsc::Sender<LogRecord>,
}

impl Reader<'_> {
    async fn read_all(&self, notices: Vec<String>) {
        for mut message in notices {
            truncate(&mut message, MAX_MESSAGE_BYTES);
            self.emit(LogRecord::Notice { message }).await;
        }
        let at_once = if self.options.follow { None } else { Some(1) };
        let each = stream::iter(0..self.sources.len());
        each.for_each_concurrent(at_once, |position| self.read_or_report(position))
            .await;
        self.emit(LogRecord::End).await;
    }

    async fn emit(&self, record: LogRecord) {
        // Sending fails only when the whole reader is about to be dropped.
        _ = self.records.send(record).await;
    }

    async fn read_or_report(&self, position: usize) {
        let mut lines = Lines::default();
        let outcome = self.read(position, &mut lines).await;
        lines.close();
        self.emit_lines(position, &mut lines).await;
        if let Err(why) = outcome {
            let mut message = format!("{}: {why}", self.sources[position].name);
            truncate(&mut message, MAX_MESSAGE_BYTES);
            self.emit(LogRecord::Failure { message }).await;
        }
    }

    async fn read(&self, position: usize, lines: &mut Lines) -> Result<(), String> {
        let (source, options) = (&self.sources[position], self.options);
        let follow_until = Instant::now() + FOLLOW_TIMEOUT;
        let timed_out = |_| match options.follow {
            true => format!("one request follows a log for at most {FOLLOW_TIMEOUT:?}; ask again"),
            false => format!("its node sent nothing for {READ_TIMEOUT:?}"),
        };
        if !source.has_started {
            let started = timeout_at(follow_until, self.await_start(source)).await;
            started.map_err(timed_out)??;
        }
        let flag = |set| if set { "true" } else { "" };
        let tail = options
            .tail_lines
            .map(|lines| lines.min(i64::MAX.unsigned_abs()).to_string());
        let parameters = [
            ("container", source.name.container.as_str()),
            ("follow", flag(options.follow)),
            ("previous", flag(options.previous)),
            ("tailLines", tail.as_deref().unwrap_or_default()),
        ];
        let body = self
            .cluster
            .log(&source.name.namespace, &source.name.pod, &parameters);
        let mut body = body.await.map_err(|error| error.to_string())?;
        // A log is requested by the pod's name. If that name still has the same UID, the log is
        // from the pod that was chosen.
        self.current(source).await?;
        loop {
            let deadline = match options.follow {
                true => follow_until,
                false => Instant::now() + READ_TIMEOUT,
            };
            let Some(frame) = timeout_at(deadline, body.frame())
                .await
                .map_err(timed_out)?
            else {
                return Ok(());
            };
            let frame = frame.map_err(|_| "the connection to the API server broke")?;
            lines.push(&frame.into_data().unwrap_or_default());
            self.emit_lines(position, lines).await;
        }
    }

    async fn emit_lines(&self, source: usize, lines: &mut Lines) {
        while let Some(Line { text, partial }) = lines.take() {
            let line = LogRecord::Line {
                source,
                text,
                partial,
            };
            self.emit(line).await;
        }
    }

    async fn await_start(&self, source: &SelectedContainer) -> Result<(), String> {
        loop {
            sleep(START_CHECK_INTERVAL).await;
            let pod = self.current(source).await?;
            if pod.has_started(&source.name.container) {
                return Ok(());
            }
            if pod.has_ended {
                return Err("its pod ended before it started".into());
            }
        }
    }

    async fn current(&self, source: &SelectedContainer) -> Result<Pod, String> {
        let id = core_id("pods", &source.name.namespace, &source.name.pod);
        let pod = owner_chain::get(self.cluster, &id, "v1").await;
        let pod = pod.map_err(|refusal| refusal.message)?;
        let pod = pod.as_ref().map(Pod::read);
        pod.filter(|pod| pod.uid == source.pod_uid)
            .ok_or_else(|| "its pod is gone".into())
    }
}
