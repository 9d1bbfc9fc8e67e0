//! Chooses the containers whose logs answer a log request. Everything here is pure.

use std::{cmp::Reverse, collections::BTreeSet};

use roadstead_model::{
    api::diagnostics::{DiagnosticError, LogOptions, LogSource},
    kubernetes::manifest::{items, text},
};
use serde_json::Value;

/// Each takes a connection to the API server while it is followed.
const MAX_CONTAINERS: usize = 20;
const MAX_NOTICES: usize = 5;

pub struct Pod {
    pub uid: String,
    namespace: String,
    name: String,
    created: String,
    /// No container of it will start any more.
    pub has_ended: bool,
    containers: Vec<Container>,
}

struct Container {
    name: String,
    /// An init container that has done its job.
    is_done_init: bool,
    is_unhealthy: bool,
    has_restarted: bool,
    /// Why it has never run, if it has not.
    waiting_reason: Option<String>,
}

impl Pod {
    pub fn read(pod: &Value) -> Self {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let sorts = [
            ("initContainers", "initContainerStatuses", true),
            ("containers", "containerStatuses", false),
        ];
        let containers = sorts.into_iter().flat_map(|(specs, statuses, is_init)| {
            items(&pod["spec"][specs]).iter().map(move |spec| {
                let mut statuses = items(&status[statuses]).iter();
                let own = statuses.find(|it| it["name"] == spec["name"]);
                Container::read(spec, own.unwrap_or(&Value::Null), is_init)
            })
        });
        Self {
            uid: text(&metadata["uid"]).into(),
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            created: text(&metadata["creationTimestamp"]).into(),
            has_ended: matches!(text(&status["phase"]), "Succeeded" | "Failed"),
            containers: containers.collect(),
        }
    }

    pub fn has_started(&self, container: &str) -> bool {
        let mut containers = self.containers.iter();
        containers.any(|it| it.name == container && it.waiting_reason.is_none())
    }
}

impl Container {
    fn read(spec: &Value, status: &Value, is_init: bool) -> Self {
        let state = &status["state"];
        let has_restarted = status["lastState"]["terminated"].is_object();
        let has_run =
            has_restarted || state["running"].is_object() || state["terminated"].is_object();
        let has_succeeded = state["terminated"]["exitCode"] == 0;
        let waiting_reason = match ["reason", "message"].map(|field| text(&state["waiting"][field]))
        {
            ["", _] => "its pod has not begun on a node".to_owned(),
            [reason, ""] => reason.to_owned(),
            [reason, message] => format!("{reason}: {message}"),
        };
        Self {
            name: text(&spec["name"]).into(),
            is_done_init: is_init && has_succeeded && spec["restartPolicy"] != "Always",
            is_unhealthy: has_run && !has_succeeded && status["ready"] != true,
            has_restarted,
            waiting_reason: (!has_run).then_some(waiting_reason),
        }
    }
}

