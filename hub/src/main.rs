//! `roadstead-hub`.

use std::{
    io::{IsTerminal, Write, stderr, stdout},
    process::ExitCode,
};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use roadstead_hub::{admin_kubeconfig, backup, options::Options, restore, server};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Decoding recurses once for each level of a manifest, with large frames in a debug build.
const STACK_BYTES: usize = 8 << 20;

/// Each may hold a parsed work of the largest size, however small the patch that asked for it.
const BLOCKING_THREADS: usize = 16;

fn main() -> ExitCode {
    let command = Options::command().subcommands([
        admin_kubeconfig::Command::command(),
        backup::Command::command(),
        restore::Command::command(),
    ]);
    let command = command
        .subcommand_negates_reqs(true)
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true);
    let arguments = command.get_matches();
    let outcome = match arguments.subcommand() {
        Some(("backup", arguments)) => finish(arguments, backup::Command::run),
        Some(("restore", arguments)) => finish(arguments, restore::Command::run),
        Some((_, arguments)) => print_kubeconfig(arguments),
        None => run(Options::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit())),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("roadstead-hub: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn finish<Command: FromArgMatches>(
    arguments: &clap::ArgMatches,
    run: impl AsyncFnOnce(Command) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let command = Command::from_arg_matches(arguments)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    runtime.block_on(run(command))
}

fn print_kubeconfig(arguments: &clap::ArgMatches) -> anyhow::Result<()> {
    let kubeconfig = admin_kubeconfig::Command::from_arg_matches(arguments)?.run()?;
    Ok(stdout().write_all(kubeconfig.as_bytes())?)
}

fn run(options: Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(&options.log).context("cannot read --log")?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr);
    logs.with_ansi(stderr().is_terminal()).init();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(BLOCKING_THREADS);
    runtime
        .build()?
        .block_on(async { server::run(options, stop_signal()?).await })
}

fn stop_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
