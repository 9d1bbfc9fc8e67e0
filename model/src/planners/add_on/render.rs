//! Renders one cluster's work from a revision of an add-on. The rollout planner's `Renderer` calls it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    pod_template::{self, HUB_KUBECONFIG, PROXY_CA_KEY, PodSettings, proxy_ca_name},
    variables,
};
use crate::{
    api::{
        add_on::{
            AddOnContent, ClusterAddOnStatus, ConfigRef, ConfigReference, ConfigSpec,
            DEFAULT_INSTALL_NAMESPACE, ImageMirror, KUBE_CLIENT_SIGNER, Registration, TemplateSpec,
            annotation,
        },
        cluster::ManagedCluster,
        work::{
            DeleteOption, FeedbackRule, FeedbackType, ManifestConfig, PropagationPolicy,
            ResourceIdentifier, WorkSpec,
        },
    },
    canonical,
    kubernetes::{
        builtin, helm,
        manifest::{self, Identity, slot},
        meta::is_default,
        names,
        raw_manifest::RawManifest,
    },
    limits,
};

/// The kinds of `apps` whose feedback decides `Available`, in the order in which they give an add-on its
/// namespace.
pub(super) const WORKLOADS: [&str; 3] = ["Deployment", "DaemonSet", "StatefulSet"];

/// Where an object names a namespace, besides its own. `*` is each item of a list.
const NAMESPACE_FIELDS: [(&[&str], &[&str]); 5] = [
    (&["Namespace"], &["metadata", "name"]),
    (
        &["RoleBinding", "ClusterRoleBinding"],
        &["subjects", "*", "namespace"],
    ),
    (
        &[
            "ValidatingWebhookConfiguration",
            "MutatingWebhookConfiguration",
        ],
        &["webhooks", "*", "clientConfig", "service", "namespace"],
    ),
    (&["APIService"], &["spec", "service", "namespace"]),
    (
        &["CustomResourceDefinition"],
        &[
            "spec",
            "conversion",
            "webhook",
            "clientConfig",
            "service",
            "namespace",
        ],
    ),
];

/// What the hub must know of a cluster's work to issue its credentials and write its status.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Installation {
    pub namespace: String,
    /// The work has that Namespace among its objects, and deletes it.
    #[serde(skip_serializing_if = "is_default")]
    pub owns_namespace: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub has_template: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub registration: Vec<Registration>,
    pub configs: Vec<ConfigReference>,
}

impl Installation {
    /// The manager of an add-on with no template says in the status where that runs.
    pub fn namespace_given<'a>(&'a self, status: &'a ClusterAddOnStatus) -> &'a str {
        let is_given = !self.has_template && names::dns_label(&status.namespace).is_ok();
        if is_given {
            &status.namespace
        } else {
            &self.namespace
        }
    }

    /// That manager also asks there for a kubeconfig. Other signers are its own business.
    pub fn with_requests_in(&self, status: &ClusterAddOnStatus) -> Self {
        let mut installation = Self {
            namespace: self.namespace_given(status).into(),
            ..self.clone()
        };
        if !self.has_template
            && status
                .registrations
                .iter()
                .any(|it| it.signer_name == KUBE_CLIENT_SIGNER)
        {
            installation.registration.push(Registration::default());
        }
        installation
    }
}

/// One revision of an add-on, for one cluster.
pub struct Target<'a> {
    content: &'a AddOnContent,
    cluster: &'a ManagedCluster,
    placement: &'a str,
    template: Option<&'a TemplateSpec>,
    manifests: &'a [RawManifest],
    config: ConfigSpec,
    /// The namespace of the template's own workloads, and the one that they go to.
    home: String,
    namespace: String,
    variables: BTreeMap<String, String>,
    /// The variables that containers get in their environment.
    env: Vec<(&'static str, String)>,
}

