//! `roadstead history`, which prints an object's `history` subresource.

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use roadstead_model::api::history::{Entry, EntryType, History, SUBRESOURCE};

use crate::args::{Cluster, Global, Usage};
use crate::hub::Hub;
use crate::output::{self, Cell, Format, Table};
use crate::target::CommandTarget;
use crate::typed;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The hub keeps an object's last 10 changes and last 20 health transitions, until it is deleted.

Examples:
  roadstead history shop --cluster edge-1
  roadstead history rollout/shop -n apps
  roadstead history cluster/edge-1 -o json")]
pub struct Args {
    /// A work, or a cluster, rollout, placement, appwrapper or queue
    #[arg(value_name = "[KIND/]NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let targets = CommandTarget::parse_all(&hub, &self.name, self.cluster.scope(global))?;
        let Ok([target]) = <[_; 1]>::try_from(targets) else {
            bail!(Usage("name one object".into()));
        };
        let target = target.locate(&hub).await?;
        let Some(answer) = hub.get(&format!("{}/{SUBRESOURCE}", target.path())).await? else {
            target.fetch(&hub).await?;
            let kinds = &target.resource.plural;
            return Err(anyhow!("the hub keeps no history of {kinds}"));
        };
        if let Some(format) = self.output {
            return format.print(&answer);
        }
        let history: History = typed::read(&answer)?;
        let now = Timestamp::now();
        let mut table = Table::new(["Time", "Age", "Gen", "Event", "Reason", "By", "Message"]);
        for entry in &history.entries {
            table.row(row(entry, now));
        }
        table.flush()
    }
}

fn row(entry: &Entry, now: Timestamp) -> [Cell; 7] {
    let event = match (entry.state, entry.r#type) {
        (Some(state), _) => state.into(),
        (None, EntryType::Created) => "Created".into(),
        (None, EntryType::SpecChanged) => "Changed".into(),
        (None, EntryType::DeletionRequested) => "Deleting".into(),
        (None, EntryType::Health | EntryType::Other) => "-".into(),
    };
    let generation = Some(entry.generation).filter(|generation| *generation > 0);
    let by = entry.by.as_ref().map(ToString::to_string);
    [
        format!("{:.0}", entry.time).into(),
        output::age(Some(entry.time), now).into(),
        Cell::or_dash(&generation.map(|it| it.to_string()).unwrap_or_default()),
        event,
        Cell::or_dash(&entry.reason),
        Cell::or_dash(&by.unwrap_or_default()),
        entry.message.as_str().into(),
    ]
}
