//! `cargo test-install`: installs Roadstead from its images and charts on clusters whose pods really
//! run. It is a program of its own because it needs root.

mod backup;
mod cluster;
mod images;
mod scenario;

use std::{
    env, fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use clap::Parser;
use roadstead_e2e::{Tool, build_static, clean_up};

/// Builds the images, installs both charts on real nodes, delivers workloads and upgrades.
///
/// Needs root on Linux. Runs in a network namespace of its own, creates no cgroup and changes no
/// setting of this machine.
#[derive(Parser)]
#[command(name = "cargo test-install", bin_name = "cargo test-install")]
struct Options {
    /// A directory with static builds of Roadstead's three programs, in place of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,

    /// This process is already in its own network namespace
    #[arg(long, hide = true)]
    isolated: bool,
}

const PROGRAMS: [&str; 11] = [
    "buildah",
    "busybox",
    "chromedriver",
    "chromium",
    "conntrack",
    "containerd",
    "crun",
    "ctr",
    "ip",
    "iptables",
    "unshare",
];
const PACKAGES: &str = "buildah busybox-static chromium chromium-driver conntrack containerd containernetworking-plugins crun iproute2 iptables";

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if !options.isolated {
        return prepare_and_isolate(options.binaries);
    }
    scenario::run();
    clean_up();
    println!("test-install: 1 passed, 0 failed");
    Ok(())
}

/// Does everything that needs the network, then starts this program again without one.
fn prepare_and_isolate(binaries: Option<PathBuf>) -> anyhow::Result<()> {
    let is_root = fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    ensure!(
        is_root,
        "this test runs containers, so it needs root on Linux"
    );
    let missing = PROGRAMS
        .into_iter()
        .find(|program| find_program(program).is_none());
    let missing =
        missing.or((!Path::new(cluster::CNI_PLUGINS).is_dir()).then_some(cluster::CNI_PLUGINS));
    if let Some(missing) = missing {
        anyhow::bail!("{missing} is missing; on Debian or Ubuntu: apt-get install {PACKAGES}");
    }
    for tool in [
        Tool::Etcd,
        Tool::ApiServer,
        Tool::ControllerManager,
        Tool::Scheduler,
        Tool::Kubelet,
        Tool::KubeProxy,
        Tool::Kubectl,
        Tool::Helm,
    ] {
        tool.path();
    }
    let binaries = match binaries {
        Some(dir) => dir
            .canonicalize()
            .with_context(|| format!("cannot find {}", dir.display()))?,
        None => build_static()?,
    };
    let error = Command::new("unshare")
        .arg("--net")
        .arg(env::current_exe()?)
        .arg("--isolated")
        .env("ROADSTEAD_BIN_DIR", binaries)
        .exec();
    Err(error).context("cannot run unshare")
}

fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}
