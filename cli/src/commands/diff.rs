//! `roadstead diff`

use std::collections::BTreeMap;

use http::Method;
use roadstead_model::manifest::{Identity, items};
use roadstead_model::rollout::{self, ChangeAction, Clusters, Difference, Preview, PreviewRequest};
use roadstead_model::work::WorkSpec;
use serde_json::{Value, json};
use similar::TextDiff;

use super::apply::Input;
use crate::args::{Global, Usage};
use crate::draft::{self, Outcome, Submitted};
use crate::hub::{Hub, Query};
use crate::kinds::{self, BINDING, CLUSTER, CLUSTER_SET, PLACEMENT, WORK, typed};
use crate::output::{self, Format, Screen, Text};
use crate::target::Target;

/// The kinds that decide which clusters a set is on.
const STEERING: [&str; 4] = [PLACEMENT, BINDING, CLUSTER_SET, CLUSTER];

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Takes what apply takes, and changes nothing. The hub's planners say which clusters would be added,
changed or removed. Secrets' values are hidden. Exits with 0 for no difference, 1 for a difference
and 2 for trouble.

Examples:
  roadstead diff -f app.yaml --name web --cluster-selector env=prod
  roadstead diff -f app.yaml --name shop --cluster edge-1
  roadstead diff -f placement.yaml")]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

/// Ends the program with 1, as diff(1) does, and no message.
#[derive(Debug, thiserror::Error)]
#[error("there are differences")]
pub struct Differs;

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self.compare(global).await {
            Ok(true) => Err(Differs.into()),
            Ok(false) => Ok(()),
            Err(error) => Err(Usage(format!("{error:#}")).into()),
        }
    }

    async fn compare(&self, global: &Global) -> anyhow::Result<bool> {
        let mut drafts = self.input.drafts(global)?;
        let hub = Hub::connect(global).await?;
        draft::make_room(&hub, &mut drafts).await?;
        let proposed = draft::submit(&hub, drafts, true, |_| Ok(())).await?;
        let changed: Vec<_> = proposed
            .iter()
            .filter(|one| one.outcome != Outcome::Unchanged)
            .collect();
        let mut differs = !changed.is_empty();
        let mut text = Text::new(Screen::stdout());
        for Submitted {
            target,
            outcome,
            object,
        } in &changed
        {
            text.line(&format!("{target} would be {outcome}"));
            let live = hub.get(&target.path()).await?;
            show_differences(&own_differences(target, live.as_ref(), object), &mut text)?;
        }

        let steering = changed
            .iter()
            .filter(|one| STEERING.contains(&one.target.resource.kind.as_str()));
        let steering: Vec<_> = steering.copied().collect();
        let mut sets = steered_sets(&hub, &steering).await?;
        for one in proposed
            .iter()
            .filter(|one| one.target.resource.kind == rollout::KIND)
        {
            sets.insert(
                (one.target.namespace.clone(), one.target.name.clone()),
                Some(one.object.clone()),
            );
        }
        for ((namespace, name), set) in sets {
            let near = steering
                .iter()
                .filter(|one| ["", &namespace].contains(&one.target.namespace.as_str()));
            let request = PreviewRequest {
                set,
                with: near.map(|one| one.object.clone()).collect(),
            };
            let target = Target {
                resource: hub.resource(rollout::KIND)?,
                namespace,
                name,
            };
            let answer = hub
                .send(
                    Method::POST,
                    &format!("{}/preview", target.path()),
                    &json!(request),
                )
                .await?;
            let preview: Preview = serde_json::from_value(answer.object)?;
            differs |= preview
                .changes
                .iter()
                .any(|change| change.action != ChangeAction::Invalid);
            show_preview(&target, &preview, &mut text)?;
        }
        text.print()?;
        Ok(differs)
    }
}

