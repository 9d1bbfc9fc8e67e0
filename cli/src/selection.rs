//! `-l` and `--all`, with which `delete` and `move` take several objects of one kind.

use roadstead_model::api::batch;
use serde_json::Value;

use crate::{
    hub::{Hub, Query, Resource},
    kinds::job_status,
    target::CommandTarget,
};

#[derive(Debug, clap::Args)]
pub struct Selection {
    /// Those with these labels, such as sweep=lr
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// All of them in the namespace
    #[arg(long, conflicts_with = "selector")]
    all: bool,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.all || self.selector.is_some()
    }

    /// `cluster` keeps only the jobs that run, would resume or last ran there.
    pub async fn list<'a>(
        &self,
        hub: &Hub,
        resource: &'a Resource,
        namespace: &str,
        cluster: Option<&str>,
    ) -> anyhow::Result<Vec<(CommandTarget<'a>, Value)>> {
        let query = Query {
            labels: self.selector.as_deref().unwrap_or_default(),
            ..Query::all(resource, namespace)
        };
        let read = |object: &Value| {
            if let Some(cluster) = cluster.filter(|_| resource.kind == batch::KIND) {
                let status = job_status(object)?;
                let last = status
                    .last_reservation
                    .as_ref()
                    .filter(|_| status.stage.is_final());
                let its_own = status
                    .run_with_work()
                    .map(|it| &*it.cluster)
                    .or(status.depends_on());
                if its_own.or(last.map(|it| &*it.cluster)) != Some(cluster) {
                    return Ok(None);
                }
            }
            Ok(Some((CommandTarget::of(resource, object), object.clone())))
        };
        Ok(hub
            .try_list(query, read)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}
