//! `roadstead kept-data`. `health` also shows its listing.

use std::time::Duration;

use anyhow::bail;
use http::Method;
use jiff::Timestamp;
use roadstead_model::{
    api::data::{DELETE_SUBRESOURCE, DeleteKeptData, KeptObject},
    kubernetes::manifest::Identity,
};
use serde::Serialize;
use serde_json::Value;

use crate::args::{self, Cluster, Global, Usage};
use crate::confirm::Terminal;
use crate::hub::{Hub, Query};
use crate::kinds;
use crate::output::{self, Format, Screen, Table, Text};
use crate::target::CommandTarget;
use crate::waiting::{self, Deadline};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List what was kept, with its former work and the reason
    List(List),
    /// Delete kept objects, and the data in them, for good
    Delete(Delete),
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  roadstead kept-data list
  roadstead kept-data list --cluster edge-1 --work shop -o json")]
pub struct List {
    #[command(flatten)]
    cluster: Cluster,
    /// Only what this work left
    #[arg(long, value_name = "NAME", value_parser = args::name)]
    work: Option<String>,
    /// Instead of the table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A Namespace is deleted with everything in it. On a terminal, this asks first.

Examples:
  roadstead kept-data delete --cluster edge-1 --work shop
  roadstead kept-data delete --cluster edge-1 PersistentVolumeClaim/shop/data")]
pub struct Delete {
    /// Objects, as `kept-data list` names them
    #[arg(value_name = "KIND/[NAMESPACE/]NAME", required_unless_present = "work")]
    objects: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// Instead, everything that this work left
    #[arg(long, value_name = "NAME", value_parser = args::name, conflicts_with = "objects")]
    work: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait until they are gone
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = args::duration)]
    timeout: Duration,
}

/// Also the JSON that `kept-data list` prints.
#[derive(Serialize)]
struct Entry {
    cluster: String,
    #[serde(flatten)]
    object: KeptObject,
}

/// What some clusters have kept.
#[derive(Default)]
pub struct KeptData {
    entries: Vec<Entry>,
    /// How many more objects there are than the clusters' statuses list.
    omitted: u64,
}

impl KeptData {
    pub fn of(cluster: &Value) -> anyhow::Result<Self> {
        let (name, health) = (Identity::of(cluster).name, kinds::cluster_health(cluster)?);
        let entry = |object| Entry {
            cluster: name.to_owned(),
            object,
        };
        Ok(Self {
            entries: health.kept_data.into_iter().map(entry).collect(),
            omitted: health.kept_data_omitted,
        })
    }

    /// Reads the kept data of one cluster, or of all if `cluster` is empty.
    pub async fn read(hub: &Hub, cluster: &str) -> anyhow::Result<Self> {
        let query = Query::named(hub.resource(kinds::CLUSTER)?, "", cluster);
        let listings = hub.try_list(query, Self::of).await?;
        if listings.is_empty() && !cluster.is_empty() {
            bail!("there is no cluster {cluster:?}");
        }
        Ok(listings.into_iter().fold(Self::default(), Self::join))
    }

    pub fn join(mut self, other: Self) -> Self {
        self.entries.extend(other.entries);
        self.omitted = self.omitted.saturating_add(other.omitted);
        self
    }

    /// An empty name stands for every work.
    pub fn left_by(mut self, work: &str) -> Self {
        self.entries
            .retain(|entry| work.is_empty() || entry.object.work == work);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new(["cluster", "object", "former work", "age", "why"]);
        let now = Timestamp::now();
        for Entry { cluster, object } in &self.entries {
            let (name, age) = (name(object), output::age(Some(object.since), now));
            table.row(
                [cluster, &name, &object.work, &age, &object.message].map(|it| it.as_str().into()),
            );
        }
        table
    }

    pub fn note_omitted(&self) {
        if self.omitted > 0 {
            let more = output::count(self.omitted as usize, "more kept object");
            output::note(&format!("{more} will be listed as others are deleted."));
        }
    }
}

