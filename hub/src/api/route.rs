//! Maps a request's path and method to a route and a verb, for the dispatcher.

use http::Method;
use percent_encoding::percent_decode_str;

use super::{ApiError, Endpoint};
use crate::{auth::Verb, kinds::StatusWriter};

/// A GET of this subresource gives the whole object. [`StatusWriter`] says who may write it.
pub(super) const STATUS: &str = "status";

pub(super) enum Route<'a> {
    Groups {
        core: bool,
    },
    Group(&'a str),
    Resources(&'a str, &'a str),
    OpenApiV2,
    OpenApiIndex,
    OpenApi(&'a str, &'a str),
    Namespaces,
    Namespace(&'a str),
    /// The kinds in which Helm keeps its releases. They are not served.
    ReleaseStorage,
    WhoAmI,
    CanI,
    WhatCanI,
    Objects(RequestTarget<'a>),
}

/// Parts that the path lacks are empty.
pub(super) struct RequestTarget<'a> {
    pub endpoint: &'a Endpoint,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

pub(super) fn segments(path: &str) -> Vec<String> {
    let segments = path.trim_matches('/').split('/');
    segments
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned())
        .collect()
}

impl<'a> Route<'a> {
    pub fn of(segments: &'a [String], endpoints: &'a [Endpoint]) -> Option<Self> {
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        // An empty segment is refused, because an empty name or namespace would mean all of them.
        if segments.contains(&"") {
            return None;
        }
        Some(match segments[..] {
            ["api"] => Self::Groups { core: true },
            ["apis"] => Self::Groups { core: false },
            ["apis", group] => Self::Group(group),
            ["api", version] => Self::Resources("", version),
            ["apis", group, version] => Self::Resources(group, version),
            ["openapi", "v2"] => Self::OpenApiV2,
            ["openapi", "v3"] => Self::OpenApiIndex,
            ["openapi", "v3", "api", version] => Self::OpenApi("", version),
            ["openapi", "v3", "apis", group, version] => Self::OpenApi(group, version),
            ["api", "v1", "namespaces"] => Self::Namespaces,
            ["api", "v1", "namespaces", name] => Self::Namespace(name),
            ["api", "v1", "secrets" | "configmaps"]
            | ["api", "v1", "namespaces", _, "secrets" | "configmaps", ..] => Self::ReleaseStorage,
            ["apis", "authentication.k8s.io", "v1", "selfsubjectreviews"] => Self::WhoAmI,
            [
                "apis",
                "authorization.k8s.io",
                "v1",
                "selfsubjectaccessreviews",
            ] => Self::CanI,
            [
                "apis",
                "authorization.k8s.io",
                "v1",
                "selfsubjectrulesreviews",
            ] => Self::WhatCanI,
            ["api", version, ref rest @ ..] => {
                Self::Objects(RequestTarget::of(endpoints, "", version, rest)?)
            }
            ["apis", group, version, ref rest @ ..] => {
                Self::Objects(RequestTarget::of(endpoints, group, version, rest)?)
            }
            _ => return None,
        })
    }
}

impl<'a> RequestTarget<'a> {
    fn of(endpoints: &'a [Endpoint], group: &str, version: &str, path: &[&'a str]) -> Option<Self> {
        let (namespace, path) = match path {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", path),
        };
        let (resource, name, subresource) = match *path {
            [resource] => (resource, "", ""),
            [resource, name] => (resource, name, ""),
            [resource, name, subresource] => (resource, name, subresource),
            _ => return None,
        };
        let endpoint = endpoints.iter().find(|endpoint| {
            let names = endpoint.version.names;
            (names.group, names.version, names.resource) == (group, version, resource)
        })?;
        let in_scope = match endpoint.version.names.namespaced {
            true => !namespace.is_empty() || name.is_empty(),
            false => namespace.is_empty(),
        };
        let known = ["", STATUS].contains(&subresource)
            || endpoint
                .subresource_verbs()
                .any(|(_, known)| known == subresource);
        (in_scope && known).then_some(Self {
            endpoint,
            namespace,
            name,
            subresource,
        })
    }

    pub fn verb(&self, method: &Method, watch: bool) -> Result<Verb, ApiError> {
        let names = self.endpoint.version.names;
        let takes = |verb, name| {
            self.endpoint
                .subresource_verbs()
                .any(|extra| extra == (verb, name))
        };
        let users_write_status = self.endpoint.kind.status_writer() != StatusWriter::Hub;
        let verb = match (method.as_str(), self.name, self.subresource) {
            ("GET", _, "") if watch => Verb::Watch,
            ("GET", "", _) => Verb::List,
            ("GET", _, "" | STATUS) => Verb::Get,
            ("PUT", _, STATUS) if users_write_status => Verb::Update,
            ("PATCH", _, STATUS) if users_write_status => Verb::Patch,
            (_, _, STATUS) => return Err(ApiError::not_allowed("only the hub writes a status")),
            ("POST", "", _) => Verb::Create,
            ("DELETE", "", _) => Verb::DeleteCollection,
            ("GET", _, view) if takes(Verb::Get, view) => return Ok(Verb::Get),
            ("POST", _, action) if takes(Verb::Create, action) => return Ok(Verb::Create),
            ("PUT", name, "") if !name.is_empty() => Verb::Update,
            ("PATCH", name, "") if !name.is_empty() => Verb::Patch,
            ("DELETE", _, "") => Verb::Delete,
            _ => {
                return Err(ApiError::not_allowed(format!(
                    "{method} is not allowed here"
                )));
            }
        };
        if !self.endpoint.verbs().any(|served| served == verb) {
            return Err(ApiError::not_allowed(format!(
                "only the hub writes {}",
                names.resource
            )));
        }
        if verb.writes() && names.namespaced && self.namespace.is_empty() {
            return Err(ApiError::not_allowed(format!(
                "the path must name a namespace to write {}",
                names.resource
            )));
        }
        Ok(verb)
    }
}
