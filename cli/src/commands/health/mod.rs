//! `roadstead health`, which shows or watches the health of all works or of one object.

mod report;
mod tenant;
mod view;

use anyhow::bail;
use jiff::Timestamp;
use serde_json::Value;

use super::kept_data::KeptData;
use crate::args::{Cluster, Global, Usage};
use crate::hub::{self, Event, Hub, Query, Watch};
use crate::kinds;
use crate::output::{self, Format, Screen, Table, Text};
use crate::target::{self, CommandTarget};
use report::{Changes, HealthReport};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With no name, shows every work, or for a tenant its replica sets and jobs. With a name, explains each
of that work's objects. The exit code is 0 whatever the verdict; `wait` is for scripts that depend
on it.

Examples:
  roadstead health
  roadstead health --cluster edge-1 --watch
  roadstead health shop --cluster edge-1
  roadstead health manifestworkreplicaset/web
  roadstead health cluster/edge-1 -o json")]
pub struct Args {
    /// One work, or an object of another kind
    #[arg(value_name = "[KIND/]NAME", num_args = 0..=2)]
    name: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// Only works with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", conflicts_with = "name")]
    selector: Option<String>,
    /// Go on, and print each change
    #[arg(long, short)]
    watch: bool,
    /// Instead of the table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let target = self.target(&hub, global)?;
        let is_named = !target.name.is_empty();
        if !is_named && self.cluster.cluster.is_none() && tenant::is_tenant(&hub, &target).await? {
            return tenant::show(&self, &hub, global).await;
        }
        let query = Query {
            labels: self.selector.as_deref().unwrap_or_default(),
            // A table is cheaper: the hub builds it from its cache, and reads whole works from its
            // database.
            as_table: !is_named && self.output.is_none(),
            ..target.query()
        };
        let columns = if query.as_table {
            hub.columns(query).await?
        } else {
            Value::Null
        };
        let keep = |entry: Value| match (query.as_table, is_named) {
            (true, _) => HealthReport::from_row(&columns, &entry).map(Some),
            (false, true) => HealthReport::full(&entry),
            (false, false) => HealthReport::summary(&entry),
        };
        if self.watch {
            return self
                .follow(&hub, &target, Watch::new(&hub, query, keep))
                .await;
        }
        let (reports, kept) = self
            .complete(&hub, &target, hub.list(query, keep).await?)
            .await?;
        match (self.output, &reports[..]) {
            (_, []) if is_named && hub.knows(&target.name) => {
                bail!(
                    "there is no {target}; to list a kind, use `roadstead get {}`",
                    target.name
                )
            }
            (None, []) if is_named && !kept.is_empty() => {
                show_kept(&kept)?;
                Err(target.not_found())
            }
            (_, []) if is_named => Err(target.not_found()),
            // The shape follows from the arguments, not from how many works happen to match.
            (Some(format), [only]) if is_named && target.is_exact() => format.print(only),
            (Some(format), _) => format.print(&reports),
            (None, _) => show(&target, &reports).and_then(|()| show_kept(&kept)),
        }
    }

    /// A target with no name stands for all works.
    fn target<'a>(&self, hub: &'a Hub, global: &Global) -> anyhow::Result<CommandTarget<'a>> {
        let scope = self.cluster.scope(global);
        let mut named = CommandTarget::parse_all(hub, &self.name, scope)?;
        if named.len() > 1 {
            bail!(Usage(
                "health takes one name, or none for all works".to_owned()
            ));
        }
        let resource = hub.works()?;
        named.pop().map_or_else(
            || {
                Ok(CommandTarget {
                    resource,
                    namespace: target::namespace(hub, resource, scope)?,
                    name: String::new(),
                })
            },
            Ok,
        )
    }

    /// Adds the unclaimed works, and puts the worst first. Also returns the data that works have left.
    async fn complete(
        &self,
        hub: &Hub,
        target: &CommandTarget<'_>,
        listed: Vec<anyhow::Result<Option<HealthReport>>>,
    ) -> anyhow::Result<(Vec<HealthReport>, KeptData)> {
        let listed = listed.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        let Some(mut reports) = listed.into_iter().collect::<Option<Vec<_>>>() else {
            bail!(Usage(format!("a {} has no health", target.resource.kind)));
        };
        let mut kept = KeptData::default();
        if target.resource.kind == kinds::CLUSTER && !reports.is_empty() {
            kept = KeptData::read(hub, &target.name).await?;
        }
        if target.resource.is_work() && self.selector.is_none() {
            let clusters = Query::named(hub.resource(kinds::CLUSTER)?, "", &target.namespace);
            match hub
                .try_list(clusters, |cluster| {
                    Ok((HealthReport::unclaimed(cluster)?, KeptData::of(cluster)?))
                })
                .await
            {
                Ok(found) => {
                    if found.is_empty() && reports.is_empty() && !target.namespace.is_empty() {
                        bail!(
                            "there is no cluster {:?}, and no work for it",
                            target.namespace
                        );
                    }
                    let is_wanted = |report: &HealthReport| {
                        target.name.is_empty() || report.name == target.name
                    };
                    for (unclaimed, listing) in found {
                        reports.extend(unclaimed.into_iter().filter(is_wanted));
                        kept = kept.join(listing);
                    }
                    kept = kept.left_by(&target.name);
                }
                // The right to see works does not imply the right to see clusters.
                Err(error) if hub::is_forbidden(&error) => {}
                Err(error) => return Err(error),
            }
        }
        reports.sort_by(|a, b| (a.health.state, a.key()).cmp(&(b.health.state, b.key())));
        Ok((reports, kept))
    }

    async fn follow(
        &self,
        hub: &Hub,
        target: &CommandTarget<'_>,
        mut watch: Watch<'_, anyhow::Result<Option<HealthReport>>>,
    ) -> anyhow::Result<()> {
        let mut known: Option<Changes> = None;
        let mut log = Table::default();
        while !output::is_closed() {
            let changes = match (watch.next().await?, &mut known) {
                (Event::Interrupted(error), _) => {
                    output::warning(&format!("{error}; trying again"));
                    continue;
                }
                (Event::Listed(listed), known) => {
                    let (reports, kept) = self.complete(hub, target, listed).await?;
                    if known.is_none() && self.output.is_none() {
                        show(target, &reports)?;
                        show_kept(&kept)?;
                        output::line("")?;
                        known.insert(Changes::default()).replace_all(reports);
                        continue;
                    }
                    known.get_or_insert_default().replace_all(reports)
                }
                (Event::Changed(Err(error)) | Event::Deleted(Err(error)), _) => return Err(error),
                (Event::Changed(Ok(Some(report))), Some(known)) => {
                    known.update(report).into_iter().collect()
                }
                (Event::Deleted(Ok(Some(report))), Some(known)) => {
                    known.remove(&report).into_iter().collect()
                }
                _ => continue,
            };
            for change in changes {
                match self.output {
                    Some(format) => format.print_item(&change.report)?,
                    None => view::log(&change, Timestamp::now(), &mut log),
                }
            }
            log.flush()?;
        }
        Ok(())
    }
}

fn show_kept(kept: &KeptData) -> anyhow::Result<()> {
    if kept.is_empty() {
        return Ok(());
    }
    let mut text = Text::new(Screen::stdout());
    text.section(
        "Kept data, which `roadstead kept-data delete` deletes",
        &kept.table(),
    );
    output::line("")?;
    text.print()?;
    kept.note_omitted();
    Ok(())
}

fn show(target: &CommandTarget, reports: &[HealthReport]) -> anyhow::Result<()> {
    let mut text = Text::new(Screen::stdout());
    match reports {
        [] if target.name.is_empty() => output::note(&format!(
            "No {} found.",
            if target.resource.is_work() {
                "works"
            } else {
                &target.resource.plural
            }
        )),
        [] => output::note(&format!("There is no {target} yet.")),
        [only] if !target.name.is_empty() => view::explain(only, Timestamp::now(), &mut text),
        _ => view::overview(reports, Timestamp::now(), &mut text),
    }
    text.print()
}
