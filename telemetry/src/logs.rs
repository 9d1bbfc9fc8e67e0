//! The log, on standard error.

use std::{
    io::{IsTerminal, stderr},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(filter: &str, format: Format) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("cannot read --log")?)
        .with_writer(stderr);
    match format {
        Format::Text => logs.with_ansi(stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    IS_JSON.store(format == Format::Json, Ordering::Relaxed);
    Ok(())
}

/// Says why the program ends, in the log's format.
pub fn fatal(prefix: &str, cause: &str) {
    if IS_JSON.load(Ordering::Relaxed) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{cause}");
    } else {
        eprintln!("{prefix}: {cause}");
    }
}