impl<'a> Target<'a> {
    /// `manifests` are those of the replica set's template.
    pub fn new(
        content: &'a AddOnContent,
        manifests: &'a [RawManifest],
        cluster: &'a ManagedCluster,
        placement: &'a str,
    ) -> Result<Self, String> {
        let name = &cluster.metadata.name;
        let missing = |config: &ConfigRef| format!("{config} does not exist");
        let (mut template, mut config) = (None, ConfigSpec::default());
        for reference in content.configs_for(name, placement) {
            if reference.is_template() {
                let stored = content.templates.get(&reference.key());
                let stored = stored.and_then(|it| Some((&it.spec, it.manifests(manifests)?)));
                template = Some(stored.ok_or_else(|| missing(reference))?);
            } else if reference.is_deployment_config() {
                let stored = content.configs.get(&reference.key());
                config.extend(stored.ok_or_else(|| missing(reference))?.spec.clone());
            }
        }
        if template.is_none() && !content.has_manager {
            return Err("no AddOnTemplate is named for this cluster, or as the default".into());
        }
        if config.registries.is_empty() {
            config.registries = registries_of(cluster)?;
        }
        let (template, manifests) = template.unzip();
        let mut target = Self {
            content,
            cluster,
            placement,
            template,
            manifests: manifests.unwrap_or_default(),
            config,
            home: String::new(),
            namespace: String::new(),
            variables: BTreeMap::new(),
            env: Vec::new(),
        };
        target.check_signers()?;
        target.define_variables();
        Ok(target)
    }

