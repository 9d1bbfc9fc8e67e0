//! The probe for Services: whether they have an address, and still select pods.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Subject, exists,
    infrastructure::load_balancer,
    pod::has_ended,
    read::{degraded, healthy},
    related::{has_labels, labels_in},
};
use crate::{
    api::health::Health,
    kubernetes::{
        manifest::{Identity, items, text},
        meta::{Labels, is_default},
    },
};

/// What a Service or a DaemonSet selected when it last had pods. The agent keeps it in its ledger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSelection {
    pub(super) selector: Labels,
    /// The workload of the same work that made those pods, as `Kind/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) workload: Option<String>,
}

/// What is needed to tell a Service that has lost its pods from one that is meant to have none.
#[derive(Debug, Clone, Copy)]
pub struct ServiceContext<'a> {
    /// Those of its work's manifests.
    pub pod_templates: &'a [PodTemplate],
    pub last_selection: Option<&'a PodSelection>,
}

/// What a Service's probe reads of a manifest that makes pods.
#[derive(Debug, Clone)]
pub struct PodTemplate {
    /// As `Kind/name`.
    workload: String,
    namespace: String,
    labels: Vec<(String, String)>,
    port_names: Vec<String>,
}

impl PodTemplate {
    pub fn of(manifest: &Value) -> Option<Self> {
        let (identity, spec) = (Identity::of(manifest), &manifest["spec"]);
        let template = match identity.is("", "Pod") {
            true => manifest,
            false => (spec.get("template")).or(spec["jobTemplate"]["spec"].get("template"))?,
        };
        Some(Self {
            workload: format!("{}/{}", identity.kind, identity.name),
            namespace: identity.namespace.into(),
            labels: labels_in(&template["metadata"]["labels"])
                .into_iter()
                .collect(),
            port_names: port_names(template).map(String::from).collect(),
        })
    }
}

fn port_names(pod: &Value) -> impl Iterator<Item = &str> {
    let containers = ["containers", "initContainers"].map(|list| items(&pod["spec"][list]));
    let ports = containers
        .into_iter()
        .flatten()
        .flat_map(|container| items(&container["ports"]));
    ports.map(|port| text(&port["name"]))
}

pub fn evaluate(subject: &Subject) -> Health {
    let service = subject.object;
    let by_address = match service["spec"]["type"] == "LoadBalancer" {
        true => load_balancer(service),
        false => exists(),
    };
    let Some((context, selector)) = subject.related.service.zip(selector(service)) else {
        return by_address;
    };
    if selects_pods(subject, &selector) {
        return unresolved_ports(subject, context, &selector).unwrap_or(by_address);
    }
    let terms: Vec<_> = (selector.iter().map(|(key, value)| format!("{key}={value}"))).collect();
    let no_pods = format!(
        "it has no endpoints, as no pod has the labels {}",
        terms.join(",")
    );
    // A workload that would make such pods has a verdict of its own.
    let is_awaiting_pods = selected_workload(context, service, &selector).is_some();
    let edit = context.last_selection.and_then(|last| {
        if last.selector != selector {
            return Some("its earlier selector had pods".to_owned());
        }
        let workload = last.workload.as_ref()?;
        Some(format!("the pods of {workload} used to have them"))
    });
    match edit.filter(|_| !is_awaiting_pods) {
        Some(edit) => degraded("SelectsNoPods", format!("{no_pods}; {edit}")),
        None if by_address.state.is_good() => healthy("NoEndpoints", no_pods),
        None => by_address,
    }
}

/// What to remember in place of `last_selection`, if the Service has pods now.
pub fn selection(subject: &Subject) -> Option<PodSelection> {
    let (context, selector) = subject.related.service.zip(selector(subject.object))?;
    if !selects_pods(subject, &selector) {
        return None;
    }
    // While a workload's labels change, its old pods are still selected.
    let last = context.last_selection.filter(|it| it.selector == selector);
    let workload =
        selected_workload(context, subject.object, &selector).or_else(|| last?.workload.clone());
    Some(PodSelection { selector, workload })
}

/// `None` if the endpoints do not come from a selector.
pub fn selector(service: &Value) -> Option<Labels> {
    let is_selecting =
        Identity::of(service).is("", "Service") && service["spec"]["type"] != "ExternalName";
    Some(labels_in(&service["spec"]["selector"])).filter(|it| is_selecting && !it.is_empty())
}

/// A Service has no endpoints if all its target ports are names, and neither a selected pod nor a
/// pod template in the work has one of them.
fn unresolved_ports(
    subject: &Subject,
    context: ServiceContext,
    selector: &Labels,
) -> Option<Health> {
    let ports = items(&subject.object["spec"]["ports"]).iter();
    let names: Vec<_> = ports
        .map(|port| port["targetPort"].as_str())
        .collect::<Option<_>>()?;
    let templates = selected_templates(context, subject.object, selector);
    let pods = subject.related.pods_beside(subject.object).into_iter();
    let is_served = pods
        .filter(|pod| has_labels(pod, selector))
        .flat_map(port_names)
        .chain(templates.flat_map(|it| &it.port_names).map(String::as_str))
        .any(|name| names.contains(&name));
    let message = || {
        format!(
            "it has no endpoints, as no selected pod has a port named {}",
            names.join(" or ")
        )
    };
    (!names.is_empty() && !is_served).then(|| degraded("TargetPortNotFound", message()))
}

fn selects_pods(subject: &Subject, selector: &Labels) -> bool {
    let pods = subject.related.pods_beside(subject.object);
    pods.iter()
        .any(|pod| has_labels(pod, selector) && !has_ended(pod))
}

fn selected_workload(
    context: ServiceContext,
    service: &Value,
    selector: &Labels,
) -> Option<String> {
    let found = selected_templates(context, service, selector).next();
    found.map(|template| template.workload.clone())
}

/// The work's pod templates whose pods the Service would select.
fn selected_templates<'a>(
    context: ServiceContext<'a>,
    service: &'a Value,
    selector: &'a Labels,
) -> impl Iterator<Item = &'a PodTemplate> {
    let namespace = Identity::of(service).namespace;
    context.pod_templates.iter().filter(move |template| {
        let has_label = |(key, value)| {
            template
                .labels
                .iter()
                .any(|it| (&it.0, &it.1) == (key, value))
        };
        template.namespace == namespace && selector.iter().all(has_label)
    })
}
