use roadstead_model::kubernetes::meta::Labels;

use super::{batch::plan, *};

fn pods(namespace: &str, labels: &[(&str, &str)]) -> Topic {
    let pairs = labels.iter().map(|(k, v)| (k.to_string(), v.to_string()));
    Topic::pods(namespace, &pairs.collect::<Labels>())
}

/// Each watch as `resource in namespace: selector`.
fn watches(topics: Vec<Topic>, is_namespace_scoped: bool) -> Vec<String> {
    let scopes = plan(&mut [], topics, |_| true, is_namespace_scoped);
    let queries = scopes.iter().map(|scope| scope.query().0);
    queries
        .map(|it| {
            format!(
                "{} in {:?}: {}",
                it.resource, it.namespace, it.label_selector
            )
        })
        .collect()
}

#[test]
fn topics_share_a_watch_where_one_selector_and_the_agents_rights_allow() {
    let topics = vec![
        pods("shop", &[("app", "web"), ("a-tier", "front")]),
        pods("bank", &[("app", "db")]),
        pods("bank", &[("role", "cache")]),
        Topic::jobs("shop", "u1"),
        Topic::jobs("shop", "u2"),
    ];
    assert_eq!(
        watches(topics.clone(), false),
        [
            r#"pods in "": app in (db,web)"#,
            r#"pods in "bank": role in (cache)"#,
            r#"jobs in "shop": "#,
        ]
    );
    assert_eq!(
        watches(topics, true)[..2],
        [
            r#"pods in "bank": app in (db)"#,
            r#"pods in "shop": app in (web)"#
        ]
    );
}

#[test]
fn a_long_selector_is_split_and_loses_no_value() {
    let topics = (0..1200).map(|n| pods("shop", &[("app", &format!("workload-{n:04}"))]));
    let watches = watches(topics.collect(), false);
    assert_eq!(watches.len(), 4);
    assert!(watches.iter().all(|watch| watch.len() < 6000));
    assert_eq!(watches.concat().matches("workload-").count(), 1200);
}

#[test]
fn warnings_in_many_namespaces_share_one_watch_where_the_agents_rights_allow() {
    let topics = Vec::from_iter((0..100).map(|n| Topic::warnings(&format!("team-{n}"), "u")));
    assert_eq!(watches(topics.clone(), false), [r#"events in "": "#]);
    assert_eq!(watches(topics, true).len(), 100);
}

#[test]
fn a_topic_ends_with_its_last_subscription() {
    let (objects, wake) = (Arc::<RelatedObjects>::default(), Wake::default());
    let [first, second] = [(); 2].map(|()| objects.subscribe(Topic::jobs("shop", "u1"), &wake));
    drop(first);
    assert_eq!(objects.topics.lock().len(), 1);
    drop(second);
    assert!(objects.topics.lock().is_empty());
}