/// How the object itself changes. A set's manifests are shown with the clusters that get them.
fn own_differences(target: &Target, live: Option<&Value>, next: &Value) -> Vec<Difference> {
    let kind = target.resource.kind.as_str();
    let own = |object: &Value| {
        let mut own = json!({"labels": object["metadata"]["labels"], "spec": null});
        if kind == rollout::KIND {
            own["spec"] = kinds::set_settings(&object["spec"]);
        } else if STEERING.contains(&kind) {
            own["spec"] = object["spec"].clone();
        }
        let filled = own
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        Some(
            filled
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect::<serde_json::Map<_, _>>(),
        )
        .filter(|fields| !fields.is_empty())
        .map_or(Value::Null, Value::Object)
    };
    let (before, after) = (live.map(own).unwrap_or_default(), own(next));
    let mut all = Vec::from_iter((before != after).then(|| Difference {
        object: target.to_string(),
        before,
        after,
    }));
    if kind == WORK {
        let spec = |work: &Value| typed::<WorkSpec>(&work["spec"]);
        all.extend(rollout::differences(
            live.map(spec).as_ref(),
            Some(&spec(next)),
        ));
    }
    all
}

/// The sets on the hub whose clusters these objects could change, each with no proposed spec.
async fn steered_sets(
    hub: &Hub,
    steering: &[&Submitted<'_>],
) -> anyhow::Result<BTreeMap<(String, String), Option<Value>>> {
    let mut by_namespace: BTreeMap<&str, Vec<&Target>> = BTreeMap::new();
    for Submitted { target, .. } in steering {
        by_namespace
            .entry(&target.namespace)
            .or_default()
            .push(target);
    }
    let mut sets = BTreeMap::new();
    for (namespace, targets) in by_namespace {
        let brief = |set: Value| {
            let Identity {
                namespace, name, ..
            } = Identity::of(&set);
            (
                (namespace.to_owned(), name.to_owned()),
                set["spec"]["placementRefs"].clone(),
            )
        };
        for (name, references) in hub
            .list(Query::all(hub.resource(rollout::KIND)?, namespace), brief)
            .await?
        {
            let steers = |target: &&Target| {
                target.resource.kind != PLACEMENT
                    || items(&references).iter().any(|r| r["name"] == target.name)
            };
            if targets.iter().any(steers) {
                sets.insert(name, None);
            }
        }
    }
    Ok(sets)
}

fn show_preview(target: &Target, preview: &Preview, text: &mut Text) -> anyhow::Result<()> {
    for change in &preview.changes {
        let (count, names) = (
            output::count(change.clusters.len(), "cluster"),
            change.clusters.join(", "),
        );
        text.blank();
        text.line(&match change.action {
            ChangeAction::Add => format!("{target} would be added to {count}: {names}"),
            ChangeAction::Change => format!("{target} would be changed on {count}: {names}"),
            ChangeAction::Remove => format!("{target} would be removed from {count}: {names}"),
            ChangeAction::Invalid => format!("{target} would fail on {count}: {names}"),
        });
        if !change.message.is_empty() {
            text.line(&format!("  {}", change.message));
        }
        show_differences(&change.differences, text)?;
    }
    let listed = |label: &str, clusters: &Clusters| {
        (!clusters.is_empty()).then(|| format!("{label}: {clusters}"))
    };
    let held = preview
        .removal_held
        .then(|| "The removal would be held until `roadstead rollout confirm`".to_owned());
    let notes = [
        listed("First", &preview.first),
        listed("Deferred (unreachable)", &preview.deferred),
        held,
        preview.obstacle.clone(),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    if !notes.is_empty() && !preview.changes.is_empty() {
        text.blank();
        notes.iter().for_each(|note| text.line(note));
    }
    Ok(())
}

fn show_differences(differences: &[Difference], text: &mut Text) -> anyhow::Result<()> {
    for Difference {
        object,
        before,
        after,
    } in differences
    {
        let yaml = |value: &Value| {
            if value.is_null() {
                Ok(String::new())
            } else {
                Format::Yaml.render(value)
            }
        };
        let (before, after) = (yaml(before)?, yaml(after)?);
        // Past this the diff is still right, only longer.
        let lines = TextDiff::configure()
            .timeout(std::time::Duration::from_secs(2))
            .diff_lines(&before, &after);
        let unified = lines.unified_diff().header(object, object).to_string();
        unified.lines().for_each(|line| text.line(line));
    }
    Ok(())
}
