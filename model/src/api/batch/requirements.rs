//! Extracts from a wrapper's spec what the queue planner needs. The result holds no manifests, so
//! it can stay in memory.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Claims, Item, NodeTaint, Part, PodSetInfo, Resources, Scheduling, WrapperSpec,
    constraints::Constraints,
    declared, kueue, pod_request,
    pod_set::{PodSet, placeholder_pod},
    templates::{self, Template},
    train_job,
};
use crate::kubernetes::{
    builtin,
    manifest::{Identity, items, slot, text},
    meta::is_default,
    validation::{FieldError, FieldErrorType},
    workloads::runs_once,
};

/// As many as a ProvisioningRequest takes.
pub(crate) const MAX_POD_SETS: usize = 32;
/// The groups of well-known custom resources that stand beside jobs, and make no pods for them.
const GROUPS_WITHOUT_PODS: [&str; 12] = [
    "cert-manager.io",
    "external-secrets.io",
    "gateway.networking.k8s.io",
    "networking.istio.io",
    "route.openshift.io",
    "scheduling.sigs.k8s.io",
    "scheduling.volcano.sh",
    "scheduling.x-k8s.io",
    "secrets-store.csi.x-k8s.io",
    "security.istio.io",
    "snapshot.storage.k8s.io",
    "bitnami.com",
];
const TIME_TO_LIVE: &str = "ttlSecondsAfterFinished";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobRequirements {
    pub needs: Needs,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduling: Scheduling,
    #[serde(skip_serializing_if = "is_default")]
    pub has_components: bool,
    /// The hub, and not the cluster, removes the job's objects this many seconds after it has
    /// ended.
    #[serde(skip_serializing_if = "is_default")]
    pub time_to_live: Option<u32>,
    /// Absent if the requirements were stored without it. Read it with [`JobRequirements::claims`].
    claims: Option<Claims>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Needs {
    pub sets: Vec<PodSet>,
    pub kinds: Vec<KindName>,
    /// How many pods must run for the job to have started. Zero when they cannot be counted.
    pub awaited: u32,
    /// Some object's success means that the job is complete.
    pub completes: bool,
    /// It finishes by itself, and then leaves no pod running.
    pub ends: bool,
    /// A kind whose operator may make pods that nothing in the wrapper describes.
    #[serde(skip_serializing_if = "is_default")]
    pub uncounted: Option<String>,
}

/// An `apiVersion` and a `kind`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KindName(pub String, pub String);

impl KindName {
    pub fn provisioning_request() -> Self {
        Self(
            "autoscaling.x-k8s.io/v1".into(),
            "ProvisioningRequest".into(),
        )
    }
}

/// One parsed item of a wrapper.
pub(crate) struct ParsedItem {
    /// The object, with its `podSetInfos` applied.
    pub object: Value,
    /// Only the templates that are present in the object.
    pub templates: Vec<Template>,
    /// Each with the template that its pods are made from, or one like it.
    pub sets: Vec<(PodSet, Value)>,
}

impl ParsedItem {
    fn hides_its_pods(&self) -> bool {
        let Identity { group, kind, .. } = Identity::of(&self.object);
        let is_monitor = group == "monitoring.coreos.com"
            && (kind.ends_with("Monitor") || kind.ends_with("Rule"));
        self.templates.is_empty()
            && !builtin::is_group(group)
            && templates::of_known_kind(&self.object).is_none()
            && !GROUPS_WITHOUT_PODS.contains(&group)
            && !is_monitor
    }
}

impl JobRequirements {
    pub fn of(spec: &WrapperSpec) -> Result<Self, FieldError> {
        let mut contents = contents(spec)?;
        let time_to_live = take_time_to_live(&mut contents);
        let parts = parts(spec, &contents, 0);
        let kind_of = |object: &Value| {
            KindName(
                text(&object["apiVersion"]).into(),
                text(&object["kind"]).into(),
            )
        };
        let mut kinds: Vec<_> = contents.iter().map(|it| kind_of(&it.object)).collect();
        kinds.sort();
        kinds.dedup();
        let claims = contents.iter().map(|it| Claims::of(&it.object)).max();
        let ends = |part: &Part| part.decides || runs_once(&contents[part.manifest].object);
        let needs = Needs {
            kinds,
            awaited: parts
                .iter()
                .fold(0, |sum, part| sum.saturating_add(part.pods)),
            completes: parts.iter().any(|part| part.decides),
            ends: parts.iter().all(ends),
            uncounted: (spec.items().iter().zip(&contents))
                .find(|(item, content)| {
                    item.custompodresources.is_empty() && content.hides_its_pods()
                })
                .map(|(_, content)| text(&content.object["kind"]).into()),
            sets: contents
                .into_iter()
                .flat_map(|it| it.sets)
                .map(|(set, _)| set)
                .collect(),
        };
        Ok(Self {
            needs,
            priority: spec.priority,
            suspend: spec.suspend,
            scheduling: spec.scheduling_spec.clone(),
            has_components: spec.has_components(),
            time_to_live,
            claims,
        })
    }

    pub fn claims(&self) -> Claims {
        (self.claims).unwrap_or_else(|| Claims::of_kinds(&self.needs.kinds))
    }
}

impl Needs {
    pub fn total(&self) -> Resources {
        let mut total = Resources::default();
        for set in &self.sets {
            total.add(&set.request, i64::from(set.count) + i64::from(set.extra));
        }
        total
    }
}

/// Takes `ttlSecondsAfterFinished` out of the objects, for the hub to enforce. If the cluster
/// removed a finished Job while the agent was down, its outcome would be lost. The hub can only
/// remove a whole job, so this applies only if every object has the field.
pub(crate) fn take_time_to_live(contents: &mut [ParsedItem]) -> Option<u32> {
    let find = |content: &ParsedItem| {
        let holder = match Identity::of(&content.object).group {
            "batch" | "jobset.x-k8s.io" => "/spec",
            "kubeflow.org" => "/spec/runPolicy",
            _ => return None,
        };
        let seconds = content.object.pointer(holder)?[TIME_TO_LIVE].as_u64()?;
        Some((holder, u32::try_from(seconds).ok()?))
    };
    let found: Vec<_> = contents.iter().map(find).collect::<Option<_>>()?;
    for (content, (holder, _)) in contents.iter_mut().zip(&found) {
        if let Some(Value::Object(fields)) = content.object.pointer_mut(holder) {
            fields.remove(TIME_TO_LIVE);
        }
    }
    found.into_iter().map(|(_, seconds)| seconds).max()
}

/// The objects that make pods or decide the outcome. `first` is the position of the first item in
/// the work.
pub(crate) fn parts(spec: &WrapperSpec, contents: &[ParsedItem], first: usize) -> Vec<Part> {
    let conditions: Vec<_> = spec
        .items()
        .iter()
        .map(Item::completion_conditions)
        .collect();
    let any_named = conditions.iter().any(|named| !named.is_empty());
    let all = contents.iter().zip(conditions).enumerate();
    all.filter_map(|(index, (content, conditions))| {
        let can_end = runs_once(&content.object);
        let decides = if any_named {
            !conditions.is_empty()
        } else {
            can_end
        };
        let awaited = content.templates.iter().map(|template| template.awaited);
        (decides || can_end || !content.sets.is_empty()).then(|| Part {
            manifest: first + index,
            pods: awaited.fold(0, u32::saturating_add),
            decides,
            conditions,
        })
    })
    .collect()
}

pub(crate) fn contents(spec: &WrapperSpec) -> Result<Vec<ParsedItem>, FieldError> {
    let items = spec.items().iter().enumerate();
    items
        .map(|(index, item)| read(item, spec.items(), || spec.fields_of(index)))
        .collect()
}

/// The `maxReplicas` of the HorizontalPodAutoscaler that scales an object, or null.
fn autoscaler_maximum<'a>(object: &Value, all: &'a [Item]) -> &'a Value {
    let scales_it = |other: &&Value| {
        let target = &other["spec"]["scaleTargetRef"];
        other["kind"] == "HorizontalPodAutoscaler"
            && target["kind"] == object["kind"]
            && target["name"] == object["metadata"]["name"]
    };
    let autoscaler = all.iter().map(Item::object).find(scales_it);
    autoscaler.map_or(&Value::Null, |it| &it["spec"]["maxReplicas"])
}