    fn registration(&self) -> Option<&'a [Registration]> {
        self.template?.registration.as_deref()
    }

    /// An administrator allowed the signer for the add-on that the template names.
    fn check_signers(&self) -> Result<(), String> {
        let mut registration = self.registration().into_iter().flatten();
        match self
            .template
            .filter(|it| it.addon_name != self.content.name)
        {
            Some(other) if registration.any(|it| it.signer().is_some()) => Err(format!(
                "its template has a CustomSigner, and is for the add-on {}",
                other.addon_name
            )),
            _ => Ok(()),
        }
    }

    fn define_variables(&mut self) {
        let cluster = &self.cluster.metadata.name;
        let own = self
            .content
            .clusters
            .get(cluster)
            .and_then(|it| it.chosen_namespace());
        let configured =
            Some(self.config.agent_install_namespace.as_str()).filter(|it| !it.is_empty());
        let chosen = own.or(configured).map(str::to_owned);
        let custom = self.config.customized_variables.iter();
        self.variables = custom
            .map(|it| (it.name.clone(), it.value.clone()))
            .collect();
        if self.registration().is_some() {
            let path = self.variables.entry("HUB_KUBECONFIG".into());
            self.env.push((
                "HUB_KUBECONFIG",
                path.or_insert(HUB_KUBECONFIG.into()).clone(),
            ));
        }
        self.env.push(("CLUSTER_NAME", cluster.clone()));
        self.env
            .extend(chosen.clone().map(|it| ("INSTALL_NAMESPACE", it)));
        self.variables.extend(
            self.env
                .iter()
                .map(|(name, value)| ((*name).into(), value.clone())),
        );

        // The template's namespace may itself be this variable.
        let is_defined = self.variables.contains_key("INSTALL_NAMESPACE");
        (self.variables.entry("INSTALL_NAMESPACE".into()))
            .or_insert(DEFAULT_INSTALL_NAMESPACE.into());
        let first = |kind: &&str| {
            self.manifests
                .iter()
                .find(|it| it.identity().is("apps", kind))
        };
        let home = WORKLOADS
            .iter()
            .find_map(first)
            .map(|it| it.identity().namespace);
        self.home = self.substituted(
            home.filter(|it| !it.is_empty())
                .unwrap_or(DEFAULT_INSTALL_NAMESPACE),
        );
        self.namespace = chosen.unwrap_or_else(|| self.home.clone());
        if !is_defined {
            self.variables
                .insert("INSTALL_NAMESPACE".into(), self.namespace.clone());
        }
    }

    fn substituted(&self, text: &str) -> String {
        variables::in_text(text, &mut |name| self.variables.get(name).cloned())
    }

    fn namespace_manifest(&self) -> Option<&RawManifest> {
        self.manifests.iter().find(|manifest| {
            let it = manifest.identity();
            it.is("", "Namespace")
                && [&self.home, &self.namespace].contains(&&self.substituted(it.name))
        })
    }

    pub fn installation(&self) -> Installation {
        let is_deleted = |namespace: &RawManifest| {
            let namespace = namespace.parse();
            let option = self
                .template
                .and_then(|it| it.agent_spec.delete_option.as_ref());
            is_default(
                &option
                    .and_then(|it| it.propagation_policy)
                    .unwrap_or_default(),
            ) && manifest::annotation(&namespace, annotation::ORPHAN).is_none()
                && !helm::is_kept(&namespace)
        };
        Installation {
            namespace: self.namespace.clone(),
            owns_namespace: self.namespace_manifest().is_some_and(is_deleted),
            has_template: self.template.is_some(),
            registration: self.registration().unwrap_or_default().to_vec(),
            configs: self
                .content
                .versions_for(&self.cluster.metadata.name, self.placement),
        }
    }

    pub fn render(&self) -> Result<WorkSpec, String> {
        let Some(template) = self.template else {
            return Ok(self.namespace_only());
        };
        let mut bytes_left = Some(limits::MAX_WORK_SPEC_BYTES);
        let mut value = |name: &str| {
            let value = self.variables.get(name)?;
            bytes_left = bytes_left?.checked_sub(value.len());
            Some(value.clone())
        };
        let mut settings = canonical::to_value(&template.agent_spec);
        variables::substitute(&mut settings, &mut value);
        let mut spec = WorkSpec::deserialize(settings)
            .map_err(|_| "its variables make agentSpec invalid".to_owned())?;
        self.move_settings(&mut spec);

        let registration = self.registration().unwrap_or_default();
        let pods = PodSettings::new(&self.content.name, &self.config, registration, &self.env);
        for raw in self.manifests {
            let is_marked = [annotation::PRE_DELETE, annotation::ORPHAN]
                .iter()
                .any(|it| raw.json().contains(it));
            let is_workload = pod_template::is_changed(raw.identity());
            let may_change = is_marked || is_workload || self.home != self.namespace;
            if !may_change && !variables::may_have_variable(raw.json()) {
                spec.workload.manifests.push(raw.clone());
                continue;
            }
            let mut object = raw.parse();
            variables::substitute(&mut object, &mut value);
            self.move_object(&mut object);
            translate_marks(&mut object);
            if is_workload {
                pods.apply_to(&mut object);
            }
            spec.workload.manifests.push(object.into());
        }
        bytes_left.ok_or("its variables' values are larger than a work may be")?;
        spec.workload.manifests.extend(self.proxy_ca()?);
        add_feedback_rules(&mut spec);
        let is_used = !registration.is_empty()
            || (spec.workload.manifests.iter()).any(|it| it.identity().namespace == self.namespace);
        if is_used && self.namespace_manifest().is_none() {
            spec.roadstead
                .create_namespace
                .get_or_insert(self.namespace.clone());
        }
        Ok(spec)
    }

    /// An add-on with no template is installed by its own manager. It still gets a work, so that the
    /// rollout paces and holds its removal.
    fn namespace_only(&self) -> WorkSpec {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let mut spec = WorkSpec {
            delete_option: Some(DeleteOption {
                propagation_policy: Some(PropagationPolicy::Orphan),
                ..DeleteOption::default()
            }),
            ..WorkSpec::default()
        };
        spec.workload.manifests.push(namespace.into());
        spec
    }

    fn proxy_ca(&self) -> Result<Option<RawManifest>, String> {
        let bundle = &self.config.proxy_config.ca_bundle;
        if bundle.is_empty() {
            return Ok(None);
        }
        let pem = BASE64_STANDARD
            .decode(bundle)
            .ok()
            .and_then(|it| String::from_utf8(it).ok());
        let pem = pem.ok_or("proxyConfig.caBundle is not PEM in base64")?;
        let metadata =
            json!({"name": proxy_ca_name(&self.content.name), "namespace": self.namespace});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {PROXY_CA_KEY: pem}});
        Ok(Some(object.into()))
    }

    /// Objects and subjects in other namespaces, such as `kube-system`, stay there.
    fn move_object(&self, object: &mut Value) {
        let kind = Identity::of(object).kind.to_owned();
        self.move_at(object, &["metadata", "namespace"]);
        for (_, path) in NAMESPACE_FIELDS
            .iter()
            .filter(|(kinds, _)| kinds.contains(&kind.as_str()))
        {
            self.move_at(object, path);
        }
    }

    fn move_at(&self, value: &mut Value, path: &[&str]) {
        match (path, value) {
            ([], Value::String(namespace)) => self.move_name(namespace),
            (["*", rest @ ..], Value::Array(items)) => {
                items.iter_mut().for_each(|it| self.move_at(it, rest))
            }
            ([key, rest @ ..], Value::Object(fields)) => {
                fields
                    .get_mut(*key)
                    .into_iter()
                    .for_each(|it| self.move_at(it, rest));
            }
            _ => {}
        }
    }

    fn move_name(&self, namespace: &mut String) {
        if *namespace == self.home {
            namespace.clone_from(&self.namespace);
        }
    }

    fn move_settings(&self, spec: &mut WorkSpec) {
        let configs = spec
            .manifest_configs
            .iter_mut()
            .map(|it| &mut it.resource_identifier);
        let objects = spec
            .roadstead
            .objects
            .iter_mut()
            .map(|it| &mut it.resource_identifier);
        let orphans = spec
            .delete_option
            .iter_mut()
            .flat_map(|it| &mut it.selectively_orphans);
        for id in configs
            .chain(objects)
            .chain(orphans.flat_map(|it| &mut it.orphaning_rules))
        {
            let is_namespace = id.group.is_empty() && id.resource == "namespaces";
            self.move_name(if is_namespace {
                &mut id.name
            } else {
                &mut id.namespace
            });
        }
        spec.roadstead
            .create_namespace
            .iter_mut()
            .for_each(|it| self.move_name(it));
    }
}

