//! Converts Kueue's ClusterQueues, LocalQueues, Cohorts, ResourceFlavors and WorkloadPriorityClasses
//! into Roadstead's kinds, for `roadstead import`. It does no I/O.
//!
//! Each field that is converted is taken out of a copy of the spec. Whatever is left earns a warning.

#[cfg(test)]
mod tests;

use roadstead_model::{
    api::placement::LabelQuery,
    kubernetes::{
        manifest::{Identity, items, text},
        meta::{self, Labels},
        quantity::Quantity,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

pub const GROUP: &str = "kueue.x-k8s.io";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// The values that Kueue fills in, and that say what Roadstead does anyway.
const USUAL_VALUES: [(&str, &[&str]); 5] = [
    (
        "flavorFungibility.whenCanBorrow",
        &["Borrow", "MayStopSearch"],
    ),
    ("flavorFungibility.whenCanPreempt", &["TryNextFlavor"]),
    ("preemption.borrowWithinCohort.policy", &["Never"]),
    (
        "admissionScope.admissionMode",
        &["UsageBasedAdmissionFairSharing"],
    ),
    ("stopPolicy", &["None"]),
];

#[derive(Debug, Default)]
pub struct Converted {
    /// `None` for an object that becomes part of another, or nothing.
    pub object: Option<Value>,
    pub warnings: Vec<String>,
}

/// `export` is everything that is imported with it.
pub fn convert(object: &Value, export: &[&Value]) -> Converted {
    let Identity { kind, name, .. } = Identity::of(object);
    let mut converter = Converter {
        left: object["spec"].clone(),
        spec: json!({}),
        warnings: Vec::new(),
        export,
    };
    let own_kind = match kind {
        "ClusterQueue" => {
            converter.cluster_queue(name);
            Some("Queue")
        }
        "Cohort" => {
            converter.member(&["/parentName", "/parent"], "parent");
            Some(kind)
        }
        "ResourceFlavor" => {
            converter.carry("/nodeLabels", "nodeLabels");
            converter.carry("/tolerations", "tolerations");
            Some(kind)
        }
        "WorkloadPriorityClass" => {
            converter.set("value", object["value"].clone());
            converter.set("description", object["description"].clone());
            Some(kind)
        }
        "LocalQueue" => {
            let queue = converter.take("/clusterQueue");
            if converter
                .find("ClusterQueue")
                .all(|it| it["metadata"]["name"] != queue)
            {
                converter.warnings.push(format!(
                    "is not imported, since its ClusterQueue {queue} is not in the files"
                ));
            }
            None
        }
        _ => {
            converter.left = Value::Null;
            converter
                .warnings
                .push("is not imported: Roadstead has no such kind".into());
            None
        }
    };
    let Converter {
        left,
        spec,
        mut warnings,
        ..
    } = converter;
    warn_of_rest(&left, "", &mut warnings);
    let mut metadata = json!({"name": name});
    if let Some(labels) = object["metadata"].get("labels") {
        metadata["labels"] = labels.clone();
    }
    let object = own_kind.map(|kind| json!({"apiVersion": meta::API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}));
    Converted { object, warnings }
}

fn warn_of_rest(value: &Value, path: &str, warnings: &mut Vec<String>) {
    let is_usual = USUAL_VALUES
        .iter()
        .any(|(field, usual)| *field == path && usual.contains(&text(value)));
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                warn_of_rest(
                    field,
                    format!("{path}.{name}").trim_start_matches('.'),
                    warnings,
                );
            }
        }
        Value::Null => {}
        Value::Array(entries) if entries.is_empty() => {}
        Value::Array(entries) if path.starts_with("resourceGroups") => {
            for (index, entry) in entries.iter().enumerate() {
                warn_of_rest(entry, &format!("{path}[{index}]"), warnings);
            }
        }
        _ if is_usual => {}
        _ => warnings.push(format!("spec.{path} has no equivalent, and is left out")),
    }
}

fn take(value: &mut Value, pointer: &str) -> Value {
    value
        .pointer_mut(pointer)
        .map(Value::take)
        .unwrap_or_default()
}

fn entries<'a>(value: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value
        .get_mut(list)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

struct Converter<'a> {
    /// Kueue's spec, less what has been converted.
    left: Value,
    spec: Value,
    warnings: Vec<String>,
    export: &'a [&'a Value],
}

impl<'a> Converter<'a> {
    fn find(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.export
            .iter()
            .copied()
            .filter(move |it| Identity::of(it).is(GROUP, kind))
    }

    fn take(&mut self, pointer: &str) -> Value {
        take(&mut self.left, pointer)
    }

    fn set(&mut self, field: &str, value: Value) {
        if !value.is_null() && value != json!([]) && value != json!({}) {
            self.spec[field] = value;
        }
    }

    fn carry(&mut self, pointer: &str, field: &str) {
        let value = self.take(pointer);
        self.set(field, value);
    }