/// Lets pods onto the nodes that are tainted with an extended resource which they request, as the
/// ExtendedResourceToleration admission plug-in of GKE, AKS and EKS does.
fn tolerate_requested_resources(template: &mut Value) {
    let (Ok(request), Ok(constraints)) =
        (pod_request(&template["spec"]), Constraints::of(template))
    else {
        return;
    };
    for (resource, _) in request.iter().filter(|(name, _)| name.contains('/')) {
        let taint = NodeTaint {
            key: resource.into(),
            value: String::new(),
            effect: "NoSchedule".into(),
        };
        if !constraints.tolerates(&taint) {
            let toleration = json!({"key": resource, "operator": "Exists", "effect": taint.effect});
            push(template, "tolerations", toleration);
        }
    }
}

/// Appends to a list in a pod template's spec.
pub(crate) fn push(template: &mut Value, list: &str, entry: Value) {
    let entries = [items(&template["spec"][list]), &[entry]].concat();
    *slot(template, &["spec", list]) = entries.into();
}

fn read(
    item: &Item,
    all_items: &[Item],
    fields: impl Fn() -> (String, String),
) -> Result<ParsedItem, FieldError> {
    let invalid = |field, detail: &str| FieldError {
        field,
        fault: FieldErrorType::Invalid,
        detail: detail.into(),
    };
    let mut object = item.object().clone();
    kueue::detach(&mut object);
    if item.custompodresources.len() > MAX_POD_SETS {
        let detail = format!("may have at most {MAX_POD_SETS} entries");
        return Err(invalid(
            format!("{}.custompodresources", fields().0),
            &detail,
        ));
    }
    let named = declared_templates(item)
        .map_err(|(index, why)| invalid(format!("{}.podSets[{index}]", fields().0), &why))?;
    let mut all = match templates::of_known_kind(&object) {
        Some(known) => known,
        None => declared::with_unnamed(&named, templates::by_shape(&object)),
    };
    if let ([only], most @ Value::Number(_)) =
        (&mut all[..], autoscaler_maximum(&object, all_items))
    {
        // The autoscaler may scale it down before all have been created.
        *only = Template {
            gang: only.gang.min(1),
            ..only.clone().scaling_to(most, 1)
        };
    }
    let addressed = if named.is_empty() { &all } else { &named };
    for (template, info) in addressed.iter().zip(&item.pod_set_infos) {
        if let Some(template) = object.pointer_mut(&template.pointer) {
            inject(template, info);
        }
    }
    let (mut templates, mut sets) = (Vec::new(), Vec::new());
    if train_job::is_train_job(&object) {
        let (count, mut pod) = train_job::declared_pods(&object);
        tolerate_requested_resources(&mut pod);
        let located = |why: String| {
            invalid(
                format!("{}.spec.trainer.resourcesPerNode", fields().1),
                &why,
            )
        };
        let set = PodSet {
            count,
            extra: 0,
            request: pod_request(&pod["spec"]).map_err(located)?,
            constraints: Constraints::of(&pod).map_err(located)?,
        };
        sets.push((set, pod));
    }
    for template in all {
        let at = || format!("{}{}.spec", fields().1, template.pointer.replace('/', "."));
        let pod = match object.pointer_mut(&template.pointer) {
            Some(pod) if pod["spec"]["containers"].is_array() => {
                templates.push(template.clone());
                tolerate_requested_resources(pod);
                json!({"metadata": pod["metadata"], "spec": pod["spec"]})
            }
            // KubeRay's default.
            None if template.pointer == templates::RAY_SUBMITTER => {
                placeholder_pod(&Value::Null, json!({"cpu": "500m", "memory": "200Mi"}))
            }
            _ => return Err(invalid(at(), "must be a pod's spec, with containers")),
        };
        let located = |error: String| {
            let (field, detail) = error.split_once(": ").unwrap_or_default();
            invalid(format!("{}.{field}", at()), detail)
        };
        let set = PodSet {
            count: template.count,
            extra: template.extra,
            request: pod_request(&pod["spec"]).map_err(located)?,
            constraints: Constraints::of(&pod).map_err(located)?,
        };
        sets.push((set, pod));
    }
    if !item.custompodresources.is_empty() {
        sets = declared::raise(&sets, &item.custompodresources);
    }
    sets.retain(|(set, _)| set.count > 0 || set.extra > 0);
    Ok(ParsedItem {
        object,
        templates,
        sets,
    })
}