fn registries_of(cluster: &ManagedCluster) -> Result<Vec<ImageMirror>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Annotation {
        registries: Vec<ImageMirror>,
    }
    let key = annotation::IMAGE_REGISTRIES;
    let Some(json) = cluster
        .metadata
        .annotations
        .get(key)
        .filter(|it| !it.is_empty())
    else {
        return Ok(Vec::new());
    };
    let read = serde_json::from_str::<Annotation>(json);
    Ok(read
        .map_err(|error| format!("the cluster's annotation {key} is invalid: {error}"))?
        .registries)
}

/// The agent knows Helm's annotations for the same things.
fn translate_marks(object: &mut Value) {
    let identity = Identity::of(object);
    let is_marked = ["annotations", "labels"]
        .iter()
        .any(|it| !object["metadata"][it][annotation::PRE_DELETE].is_null());
    if is_marked && (identity.is("batch", "Job") || identity.is("", "Pod")) {
        *slot(object, &["metadata", "annotations", helm::HELM_HOOK]) = "pre-delete".into();
    }
    if manifest::annotation(object, annotation::ORPHAN).is_some() {
        *slot(object, &["metadata", "annotations", helm::RESOURCE_POLICY]) = "keep".into();
    }
}

/// They come last, so the template's own rules for an object win.
fn add_feedback_rules(spec: &mut WorkSpec) {
    for kind in WORKLOADS {
        if spec
            .workload
            .manifests
            .iter()
            .any(|it| it.identity().is("apps", kind))
        {
            spec.manifest_configs.push(ManifestConfig {
                resource_identifier: ResourceIdentifier {
                    group: "apps".into(),
                    resource: builtin::usual_plural(kind),
                    namespace: "*".into(),
                    name: "*".into(),
                },
                feedback_rules: vec![FeedbackRule {
                    r#type: FeedbackType::WellKnownStatus,
                    json_paths: Vec::new(),
                }],
                ..ManifestConfig::default()
            });
        }
    }
}
