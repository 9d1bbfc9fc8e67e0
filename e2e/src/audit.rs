//! Reads an API server's audit log.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
};

use roadstead_model::kubernetes::manifest::text;
use serde_json::{Value, json};

use crate::OrFail;

/// A request that an API server has answered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiRequest {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural. Empty for discovery.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
    /// The user that the caller acted as, or empty.
    pub impersonated: String,
}

impl ApiRequest {
    /// Whether it could have changed something. Dry runs, access reviews and leases do not count.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.uri.contains("dryRun=")
            && !self.resource.ends_with("reviews")
            && self.resource != "leases"
    }

    fn of(event: &Value) -> Self {
        let field = |pointer| event.pointer(pointer).map_or("", text).to_owned();
        Self {
            verb: field("/verb"),
            resource: field("/objectRef/resource"),
            namespace: field("/objectRef/namespace"),
            name: field("/objectRef/name"),
            uri: field("/requestURI"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            impersonated: field("/impersonatedUser/username"),
        }
    }
}

/// Logs each request once, a watch at its start, and nothing by `ignored_users`.
pub(crate) fn policy(ignored_users: &[&str]) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ignored_users},
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Metadata"},
        ],
    })
}

/// One user's requests from now on.
pub struct AuditTrail {
    log: PathBuf,
    user: String,
    offset: u64,
    requests: Vec<ApiRequest>,
}

impl AuditTrail {
    pub fn new(log: PathBuf, user: &str) -> Self {
        let offset = fs::metadata(&log).map_or(0, |metadata| metadata.len());
        Self {
            log,
            user: user.to_owned(),
            offset,
            requests: Vec::new(),
        }
    }

    pub fn requests(&mut self) -> Vec<ApiRequest> {
        self.catch_up().or_fail("read the audit log");
        self.requests.clone()
    }

    fn catch_up(&mut self) -> std::io::Result<()> {
        let mut log = BufReader::new(File::open(&self.log)?);
        log.seek(SeekFrom::Start(self.offset))?;
        let mut line = String::new();
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            self.offset += line.len() as u64;
            if line.contains(&self.user)
                && let Ok(event) = serde_json::from_str::<Value>(&line)
                && event["user"]["username"] == self.user
            {
                self.requests.push(ApiRequest::of(&event));
            }
            line.clear();
        }
        Ok(())
    }
}
