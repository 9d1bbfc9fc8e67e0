//! A blocking JSON client for hubs and clusters alike.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Lines},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use roadstead_model::kubernetes::manifest::{Identity, items, text};
use serde_json::Value;
use ureq::tls::{PemItem, RootCerts, parse_pem};

use crate::{
    Invocation, OrFail, Tool, WAIT_TIMEOUT,
    pki::client_tls,
    scratch_dir,
    wait::{shorten, until},
};

const JSON: &str = "application/json";

/// Methods that take an object use only its `apiVersion`, `kind`, namespace and name to find it, so
/// a manifest serves as its own address.
#[derive(Clone)]
pub struct Client {
    pub kubeconfig: PathBuf,
    /// For example `https://127.0.0.1:12345`.
    pub url: String,
    /// In PEM.
    pub ca: String,
    pub token: String,
    http: ureq::Agent,
    kubectl_cache: PathBuf,
    /// Discovery's entries, by `apiVersion` and `kind`.
    resources: Arc<Mutex<HashMap<(String, String), Value>>>,
}

#[derive(Debug)]
pub struct Response {
    pub code: u16,
    pub headers: http::HeaderMap,
    /// A JSON string if the body is not JSON.
    pub body: Value,
}

impl Response {
    /// Expects success, and returns the body.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(
            self.code < 300,
            "the server answered {}: {}",
            self.code,
            shorten(&self.body.to_string())
        );
        self.body
    }

    /// Expects this code, and returns the `Status` object's message.
    #[track_caller]
    pub fn refused(self, code: u16) -> String {
        assert_eq!(self.code, code, "{}", shorten(&self.body.to_string()));
        text(&self.body["message"]).to_owned()
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.headers.get_all("warning").into_iter();
        warnings
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            .collect()
    }
}

/// A watch's events. Ends with the stream, or after [`WAIT_TIMEOUT`].
pub struct Watch(Lines<BufReader<ureq::BodyReader<'static>>>);

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        serde_json::from_str(&self.0.next()?.ok()?).ok()
    }
}