    /// What a ClusterQueue and a Cohort have in common. Kueue's versions name the cohort differently.
    fn member(&mut self, cohort_pointers: &[&str], cohort_field: &str) {
        cohort_pointers
            .iter()
            .for_each(|pointer| self.carry(pointer, cohort_field));
        let weight = self.take("/fairSharing/weight");
        let amount = weight.as_str().and_then(|it| it.parse::<Quantity>().ok());
        self.set("weight", amount.map_or(weight, |it| it.as_f64().into()));
        let mut flavors = Vec::new();
        for group in entries(&mut self.left, "resourceGroups") {
            take(group, "/coveredResources");
            for flavor in entries(group, "flavors") {
                let mut quotas = json!({"name": take(flavor, "/name")});
                for resource in entries(flavor, "resources") {
                    let name = take(resource, "/name");
                    for (theirs, ours) in [
                        ("/nominalQuota", "quota"),
                        ("/borrowingLimit", "borrowingLimit"),
                        ("/lendingLimit", "lendingLimit"),
                    ] {
                        let amount = take(resource, theirs);
                        if !amount.is_null() {
                            quotas[ours][text(&name)] = amount;
                        }
                    }
                }
                flavors.push(quotas);
            }
        }
        self.set("flavors", flavors.into());
    }

    /// Takes a field only if it has one of these values. Any other is left for a warning.
    fn take_one_of(&mut self, pointer: &str, values: &[&str]) -> Value {
        let value = self.left.pointer_mut(pointer);
        let known = value.filter(|it| values.contains(&text(it)));
        known.map(Value::take).unwrap_or_default()
    }

    fn cluster_queue(&mut self, name: &str) {
        self.member(&["/cohortName", "/cohort"], "cohort");
        if self.spec["flavors"].is_null() {
            self.set("hold", true.into());
            let why = "is put on hold: with no resourceGroups it admits nothing in Kueue, and would have no limit here";
            self.warnings.push(why.into());
        }
        if self.take_one_of("/queueingStrategy", &["StrictFIFO", "BestEffortFIFO"]) == "StrictFIFO"
        {
            self.set("order", "Strict".into());
        }
        let policies = ["Never", "LowerPriority", "LowerOrNewerEqualPriority"];
        let within = self.take_one_of("/preemption/withinClusterQueue", &policies);
        if text(&within).starts_with("Lower") {
            self.set("preemption", "LowerPriority".into());
        }
        if within == "LowerOrNewerEqualPriority" {
            self.warnings
                .push("LowerOrNewerEqualPriority becomes LowerPriority".into());
        }
        let reclaim = self.take("/preemption/reclaimWithinCohort");
        if !self.spec["cohort"].is_null() {
            self.set("reclaim", reclaim.as_str().unwrap_or("Never").into());
        }
        let stop_policy = self.take_one_of("/stopPolicy", &["Hold", "HoldAndDrain"]);
        if text(&stop_policy).starts_with("Hold") {
            self.set("hold", true.into());
        }
        if stop_policy == "HoldAndDrain" {
            self.warnings
                .push("HoldAndDrain becomes a hold, which lets running jobs go on".into());
        }
        // In Kueue, any job may use any class.
        let classes = self
            .find("WorkloadPriorityClass")
            .map(|it| it["metadata"]["name"].clone());
        self.set("priorityClasses", classes.collect());
        self.local_queues(name);
    }

    /// A namespace gets the queue if it has a LocalQueue for it, and is known to pass its selector.
    fn local_queues(&mut self, name: &str) {
        let selector = self.take("/namespaceSelector");
        let (mut namespaces, mut aliases) = (Vec::new(), Vec::new());
        for local in self
            .find("LocalQueue")
            .filter(|it| it["spec"]["clusterQueue"] == name)
        {
            let Identity {
                namespace, name, ..
            } = Identity::of(local);
            let namespace = if namespace.is_empty() {
                "default"
            } else {
                namespace
            };
            match self.selects(&selector, namespace) {
                Ok(()) => {
                    aliases.push(format!("{namespace}/{name}"));
                    namespaces.push(namespace);
                }
                Err(why) => self
                    .warnings
                    .push(format!("LocalQueue {namespace}/{name} is left out: {why}")),
            }
        }
        namespaces.sort_unstable();
        namespaces.dedup();
        self.set("namespaces", namespaces.into());
        self.set("localQueues", aliases.into());
    }

    fn selects(&self, selector: &Value, namespace: &str) -> Result<(), &'static str> {
        let query = Some(selector)
            .filter(|it| !it.is_null())
            .ok_or("with no namespaceSelector, Kueue admits nobody")?;
        let query =
            LabelQuery::deserialize(query).map_err(|_| "the namespaceSelector is malformed")?;
        let listed = self
            .export
            .iter()
            .find(|it| Identity::of(it).is("", "Namespace") && it["metadata"]["name"] == namespace);
        let exact = selector["matchLabels"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys().map(String::as_str));
        let mut keys = exact.chain(
            items(&selector["matchExpressions"])
                .iter()
                .map(|it| text(&it["key"])),
        );
        if listed.is_none() && keys.any(|key| key != NAMESPACE_LABEL) {
            return Err(
                "the namespaceSelector needs its Namespace's labels, so add that to the files",
            );
        }
        let labels = listed
            .and_then(|it| it["metadata"].get("labels"))
            .map(Labels::deserialize);
        let mut labels = labels
            .transpose()
            .map_err(|_| "its Namespace's labels are malformed")?
            .unwrap_or_default();
        labels.insert(NAMESPACE_LABEL.into(), namespace.into());
        query
            .matches(&labels)
            .then_some(())
            .ok_or("the namespaceSelector does not match its namespace")
    }
}
