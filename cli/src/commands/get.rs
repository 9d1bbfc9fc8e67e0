//! `roadstead get`, which lists or watches any kind, as the hub's own tables or as objects.

use roadstead_model::kubernetes::manifest::{Identity, items, text};
use serde_json::Value;

use crate::args::{Cluster, Global, Usage};
use crate::hub::{Event, Hub, Query, Watch};
use crate::kinds;
use crate::output::{self, Cell, Format, Screen, Table, Text};
use crate::target::{self, CommandTarget};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  roadstead get works
  roadstead get clusters -l env=prod
  roadstead get works --field-selector status.health.state=Degraded --watch
  roadstead get work shop --cluster edge-1 -o yaml")]
pub struct Args {
    /// A kind, with names or not; or KIND/NAME [default: works]
    #[arg(value_name = "KIND [NAME]")]
    words: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// Look in every namespace. For works, that is the default
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Only objects with these labels, such as env=prod,tier!=db
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Only objects with these fields, such as status.health.state=Failed
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// Go on, and print each change
    #[arg(long, short)]
    watch: bool,
    /// Instead of the usual table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Output>,
    /// Leave out the table's header
    #[arg(long)]
    no_headers: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Json,
    Yaml,
    Wide,
    Name,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let targets = self.targets(&hub, global)?;
        if self.watch {
            let [target] = &targets[..] else {
                return Err(Usage("--watch follows one kind or one name".to_owned()).into());
            };
            return self.follow(&hub, target).await;
        }
        let mut objects = Vec::new();
        let mut text = Text::new(Screen::stdout());
        for same_kind in targets.chunk_by(|a, b| a.resource == b.resource) {
            let (mut columns, mut entries) = (Value::Null, Vec::new());
            for target in same_kind {
                let before = entries.len();
                let take = |mut page: Value| {
                    if columns.is_null() {
                        columns = page["columnDefinitions"].take();
                    }
                    entries.extend(crate::hub::entries(page));
                };
                hub.pages(self.query(target), take).await?;
                if entries.len() == before && !target.name.is_empty() {
                    return Err(target.not_found());
                }
            }
            let target = &same_kind[0];
            if self.format().is_some() {
                objects.extend(entries.into_iter().map(without_managed_fields));
            } else if entries.is_empty() {
                output::note(&format!("No {} found.", target.resource.plural));
            } else {
                let layout = self.layout(target, &columns);
                let mut table = layout.table();
                entries.iter().for_each(|row| table.row(layout.cells(row)));
                text.blank();
                text.table(&table);
            }
        }
        // The shape follows from the arguments, not from how many objects happen to match.
        match (self.format(), &targets[..]) {
            (None, _) => text.print(),
            (Some(format), [only]) if !only.name.is_empty() && only.is_exact() => {
                format.print_objects(objects)
            }
            (Some(format), _) => format.print_list(objects),
        }
    }

    /// A target with no name stands for all objects of its kind.
    fn targets<'a>(&self, hub: &'a Hub, global: &Global) -> anyhow::Result<Vec<CommandTarget<'a>>> {
        let scope = self.cluster.scope(global);
        let mut targets = match &self.words[..] {
            [] | [_] if !self.words.iter().any(|word| word.contains('/')) => {
                let kinds = self.words.first().map_or(kinds::WORK, String::as_str);
                let all_of = |kind| {
                    let resource = hub.resource(kind)?;
                    let namespace = target::namespace(hub, resource, scope)?;
                    anyhow::Ok(CommandTarget {
                        resource,
                        namespace,
                        name: String::new(),
                    })
                };
                kinds.split(',').map(all_of).collect::<Result<_, _>>()?
            }
            words => {
                if let Some(kind) = words.first().filter(|word| !word.contains('/')) {
                    hub.resource(kind)?;
                }
                CommandTarget::parse_all(hub, words, scope)?
            }
        };
        if self.all_namespaces && scope.cluster.is_none() {
            targets
                .iter_mut()
                .for_each(|target: &mut CommandTarget| target.namespace.clear());
        }
        Ok(targets)
    }

    fn format(&self) -> Option<Format> {
        match self.output? {
            Output::Json => Some(Format::Json),
            Output::Yaml => Some(Format::Yaml),
            Output::Wide | Output::Name => None,
        }
    }

    fn query<'a>(&'a self, target: &'a CommandTarget) -> Query<'a> {
        Query {
            labels: self.selector.as_deref().unwrap_or_default(),
            fields: self.field_selector.as_deref().unwrap_or_default(),
            as_table: self.format().is_none(),
            ..target.query()
        }
    }

    fn layout(&self, target: &CommandTarget, columns: &Value) -> Layout {
        if self.output == Some(Output::Name) {
            return Layout::Names(target.resource.kind.to_lowercase());
        }
        let wide = self.output == Some(Output::Wide);
        let columns = items(columns).iter().enumerate();
        Layout::Columns {
            namespace: (!target.is_exact()).then(|| target.resource.namespace_word()),
            columns: columns
                .filter(|(_, column)| wide || column["priority"].as_i64().unwrap_or(0) == 0)
                .map(|(index, column)| (index, text(&column["name"]).to_owned()))
                .collect(),
            header: !self.no_headers,
        }
    }

    async fn follow(&self, hub: &Hub, target: &CommandTarget<'_>) -> anyhow::Result<()> {
        let query = self.query(target);
        let columns = match self.format() {
            Some(_) => Value::Null,
            None => hub.columns(query).await?,
        };
        let layout = self.layout(target, &columns);
        let mut table = layout.table();
        let mut watch = Watch::new(hub, query, |entry| entry);
        while !output::is_closed() {
            let entries = match watch.next().await? {
                Event::Listed(entries) => entries,
                Event::Changed(entry) => vec![entry],
                Event::Deleted(entry) => {
                    let object = if query.as_table {
                        &entry["object"]
                    } else {
                        &entry
                    };
                    output::note(&format!(
                        "{} is gone",
                        CommandTarget::of(target.resource, object)
                    ));
                    continue;
                }
                Event::Interrupted(error) => {
                    output::warning(&format!("{error}; trying again"));
                    continue;
                }
            };
            if let Some(format) = self.format() {
                entries
                    .into_iter()
                    .try_for_each(|object| format.print_item(&without_managed_fields(object)))?;
            } else if !entries.is_empty() {
                entries.iter().for_each(|row| table.row(layout.cells(row)));
                table.flush()?;
            }
        }
        Ok(())
    }
}