#[derive(Debug)]
pub struct LogSelection {
    pub sources: Vec<SelectedContainer>,
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub struct SelectedContainer {
    pub name: LogSource,
    pub pod_uid: String,
    pub has_started: bool,
}

/// Unhealthy pods come first, and then the newest, so that the limit drops the least useful ones.
pub fn choose(
    work: &str,
    mut pods: Vec<Pod>,
    options: &LogOptions,
) -> Result<LogSelection, DiagnosticError> {
    pods.sort_by_cached_key(|pod| {
        let is_unhealthy = pod.containers.iter().any(|it| it.is_unhealthy);
        let is_idle = pod.containers.iter().all(|it| it.waiting_reason.is_some());
        (
            !is_unhealthy,
            is_idle,
            Reverse(pod.created.clone()),
            pod.name.clone(),
        )
    });
    let (mut sources, mut notices) = (Vec::new(), Vec::new());
    for pod in &pods {
        let wanted = pod
            .containers
            .iter()
            .filter(|it| match options.container.as_str() {
                "" => !it.is_done_init,
                name => it.name == name,
            });
        for container in wanted {
            let name = LogSource {
                namespace: pod.namespace.clone(),
                pod: pod.name.clone(),
                container: container.name.clone(),
                troubled: container.is_unhealthy,
            };
            if options.previous && !container.has_restarted {
                notices.push(format!(
                    "{name} has not restarted, so it has no previous log"
                ));
                continue;
            }
            if let Some(waiting_reason) = &container.waiting_reason {
                notices.push(format!("{name} has not started: {waiting_reason}"));
                if !options.follow || pod.has_ended {
                    continue;
                }
            }
            sources.push(SelectedContainer {
                name,
                pod_uid: pod.uid.clone(),
                has_started: container.waiting_reason.is_none(),
            });
        }
    }
    if let more @ 1.. = notices.len().saturating_sub(MAX_NOTICES) {
        notices.truncate(MAX_NOTICES);
        notices.push(format!("and {more} more containers have no such log"));
    }
    if sources.is_empty() {
        return Err(DiagnosticError::not_found(match notices.is_empty() {
            true => nothing_matches(work, &pods, options),
            false => notices.join("\n"),
        }));
    }
    if sources.len() > MAX_CONTAINERS {
        notices.push(format!(
            "showing {MAX_CONTAINERS} of {} containers, those in trouble first; name a pod or a container to see others",
            sources.len()
        ));
        sources.truncate(MAX_CONTAINERS);
    }
    Ok(LogSelection { sources, notices })
}

fn nothing_matches(work: &str, pods: &[Pod], options: &LogOptions) -> String {
    let containers = pods.iter().flat_map(|pod| &pod.containers);
    let names: BTreeSet<_> = containers.map(|it| it.name.as_str()).collect();
    let names: Vec<_> = names.into_iter().take(MAX_CONTAINERS).collect();
    match (pods, options.pod.as_str()) {
        ([], "") => format!("work {work} owns no pods on its cluster"),
        ([], pod) => format!("work {work} owns no pod {pod:?}"),
        _ => format!(
            "there is no container {:?}, only {}",
            options.container,
            names.join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// With an init container `setup` that has succeeded, and a container `app`.
    fn pod(name: &str, state: &str) -> Pod {
        let crashed = json!({"terminated": {"exitCode": 3}});
        let mut status = match state {
            "ready" => json!({"ready": true, "state": {"running": {}}}),
            "crashing" => json!({"state": {"waiting": {}}, "lastState": crashed}),
            reason => json!({"state": {"waiting": {"reason": reason}}}),
        };
        status["name"] = "app".into();
        Pod::read(&json!({
            "metadata": {"name": name},
            "spec": {"initContainers": [{"name": "setup"}], "containers": [{"name": "app"}]},
            "status": {
                "initContainerStatuses": [{"name": "setup", "state": {"terminated": {"exitCode": 0}}}],
                "containerStatuses": [status],
            },
        }))
    }

    #[test]
    fn the_options_choose_the_containers() {
        for (options, expected, notices) in [
            (json!({}), "c/app b/app", 1),
            (json!({"follow": true}), "c/app a/app b/app", 1),
            (json!({"previous": true}), "c/app", 2),
            (json!({"container": "setup"}), "c/setup a/setup b/setup", 0),
        ] {
            let pods = vec![
                pod("a", "ErrImagePull"),
                pod("b", "ready"),
                pod("c", "crashing"),
            ];
            let choice = choose("w", pods, &serde_json::from_value(options).unwrap()).unwrap();
            let names: Vec<_> = choice
                .sources
                .iter()
                .map(|it| it.name.to_string())
                .collect();
            assert_eq!(
                (&*names.join(" "), choice.notices.len()),
                (expected, notices)
            );
        }
    }

    #[test]
    fn with_nothing_to_show_the_refusal_says_why() {
        for (state, options, expected) in [
            (None, json!({}), "work w owns no pods on its cluster"),
            (None, json!({"pod": "x"}), "work w owns no pod \"x\""),
            (
                Some("ErrImagePull"),
                json!({}),
                "a/app has not started: ErrImagePull",
            ),
            (
                Some("ready"),
                json!({"container": "x"}),
                "there is no container \"x\", only app, setup",
            ),
        ] {
            let pods = Vec::from_iter(state.map(|state| pod("a", state)));
            let refusal = choose("w", pods, &serde_json::from_value(options).unwrap()).unwrap_err();
            assert_eq!(refusal, DiagnosticError::not_found(expected));
        }
    }

    #[test]
    fn the_limit_keeps_the_unhealthy_pod_and_is_reported() {
        let mut pods: Vec<_> = (0..99).map(|n| pod(&format!("a{n}"), "ready")).collect();
        pods.push(pod("z", "crashing"));
        let choice = choose("w", pods, &LogOptions::default()).unwrap();
        assert_eq!(choice.sources.len(), MAX_CONTAINERS);
        assert_eq!(choice.sources[0].name.pod, "z");
        assert!(choice.notices[0].starts_with("showing 20 of 100 containers"));
    }
}