fn declared_templates(item: &Item) -> Result<Vec<Template>, (usize, String)> {
    if item.pod_sets.len() > MAX_POD_SETS {
        return Err((MAX_POD_SETS, format!("there may be at most {MAX_POD_SETS}")));
    }
    let mut declared = Vec::new();
    for (index, set) in item.pod_sets.iter().enumerate() {
        let pointer = templates::pointer_of(&set.path)
            .filter(|pointer| item.object().pointer(pointer).is_some())
            .ok_or((
                index,
                "its path must lead to a pod template, as template.spec.template does".into(),
            ))?;
        let count = set.replicas.unwrap_or(1);
        if let Some(known) = templates::of_known_kind(item.object()) {
            // CodeFlare's controller requires a Ray group's `replicas`, whatever its `numOfHosts`.
            let holder = pointer
                .rsplit_once('/')
                .and_then(|(holder, _)| item.object().pointer(holder));
            let is_as_written =
                holder.is_some_and(|it| it.get("groupName").is_some() && it["replicas"] == count);
            match known.iter().find(|template| template.pointer == pointer) {
                Some(template) if template.count == count || is_as_written => {}
                Some(template) => {
                    return Err((
                        index,
                        format!(
                            "it declares {count} replicas, and the object makes {}",
                            template.count
                        ),
                    ));
                }
                None => return Err((index, "this kind has no pod template at that path".into())),
            }
        }
        declared.push(Template::new(pointer, count));
    }
    Ok(declared)
}

fn inject(template: &mut Value, info: &PodSetInfo) {
    for (section, field, entries) in [
        ("metadata", "labels", &info.labels),
        ("metadata", "annotations", &info.annotations),
        ("spec", "nodeSelector", &info.node_selector),
    ] {
        for (key, value) in entries {
            *slot(template, &[section, field, key]) = value.as_str().into();
        }
    }
    for (field, entries) in [
        ("tolerations", &info.tolerations),
        ("schedulingGates", &info.scheduling_gates),
    ] {
        for entry in entries {
            push(template, field, entry.clone());
        }
    }
}
