//! Rewrites lists whose keys repeat, which `kubectl apply` accepts and server-side apply refuses.
//! Pods behave as they would with the original lists. The request body is prepared with it.

use std::collections::{HashMap, HashSet};

use roadstead_model::kubernetes::manifest::{items, text};
use serde_json::Value;

/// The kubelet expands `$(NAME)` to the value that the name has at that point in the list, so an
/// overridden variable that is still referred to stays, under its name with this prefix.
const OVERRIDDEN_PREFIX: &str = "OVERRIDDEN_";

pub fn resolve(group: &str, kind: &str, body: &mut Value) {
    edit_list(body, "/metadata/finalizers", drop_equal);
    let pod_spec = match (group, kind) {
        ("", "ServiceAccount") => return edit_list(body, "/secrets", drop_equal_or_unnamed),
        ("", "Pod") => "/spec",
        ("", "PodTemplate") => "/template/spec",
        ("", "ReplicationController") | ("apps", _) | ("batch", "Job") => "/spec/template/spec",
        ("batch", "CronJob") => "/spec/jobTemplate/spec/template/spec",
        _ => return,
    };
    let Some(pod_spec) = body.pointer_mut(pod_spec) else {
        return;
    };
    edit_list(pod_spec, "/imagePullSecrets", drop_equal_or_unnamed);
    edit_list(pod_spec, "/hostAliases", join_host_aliases);
    for containers in ["/initContainers", "/containers"] {
        edit_list(pod_spec, containers, |containers| {
            for container in containers {
                edit_list(container, "/env", keep_last_variables);
                edit_list(container, "/ports", separate_ports);
            }
        });
    }
}

fn edit_list(parent: &mut Value, pointer: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    if let Some(Value::Array(list)) = parent.pointer_mut(pointer) {
        edit(list);
    }
}

fn drop_equal(list: &mut Vec<Value>) {
    let mut seen = HashSet::new();
    list.retain(|element| seen.insert(element.to_string()));
}

/// A template leaves a reference with no name when its value is not set. Nothing reads it.
fn drop_equal_or_unnamed(references: &mut Vec<Value>) {
    let is_unnamed = |it: &Value| {
        it.is_null() || (it.is_object() && it.get("name").is_none_or(|name| name == ""))
    };
    references.retain(|reference| !is_unnamed(reference));
    drop_equal(references);
}

fn join_host_aliases(aliases: &mut Vec<Value>) {
    let mut first_with: HashMap<String, usize> = HashMap::new();
    for alias in std::mem::take(aliases) {
        let first = *(first_with.entry(alias["ip"].to_string())).or_insert(aliases.len());
        match aliases.get_mut(first) {
            Some(Value::Object(earlier)) => {
                let names = [earlier.get("hostnames"), alias.get("hostnames")];
                let names = names
                    .into_iter()
                    .flatten()
                    .flat_map(items)
                    .cloned()
                    .collect();
                earlier.insert("hostnames".into(), names);
            }
            _ => aliases.push(alias),
        }
    }
}

fn keep_last_variables(env: &mut Vec<Value>) {
    let name_of = |variable: &Value| variable["name"].as_str().map(String::from);
    let positions = env.iter().enumerate();
    let last_with: HashMap<_, _> = positions.map(|(index, it)| (name_of(it), index)).collect();
    if last_with.len() == env.len() {
        return;
    }
    // For each name whose present value will be overridden, the position of that value.
    let mut overridden: HashMap<String, usize> = HashMap::new();
    let mut unused = HashSet::new();
    let renamed = |name: &str, index: usize| format!("{OVERRIDDEN_PREFIX}{index}_{name}");
    for (index, variable) in env.iter_mut().enumerate() {
        if let Some(Value::String(value)) = variable.get_mut("value") {
            *value = rename_references(value, |name| {
                let position = *overridden.get(name)?;
                unused.remove(&position);
                Some(renamed(name, position))
            });
        }
        let Some(name) = name_of(variable) else {
            continue;
        };
        if last_with[&Some(name.clone())] == index {
            overridden.remove(&name);
        } else {
            variable["name"] = renamed(&name, index).into();
            overridden.insert(name, index);
            unused.insert(index);
        }
    }
    let all = std::mem::take(env).into_iter().enumerate();
    env.extend(all.filter_map(|(index, it)| (!unused.contains(&index)).then_some(it)));
}