fn name(object: &KeptObject) -> String {
    match object.namespace.as_str() {
        "" => format!("{}/{}", object.kind, object.name),
        namespace => format!("{}/{namespace}/{}", object.kind, object.name),
    }
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::List(args) => args.run(global).await,
            Self::Delete(args) => args.run(global).await,
        }
    }
}

impl List {
    async fn run(self, global: &Global) -> anyhow::Result<()> {
        let cluster = self.cluster.scope(global).work_cluster()?;
        let hub = Hub::connect(global).await?;
        let listing = KeptData::read(&hub, cluster.unwrap_or_default()).await?;
        let listing = listing.left_by(&self.work.unwrap_or_default());
        match self.output {
            Some(format) => format.print(&listing.entries)?,
            None if listing.is_empty() => output::note("No data is kept."),
            None => {
                let mut text = Text::new(Screen::stdout());
                text.table(&listing.table());
                text.print()?;
            }
        }
        listing.note_omitted();
        Ok(())
    }
}

impl Delete {
    async fn run(self, global: &Global) -> anyhow::Result<()> {
        let Some(name_of_cluster) = self.cluster.scope(global).work_cluster()? else {
            bail!(Usage("deleting kept data needs --cluster".to_owned()));
        };
        let hub = Hub::connect(global).await?;
        let target = CommandTarget {
            resource: hub.resource(kinds::CLUSTER)?,
            namespace: String::new(),
            name: name_of_cluster.to_owned(),
        };
        let cluster = hub.get(&target.path()).await?;
        let cluster = cluster.ok_or_else(|| target.not_found())?;
        let chosen = self.choose(KeptData::of(&cluster)?, name_of_cluster)?;
        if let Some(terminal) = Terminal::find(false).filter(|_| !self.yes) {
            let mut text = Text::new(Screen::stderr());
            text.section(
                "These will be deleted, with what they hold",
                &chosen.table(),
            );
            text.note();
            terminal.confirm()?;
        }
        let uids = chosen.entries.iter().map(|it| it.object.uid.clone());
        let request = DeleteKeptData {
            uids: uids.collect(),
        };
        let path = format!("{}/{DELETE_SUBRESOURCE}", target.path());
        let body = serde_json::to_value(&request)?;
        hub.send(Method::POST, &path, &body).await?.print_warnings();

        let is_over = |cluster: Option<&Value>| {
            let listing = KeptData::of(cluster.ok_or_else(|| target.not_found())?)?;
            let mut uids = listing.entries.iter().map(|entry| &entry.object.uid);
            Ok(!uids.any(|uid| request.uids.contains(uid)))
        };
        let timed_out = |_: &Value| {
            Ok("the deletion goes on; a claim goes only when no pod uses it. `roadstead kept-data list` shows what remains".to_owned())
        };
        let deadline = Deadline::after(self.timeout);
        waiting::follow(&hub, &target, &cluster, deadline, is_over, timed_out).await?;
        for entry in &chosen.entries {
            output::line(&format!("{} deleted", name(&entry.object)))?;
        }
        chosen.note_omitted();
        Ok(())
    }

    /// Fails if any name matches nothing, so that a command with a typo deletes nothing.
    fn choose(&self, mut listing: KeptData, cluster: &str) -> anyhow::Result<KeptData> {
        if let Some(work) = &self.work {
            listing = listing.left_by(work);
            if listing.is_empty() {
                bail!("cluster {cluster} lists no data kept from work {work}");
            }
            return Ok(listing);
        }
        let is_named =
            |entry: &Entry, word: &String| name(&entry.object).eq_ignore_ascii_case(word);
        for word in &self.objects {
            if !listing.entries.iter().any(|entry| is_named(entry, word)) {
                bail!("cluster {cluster} lists no kept {word}; see `roadstead kept-data list`");
            }
        }
        let is_chosen = |entry: &Entry| self.objects.iter().any(|word| is_named(entry, word));
        listing.entries.retain(is_chosen);
        Ok(listing)
    }
}
