//! Plain manifests become a replica set, with a Placement made from the command's flags.

use anyhow::bail;
use roadstead_model::placement::{self, Amount, GLOBAL_SET, LabelQuery};
use roadstead_model::rollout::{self, MandatoryGroup, Pacing, Period, Strategy, StrategyType};
use roadstead_model::selector::LabelSelector;
use serde_json::{Value, json};

use super::{Draft, Source};
use crate::hub::{Hub, Query};
use crate::kinds::{BINDING, PLACEMENT};
use crate::output;
use crate::target::Target;

const CANARY_GROUP: &str = "canary";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rolling out to many clusters")]
pub struct FleetArgs {
    /// Deliver to every cluster with these labels, as a ManifestWorkReplicaSet
    #[arg(long, value_name = "SELECTOR", value_parser = selector, conflicts_with = "cluster")]
    cluster_selector: Option<LabelQuery>,
    /// Of those, the clusters that go first and must all succeed
    #[arg(long, value_name = "SELECTOR", value_parser = selector, requires = "cluster_selector")]
    canary: Option<LabelQuery>,
    /// How many clusters change at a time: a count or a percentage [default: all]
    #[arg(long, value_name = "N", value_parser = concurrency, requires = "cluster_selector")]
    max_concurrency: Option<Amount>,
    /// How long a cluster must stay healthy before the rollout goes on [default: 0s]
    #[arg(long, value_name = "DURATION", requires = "cluster_selector")]
    soak: Option<Period>,
    /// How long a cluster may take to turn healthy [default: no limit]
    #[arg(long, value_name = "DURATION", requires = "cluster_selector")]
    progress_deadline: Option<Period>,
    /// If the rollout fails, return to the last good revision
    #[arg(long, requires = "cluster_selector")]
    rollback: bool,
}

fn selector(text: &str) -> Result<LabelQuery, String> {
    // An unset shell variable must not deploy to the whole fleet.
    if text.trim().is_empty() {
        return Err("the selector is empty".into());
    }
    let parsed = LabelSelector::parse(text).map_err(|error| error.to_string())?;
    Ok(parsed.try_into()?)
}

fn concurrency(text: &str) -> Result<Amount, &'static str> {
    let amount: Amount = text.parse()?;
    (!amount.is_zero())
        .then_some(amount)
        .ok_or("it must be more than zero")
}

impl FleetArgs {
    pub fn is_given(&self) -> bool {
        self.cluster_selector.is_some()
    }

    /// The Placement and the set that deliver `work`'s spec. The Placement comes first, so that
    /// the new manifests never go out by an old selector.
    pub fn spread(&self, mut work: Draft, namespace: Option<&str>) -> [Draft; 2] {
        let name = work.object["metadata"]["name"].take();
        let mut metadata = json!({"name": name});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        let mut placement = json!({
            "apiVersion": placement::API_VERSION,
            "kind": PLACEMENT,
            "metadata": metadata,
            "spec": {"predicates": [{"requiredClusterSelector": {"labelSelector": self.cluster_selector}}]},
        });
        placement["metadata"]["labels"][rollout::label::OWNER] = name.clone();
        if let Some(canary) = &self.canary {
            let group = json!({"groupName": CANARY_GROUP, "groupClusterSelector": {"labelSelector": canary}});
            placement["spec"]["decisionStrategy"]["groupStrategy"]["decisionGroups"] =
                json!([group]);
        }
        let mut set = json!({
            "apiVersion": rollout::API_VERSION,
            "kind": rollout::KIND,
            "metadata": metadata,
            "spec": {"placementRefs": [{"name": name, "rolloutStrategy": self.strategy()}]},
        });
        set["spec"]["manifestWorkTemplate"] = work.object["spec"].take();
        if self.rollback {
            set["spec"]["roadstead"]["rollback"]["policy"] = "Automatic".into();
        }
        [
            Draft {
                object: placement,
                source: Source::Flags,
            },
            Draft {
                object: set,
                ..work
            },
        ]
    }

    fn strategy(&self) -> Strategy {
        let canary = self.canary.iter().map(|_| MandatoryGroup {
            group_name: CANARY_GROUP.into(),
            group_index: None,
        });
        let pacing = Pacing {
            min_success_time: self.soak,
            progress_deadline: self.progress_deadline,
            max_failures: None,
            max_concurrency: self.max_concurrency,
            mandatory_decision_groups: canary.collect(),
        };
        Strategy {
            r#type: Some(StrategyType::Progressive),
            progressive: Some(pacing),
            ..Strategy::default()
        }
    }
}

/// Checks that a Placement made from flags replaces nobody's own, and binds the whole fleet to its
/// namespace if nothing is bound there.
pub async fn make_room(hub: &Hub, drafts: &mut Vec<Draft>) -> anyhow::Result<()> {
    let binds = drafts.iter().any(|draft| draft.object["kind"] == BINDING);
    let Some(made) = drafts
        .iter_mut()
        .find(|draft| matches!(draft.source, Source::Flags))
    else {
        return Ok(());
    };
    let target = Target::of(made.address(hub)?, &made.object);
    let metadata = |mut placement: Value| placement["metadata"].take();
    let placements = hub
        .list(Query::all(target.resource, &target.namespace), metadata)
        .await?;
    let (same, others): (Vec<_>, Vec<_>) = placements
        .iter()
        .partition(|meta| meta["name"] == target.name);
    if same
        .iter()
        .any(|meta| meta["labels"][rollout::label::OWNER] != target.name)
    {
        bail!("{target} exists and was not made by --cluster-selector; choose another --name");
    }
    let bindings = Query::all(hub.resource(BINDING)?, &target.namespace);
    if binds || !hub.list(bindings, drop).await?.is_empty() {
        return Ok(());
    }
    if !others.is_empty() {
        output::warning(&format!(
            "binding the set {GLOBAL_SET} also lets the other Placements in {} choose from every cluster",
            target.namespace
        ));
    }
    let object = json!({
        "apiVersion": placement::SETS_API_VERSION,
        "kind": BINDING,
        "metadata": {"name": GLOBAL_SET, "namespace": target.namespace},
        "spec": {"clusterSet": GLOBAL_SET},
    });
    drafts.insert(
        0,
        Draft {
            object,
            source: Source::Flags,
        },
    );
    Ok(())
}