/// `$$` is an escaped `$`, and starts no reference.
fn rename_references(value: &str, mut rename: impl FnMut(&str) -> Option<String>) -> String {
    let (mut result, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once('$') {
        result.extend([before, "$"]);
        rest = if let Some(after) = after.strip_prefix('$') {
            result.push('$');
            after
        } else if let Some(opened) = after.strip_prefix('(') {
            let Some((name, after)) = opened.split_once(')') else {
                return result + after;
            };
            result.extend(["(", rename(name).as_deref().unwrap_or(name), ")"]);
            after
        } else {
            after
        };
    }
    result + rest
}

/// A repeated port matters only if it adds a name or a host port. For TCP, a blank protocol makes a
/// key of its own, and the server then defaults it to `TCP`.
fn separate_ports(ports: &mut Vec<Value>) {
    let is_set = |port: &Value, field: &str| port.get(field).is_some_and(|it| it != "" && it != 0);
    let adds_something = |port: &Value| is_set(port, "name") || is_set(port, "hostPort");
    let protocol_of = |port: &Value| match text(&port["protocol"]) {
        "" => "TCP".to_owned(),
        protocol => protocol.to_owned(),
    };
    drop_equal(ports);
    let mut first_with: HashMap<_, usize> = HashMap::new();
    for mut port in std::mem::take(ports) {
        let key = (port["containerPort"].to_string(), protocol_of(&port));
        let first = *first_with.entry(key).or_insert(ports.len());
        match ports.get_mut(first) {
            None => ports.push(port),
            Some(_) if !adds_something(&port) => {}
            Some(first) if !adds_something(first) => *first = port,
            Some(first) => {
                if protocol_of(&port) == "TCP" {
                    (first["protocol"], port["protocol"]) = ("TCP".into(), "".into());
                }
                ports.push(port);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env(pairs: &[(&str, &str)]) -> Vec<Value> {
        let variable = |(name, value): &(&str, &str)| json!({"name": name, "value": value});
        pairs.iter().map(variable).collect()
    }

    #[test]
    fn an_overridden_variable_stays_only_while_it_is_referred_to() {
        for (given, expected) in [
            (
                env(&[("A", "1"), ("B", "$$(A) $(A"), ("A", "2"), ("C", "$(A)")]),
                env(&[("B", "$$(A) $(A"), ("A", "2"), ("C", "$(A)")]),
            ),
            (
                env(&[("A", "1"), ("A", "$(A):2")]),
                env(&[("OVERRIDDEN_0_A", "1"), ("A", "$(OVERRIDDEN_0_A):2")]),
            ),
        ] {
            let mut list = given;
            keep_last_variables(&mut list);
            assert_eq!(list, expected);
        }
    }

    /// The values that the kubelet would give the container.
    fn expanded(env: &[Value]) -> HashMap<String, String> {
        let mut values: HashMap<String, String> = HashMap::new();
        for variable in env {
            let known = |name: &str| values.get(name).map(|value| format!("={value}"));
            let value = rename_references(text(&variable["value"]), known);
            values.insert(text(&variable["name"]).into(), value);
        }
        values.retain(|name, _| !name.starts_with(OVERRIDDEN_PREFIX));
        values
    }

    #[test]
    fn a_container_gets_the_same_values_from_a_list_with_no_repeats() {
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..500 {
            let variable = |index: usize| {
                let [name, used] = [(); 2].map(|()| random.char('A'..='C'));
                json!({"name": name, "value": format!("{index}$({used})")})
            };
            let given: Vec<_> = (0..6).map(variable).collect();
            let mut list = given.clone();
            keep_last_variables(&mut list);
            let names: HashSet<_> = list.iter().map(|it| text(&it["name"])).collect();
            assert_eq!(names.len(), list.len(), "{given:?}");
            assert_eq!(expanded(&list), expanded(&given), "{given:?}");
        }
    }

    #[test]
    fn other_lists_of_a_pod_lose_their_repeats_and_nothing_else() {
        let ports = json!([
            {"containerPort": 80}, {"containerPort": 80, "name": "web"}, {"containerPort": 80, "name": "metrics"},
            {"containerPort": 80, "protocol": "UDP"}, {"containerPort": 80, "protocol": "TCP"},
        ]);
        let mut pod = json!({"spec": {
            "imagePullSecrets": [{"name": "a"}, {}, null, {"name": ""}, {"name": "a"}],
            "hostAliases": [{"ip": "::1", "hostnames": ["a"]}, {"ip": "::1", "hostnames": ["b"]}],
            "containers": [{"ports": ports}],
        }});
        resolve("", "Pod", &mut pod);
        let ports = json!([
            {"containerPort": 80, "name": "web", "protocol": "TCP"},
            {"containerPort": 80, "name": "metrics", "protocol": ""},
            {"containerPort": 80, "protocol": "UDP"},
        ]);
        let expected = json!({
            "imagePullSecrets": [{"name": "a"}],
            "hostAliases": [{"ip": "::1", "hostnames": ["a", "b"]}],
            "containers": [{"ports": ports}],
        });
        assert_eq!(pod["spec"], expected);
    }
}
