//! Adds credentials and a config's settings to a Deployment or a DaemonSet, for `render`.
//!
//! Names and order are Open Cluster Management's, so that a workload that is taken over from it does not
//! restart.

use serde_json::{Value, json};

use crate::{
    api::{
        add_on::{ConfigSpec, ImageMirror, Registration, kubeconfig_secret_name},
        work::wildcard_matches,
    },
    kubernetes::manifest::{Identity, items, slot, text},
};

pub(super) const HUB_KUBECONFIG: &str = "/managed/hub-kubeconfig/kubeconfig";
pub(super) const PROXY_CA_KEY: &str = "ca-bundle.crt";
const PROXY_CA_DIRECTORY: &str = "/managed/proxy-ca";

pub(super) fn proxy_ca_name(add_on: &str) -> String {
    format!("{add_on}-proxy-ca")
}

pub(super) fn is_changed(object: Identity) -> bool {
    object.is("apps", "Deployment") || object.is("apps", "DaemonSet")
}

pub(super) struct PodSettings<'a> {
    config: &'a ConfigSpec,
    env: Vec<Value>,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl<'a> PodSettings<'a> {
    pub fn new(
        add_on: &str,
        config: &'a ConfigSpec,
        registration: &[Registration],
        env: &[(&str, String)],
    ) -> Self {
        let mut settings = Self {
            config,
            env: Vec::new(),
            volumes: Vec::new(),
            mounts: Vec::new(),
        };
        env.iter()
            .for_each(|(name, value)| settings.set_env(name, value));
        for entry in registration {
            let (volume, directory, secret) = match entry.signer() {
                Some(signer) => {
                    let volume = format!("cert-{}", signer.slug().replace('.', "-"));
                    (volume, signer.slug(), signer.secret_name(add_on))
                }
                None => (
                    "hub-kubeconfig".into(),
                    "hub-kubeconfig".into(),
                    kubeconfig_secret_name(add_on),
                ),
            };
            let volume = json!({"name": volume, "secret": {"secretName": secret}});
            settings.mount(volume, &format!("/managed/{directory}"));
        }
        let (proxy, before) = (&config.proxy_config, settings.env.len());
        for (name, value) in [
            ("HTTP_PROXY", &proxy.http_proxy),
            ("HTTPS_PROXY", &proxy.https_proxy),
            ("NO_PROXY", &proxy.no_proxy),
        ] {
            if !value.is_empty() {
                settings.set_env(name, value);
                settings.set_env(&name.to_lowercase(), value);
            }
        }
        if settings.env.len() > before && !proxy.ca_bundle.is_empty() {
            settings.set_env(
                "CA_BUNDLE_FILE_PATH",
                &format!("{PROXY_CA_DIRECTORY}/{PROXY_CA_KEY}"),
            );
            let volume =
                json!({"name": "proxy-ca-bundle", "configMap": {"name": proxy_ca_name(add_on)}});
            settings.mount(volume, PROXY_CA_DIRECTORY);
        }
        settings
    }

    fn set_env(&mut self, name: &str, value: &str) {
        self.env.push(json!({"name": name, "value": value}));
    }

    fn mount(&mut self, volume: Value, directory: &str) {
        self.mounts
            .push(json!({"name": volume["name"], "mountPath": directory}));
        self.volumes.push(volume);
    }

    pub fn apply_to(&self, workload: &mut Value) {
        let Identity { kind, name, .. } = Identity::of(workload);
        let prefix = format!("{}s:{name}", kind.to_lowercase());
        let Some(pod) = workload
            .pointer_mut("/spec/template/spec")
            .filter(|it| it.is_object())
        else {
            return;
        };
        append(pod, "volumes", "name", &self.volumes);
        if let Some(placement) = &self.config.node_placement {
            if let Some(selector) = &placement.node_selector {
                pod["nodeSelector"] = json!(selector);
            }
            if placement.node_selector.is_some() || placement.tolerations.is_some() {
                pod["tolerations"] = placement.tolerations.clone().unwrap_or_default().into();
            }
        }
        let containers = pod.get_mut("containers").and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            append(container, "env", "name", &self.env);
            append(container, "volumeMounts", "mountPath", &self.mounts);
            if let Some(image) = mirrored(text(&container["image"]), &self.config.registries) {
                container["image"] = image.into();
            }
            let id = format!("{prefix}:{}", text(&container["name"]));
            let mut rules = self.config.resource_requirements.iter();
            if let Some(rule) = rules.rfind(|it| wildcard_matches(&it.container_id, &id)) {
                *slot(container, &["resources"]) = rule.resources.clone();
            }
        }
    }
}

/// Appends to a list whose items differ in `key`. An item that has one of the keys already is replaced
/// where it is, since later variables may refer to it.
fn append(parent: &mut Value, field: &str, key: &str, added: &[Value]) {
    let mut list = items(&parent[field]).to_vec();
    for item in added {
        match list.iter_mut().find(|it| it[key] == item[key]) {
            Some(own) => *own = item.clone(),
            None => list.push(item.clone()),
        }
    }
    if !added.is_empty() {
        *slot(parent, &[field]) = list.into();
    }
}

fn mirrored(image: &str, mirrors: &[ImageMirror]) -> Option<String> {
    let usable = mirrors.iter().rev().filter(|_| !image.is_empty());
    usable.into_iter().find_map(|it| {
        let mirror = it.mirror.trim_end_matches('/');
        match it.source.trim_end_matches('/') {
            "" => Some(format!("{mirror}/{}", image.rsplit('/').next()?)),
            source => Some(format!("{mirror}{}", image.strip_prefix(source)?)),
        }
    })
}
