//! A small file system for the hubs and their database, which can really be filled.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, ensure};
use roadstead_e2e::{Invocation, OrFail, scratch_dir};

/// Starts this program again with `flag`, where its mounts are its own and go when it does.
pub fn isolate(flag: &str) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "filling a disk needs root on Linux, to mount a small one; or pass --except fill-disk"
    );
    let error = Command::new("unshare")
        .arg("--mount")
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg(flag)
        .exec();
    Err(error).context("cannot run unshare")
}

pub struct Disk {
    pub root: PathBuf,
    mounted: bool,
}

impl Disk {
    /// A directory on the machine's own disk, which is never filled.
    pub fn ordinary() -> Self {
        Self {
            root: scratch_dir("disk"),
            mounted: false,
        }
    }

    pub fn small() -> Self {
        let root = scratch_dir("disk");
        let mount = Invocation::new("mount").words("-t tmpfs -o size=384m tmpfs");
        mount.arg(&root).ok();
        Self {
            root,
            mounted: true,
        }
    }

    pub fn fill(&self) {
        assert!(self.mounted, "only a disk of our own may be filled");
        let filled = File::create(self.filler()).and_then(|mut file| -> io::Result<()> {
            let block = vec![0; 1 << 20];
            loop {
                file.write_all(&block)?;
            }
        });
        match filled {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
            other => other.or_fail("fill the disk"),
        }
    }

    pub fn free(&self) {
        fs::remove_file(self.filler()).or_fail("free the disk");
    }

    fn filler(&self) -> PathBuf {
        self.root.join("filler")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if self.mounted {
            Invocation::new("umount")
                .arg("--lazy")
                .arg(&self.root)
                .output();
        }
    }
}