/// kubectl leaves them out too.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    object
}

/// How the rows of one of the hub's tables are shown.
enum Layout {
    /// `kind/name`.
    Names(String),
    Columns {
        /// The heading of a first column, when the rows come from several namespaces.
        namespace: Option<&'static str>,
        columns: Vec<(usize, String)>,
        header: bool,
    },
}

impl Layout {
    fn table(&self) -> Table {
        match self {
            Self::Columns {
                namespace,
                columns,
                header: true,
            } => Table::new(
                namespace
                    .iter()
                    .copied()
                    .chain(columns.iter().map(|(_, name)| name.as_str())),
            ),
            _ => Table::default(),
        }
    }

    fn cells(&self, row: &Value) -> Vec<Cell> {
        let object = Identity::of(&row["object"]);
        match self {
            Self::Names(kind) => vec![format!("{kind}/{}", object.name).into()],
            Self::Columns {
                namespace, columns, ..
            } => {
                let values = columns.iter().map(|(index, _)| match &row["cells"][index] {
                    Value::Null => Cell::or_dash(""),
                    Value::String(text) => (text
                        .parse::<roadstead_model::api::health::HealthState>())
                    .map_or_else(|_| Cell::or_dash(text), Cell::from),
                    other => other.to_string().into(),
                });
                namespace
                    .map(|_| object.namespace.into())
                    .into_iter()
                    .chain(values)
                    .collect()
            }
        }
    }
}
