//! Makes sure that no child process and no temporary file outlives this program.
//!
//! Destructors cannot do that: they run neither for statics nor on a signal. So two shells wait in
//! a chain of pipes, which the kernel closes however this program ends:
//!
//! ```text
//! this program ──pipe──▶ reaper ──pipe──▶ janitor
//! ```
//!
//! Every child joins the reaper's process group. When its input ends, the reaper kills that group,
//! itself included, and the janitor then removes the scratch directory.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use parking_lot::Mutex;

use crate::OrFail;

// A group that loses its parent while a member is paused gets SIGHUP.
const REAPER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
// A process that is being killed can still add a file.
const JANITOR: &str =
    r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3; do rm -rf "$1" && break; sleep 1; done"#;

struct Guard {
    root: PathBuf,
    group: i32,
    shells: Mutex<Vec<Child>>,
}

static GUARD: LazyLock<Guard> =
    LazyLock::new(|| Guard::start().or_fail("start the clean-up shell"));

impl Guard {
    fn start() -> anyhow::Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("roadstead-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?
            .keep();
        let mut reaper = shell(REAPER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let group = reaper.id().try_into()?;
        let reaper_output = reaper.stdout.take().map_or_else(Stdio::null, Stdio::from);
        let mut shells = vec![reaper];
        if env::var_os("ROADSTEAD_KEEP_FILES").is_some() {
            eprintln!("keeping logs and data in {}", root.display());
        } else {
            let mut janitor = shell(JANITOR);
            shells.push(
                janitor
                    .arg(&root)
                    .stdin(reaper_output)
                    .stdout(Stdio::null())
                    .spawn()?,
            );
        }
        Ok(Self {
            root,
            group,
            shells: Mutex::new(shells),
        })
    }
}

/// In a group of its own, so that a terminal's Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .stderr(Stdio::null())
        .process_group(0);
    command
}

pub(crate) fn adopt(command: &mut Command) {
    command.process_group(GUARD.group);
}

/// Does at once, and waits for, what would otherwise follow this program's end.
pub fn clean_up() {
    for mut shell in GUARD.shells.lock().drain(..) {
        // Waiting closes the shell's input first.
        shell.wait().or_fail("wait for the clean-up");
    }
}

/// `PREFIX-N`, never the same twice in this program.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new, empty directory that goes when this program ends.
pub fn scratch_dir(prefix: &str) -> PathBuf {
    let path = GUARD.root.join(unique(prefix));
    fs::create_dir(&path).or_fail(format_args!("create {}", path.display()));
    path
}

/// Writes a file called `name` in a new scratch directory, and returns its path.
pub fn scratch_file(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = scratch_dir("file").join(name).display().to_string();
    fs::write(&path, content).or_fail(format_args!("write {path}"));
    path
}