impl Client {
    /// Uses the first cluster and the first user's bearer token.
    pub fn from_kubeconfig(path: impl AsRef<Path>) -> anyhow::Result<Self> {
        let path = path.as_ref();
        let config = serde_json::to_value(kube::config::Kubeconfig::read_from(path)?)?;
        let cluster = &config["clusters"][0]["cluster"];
        let ca = match cluster["certificate-authority"].as_str() {
            Some(file) => fs::read(file)?,
            None => BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"]))?,
        };
        let roots: Vec<_> = parse_pem(&ca)
            .filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            })
            .collect();
        let http = ureq::Agent::config_builder()
            .tls_config(client_tls(RootCerts::new_with_certs(&roots)))
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(WAIT_TIMEOUT));
        Ok(Self {
            kubeconfig: path.to_owned(),
            url: cluster["server"]
                .as_str()
                .context("the kubeconfig names no server")?
                .to_owned(),
            ca: String::from_utf8(ca)?,
            token: text(&config["users"][0]["user"]["token"]).to_owned(),
            http: http.build().new_agent(),
            kubectl_cache: scratch_dir("kubectl-cache"),
            resources: Arc::default(),
        })
    }

    /// Sends requests with another token, or with none if it is empty. Command lines still use the
    /// kubeconfig.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    /// `words` is split at white space.
    pub fn kubectl(&self, words: &str) -> Invocation {
        self.run(Tool::Kubectl, words)
    }

    pub fn helm(&self, words: &str) -> Invocation {
        self.run(Tool::Helm, words)
    }

    pub fn roadstead(&self, words: &str) -> Invocation {
        self.run(Tool::Roadstead, words)
    }

    fn run(&self, tool: Tool, words: &str) -> Invocation {
        tool.run(words)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", &self.kubectl_cache)
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> anyhow::Result<http::Response<ureq::Body>> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        Ok(match body {
            [] => self.http.run(request.body(())?)?,
            _ => self.http.run(request.body(body)?)?,
        })
    }

    /// Any request. Fails only if there is no answer.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> anyhow::Result<Response> {
        let (head, mut body) = self.open(method, path, headers, body)?.into_parts();
        let bytes = body.with_config().read_to_vec()?;
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Response {
            code: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    /// A GET that must succeed. The answer is read to its end, and not parsed.
    #[track_caller]
    pub fn get_and_discard(&self, path: &str, headers: &[(&str, &str)]) {
        let response = self.open("GET", path, headers, &[]).or_fail(path);
        assert_eq!(response.status(), 200, "{path}");
        let mut body = response.into_body().into_reader();
        std::io::copy(&mut body, &mut std::io::sink()).or_fail(path);
    }

    /// Returns the status code. The answer is read to its end, and not parsed.
    #[track_caller]
    pub fn send_and_discard(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> u16 {
        let (head, body) = self
            .open(method, path, headers, body)
            .or_fail(path)
            .into_parts();
        std::io::copy(&mut body.into_reader(), &mut std::io::sink()).or_fail(path);
        head.status.as_u16()
    }

    /// Like [`Self::request`], but fails only if there is no answer.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Response> {
        let content_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            JSON
        };
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.try_send(
            method,
            path,
            &[("content-type", content_type), ("accept", JSON)],
            body.as_bytes(),
        )
    }

    /// Sends JSON, or no body for `Null`. A `PATCH` is a merge patch.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Response {
        self.try_request(method, path, body)
            .or_fail(format_args!("{method} {}{path}", self.url))
    }

    #[track_caller]
    pub fn get_path(&self, path: &str) -> Response {
        self.request("GET", path, &Value::Null)
    }

    /// `path` includes `watch=true`.
    pub fn watch(&self, path: &str) -> anyhow::Result<Watch> {
        let response = self.open("GET", path, &[("accept", JSON)], &[])?;
        anyhow::ensure!(
            response.status().is_success(),
            "the server answered {}",
            response.status()
        );
        Ok(Watch(
            BufReader::new(response.into_body().into_reader()).lines(),
        ))
    }

    pub(crate) fn check(&self, path: &str) -> Result<(), String> {
        match self.try_request("GET", path, &Value::Null) {
            Ok(response) if response.code == 200 => Ok(()),
            outcome => Err(format!("{outcome:?}")),
        }
    }

    /// `None` while the server does not know the kind.
    fn discover_collection(&self, object: &Value) -> Option<String> {
        let Identity {
            group,
            kind,
            namespace,
            ..
        } = Identity::of(object);
        let api_version = text(&object["apiVersion"]);
        let prefix = format!(
            "/{}/{api_version}",
            if group.is_empty() { "api" } else { "apis" }
        );
        let key = (api_version.to_owned(), kind.to_owned());
        let known = self.resources.lock().get(&key).cloned();
        let resource = known.or_else(|| {
            let response = self.get_path(&prefix);
            let listed = (response.code != 404).then(|| response.ok())?;
            let is_wanted =
                |entry: &&Value| entry["kind"] == kind && !text(&entry["name"]).contains('/');
            let resource = items(&listed["resources"]).iter().find(is_wanted)?.clone();
            self.resources.lock().insert(key, resource.clone());
            Some(resource)
        })?;
        let plural = text(&resource["name"]);
        Some(if resource["namespaced"] == true && !namespace.is_empty() {
            format!("{prefix}/namespaces/{namespace}/{plural}")
        } else {
            format!("{prefix}/{plural}")
        })
    }

    /// The URL path of the object's collection. Waits for a new CRD to be served.
    #[track_caller]
    pub fn collection_path(&self, object: &Value) -> String {
        until(format_args!("the kind {}", object["kind"]), || {
            self.discover_collection(object)
                .ok_or_else(|| "discovery does not list it".to_owned())
        })
    }

    #[track_caller]
    pub fn path(&self, object: &Value) -> String {
        format!(
            "{}/{}",
            self.collection_path(object),
            Identity::of(object).name
        )
    }

    /// `None` if the object, or its kind, does not exist.
    #[track_caller]
    pub fn find(&self, object: &Value) -> Option<Value> {
        let collection = self.discover_collection(object)?;
        let response = self.get_path(&format!("{collection}/{}", Identity::of(object).name));
        if response.code == 404 {
            None
        } else {
            Some(response.ok())
        }
    }

    #[track_caller]
    pub fn get(&self, object: &Value) -> Value {
        self.find(object)
            .ok_or("it does not exist")
            .or_fail(format_args!("get {}", Identity::of(object)))
    }

    #[track_caller]
    pub fn uid(&self, object: &Value) -> String {
        text(&self.get(object)["metadata"]["uid"]).to_owned()
    }

    /// An empty namespace means all.
    #[track_caller]
    pub fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Vec<Value> {
        let path =
            self.collection_path(&crate::manifests::object(api_version, kind, namespace, ""));
        items(&self.get_path(&path).ok()["items"]).to_vec()
    }

    #[track_caller]
    pub fn try_create(&self, object: &Value) -> Response {
        self.request("POST", &self.collection_path(object), object)
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object).ok()
    }

    /// Creates the object, or replaces its labels, annotations and everything outside `metadata`.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        until("an update without a conflict", || {
            let Some(live) = self.find(object) else {
                return Ok(self.create(object));
            };
            let mut wanted = object.clone();
            for kept in ["resourceVersion", "finalizers"] {
                if wanted["metadata"][kept].is_null() && !live["metadata"][kept].is_null() {
                    wanted["metadata"][kept] = live["metadata"][kept].clone();
                }
            }
            let response = self.request("PUT", &self.path(object), &wanted);
            if response.code == 409 {
                Err(response.body.to_string())
            } else {
                Ok(response.ok())
            }
        })
    }

    /// A merge patch.
    #[track_caller]
    pub fn patch(&self, object: &Value, patch: Value) -> Value {
        self.request("PATCH", &self.path(object), &patch).ok()
    }

    /// Merges `status` into the object's status, as its controller would.
    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) -> Value {
        let path = format!("{}/status", self.path(object));
        self.request("PATCH", &path, &serde_json::json!({"status": status}))
            .ok()
    }

    /// Asks for the deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        let path = format!("{}?propagationPolicy=Background", self.path(object));
        self.request("DELETE", &path, &Value::Null).ok();
    }

    /// Waits until the object exists and `accept` holds, and returns it.
    #[track_caller]
    pub fn wait(&self, object: &Value, accept: impl Fn(&Value) -> bool) -> Value {
        until(Identity::of(object), || match self.find(object) {
            Some(live) if accept(&live) => Ok(live),
            Some(live) => Err(live.to_string()),
            None => Err("it does not exist".to_owned()),
        })
    }

    #[track_caller]
    pub fn wait_exists(&self, object: &Value) -> Value {
        self.wait(object, |_| true)
    }

    #[track_caller]
    pub fn wait_gone(&self, object: &Value) {
        until(format_args!("{} to go", Identity::of(object)), || {
            self.find(object)
                .map_or(Ok(()), |live| Err(live.to_string()))
        });
    }

    /// Waits until `status.health` says `STATE` or `STATE/REASON`, and returns the object.
    #[track_caller]
    pub fn wait_health(&self, object: &Value, verdict: &str) -> Value {
        let (state, reason) = verdict
            .split_once('/')
            .map_or((verdict, None), |(state, reason)| (state, Some(reason)));
        until(
            format_args!("{} to be {verdict}", Identity::of(object)),
            || {
                let live = self.find(object).ok_or("it does not exist")?;
                let health = &live["status"]["health"];
                if health["state"] == state
                    && reason.is_none_or(|reason| health["reason"] == reason)
                {
                    Ok(live)
                } else {
                    Err(live["status"].to_string())
                }
            },
        )
    }
}
