use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::time::sleep;

use super::*;

/// Answers every request alike, and counts them.
fn server(code: u16, latency: Duration) -> (ApiClient, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let service = tower::service_fn(move |_: http::Request<Body>| {
        counter.fetch_add(1, Relaxed);
        async move {
            sleep(latency).await;
            let body = json!({"resources": [{"name": "pods", "kind": "Pod"}]});
            let response = http::Response::builder().status(code);
            let response = response.header(header::RETRY_AFTER, "5");
            response.body(Body::from(wire_json(&body)))
        }
    });
    let client = kube::Client::new(service, "default");
    (ApiClient::new(client), requests)
}

#[tokio::test(start_paused = true)]
async fn discovery_waits_for_a_slow_api_server() {
    let (cluster, _) = server(200, Duration::from_secs(6));
    assert_eq!(cluster.resource_types("", "v1").await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_before_retry_after_has_passed() {
    let (cluster, requests) = server(429, Duration::ZERO);
    for (name, pause, expected) in [("a", 0, 1), ("b", 4, 1), ("a", 1, 2)] {
        sleep(Duration::from_secs(pause)).await;
        let request = Request {
            id: &crate::kubernetes::core_id("pods", "shop", name),
            version: "v1",
            verb: Verb::Get,
            as_user: None,
        };
        assert!(cluster.send(request).await.err().unwrap().is_unanswered());
        assert_eq!(requests.load(Relaxed), expected);
    }
}

/// Lists `sizes.len()` objects of those sizes. Returns each page's length in bytes.
async fn page_sizes(sizes: Vec<usize>) -> Vec<usize> {
    let count = sizes.len();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let number = |name: &str| {
            let mut pairs = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            pairs
                .find(|(key, _)| key == name)
                .map_or(0, |(_, value)| value.parse().unwrap())
        };
        let (start, end) = (
            number("continue"),
            count.min(number("continue") + number("limit")),
        );
        let items =
            (start..end).map(|n| format!(r#"{{"n":{n},"data":"{}"}}"#, "x".repeat(sizes[n])));
        let metadata = json!({"continue": (end < count).then(|| end.to_string())});
        let list = format!(
            r#"{{"metadata":{metadata},"items":[{}]}}"#,
            Vec::from_iter(items).join(",")
        );
        std::future::ready(http::Response::builder().body(Body::from(list.into_bytes())))
    });
    let cluster = ApiClient::new(kube::Client::new(service, "default"));
    let (mut pages, mut numbers, mut next) = (Vec::new(), Vec::new(), String::new());
    while pages.is_empty() || !next.is_empty() {
        let query = Query::core("secrets", "Secret", "");
        let page = cluster.list(&query, &next).await.unwrap();
        pages.push(page.items.iter().map(|item| item.get().len()).sum());
        numbers.extend(page.objects().map(|object| object.unwrap()["n"].clone()));
        next = page.continue_from;
    }
    assert_eq!(numbers, Vec::from_iter(0..count));
    pages
}

#[tokio::test]
async fn a_page_is_bounded_in_bytes_and_the_list_loses_no_object() {
    assert_eq!(page_sizes(vec![10; 250]).await.len(), 3);
    let pages = page_sizes([vec![10; 120], vec![1 << 20; 9], vec![10; 120]].concat()).await;
    assert!(
        pages.iter().all(|bytes| *bytes <= MAX_PAGE_BYTES),
        "{pages:?}"
    );
}

#[test]
fn a_name_cannot_leave_its_path_segment() {
    for (name, expected) in [
        ("system:web", "system%3Aweb"),
        ("a?watch=1", "a%3Fwatch%3D1"),
        ("../secrets", "..%252Fsecrets"),
        ("..", "%252E%252E"),
    ] {
        assert_eq!(segment(name), expected);
    }
}

#[test]
fn characters_that_yaml_refuses_travel_escaped() {
    let body = json!({"text": "a\u{85}b\u{7f}é"});
    let wire = wire_json(&body);
    assert_eq!(
        String::from_utf8_lossy(&wire),
        r#"{"text":"a\u0085b\u007fé"}"#
    );
    assert_eq!(parse_object(&wire).unwrap(), body);
}
