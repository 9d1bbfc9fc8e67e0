//! Combines the demand that a wrapper declares with what its pod templates request.
//!
//! A declaration can raise the demand but never lower it. Otherwise the pods would pass the quota
//! and the node fit, and then take what they really request.

use std::cmp::Reverse;

use serde_json::Value;

use super::{
    DeclaredPods, Resources,
    pod_set::{PodSet, placeholder_pod},
    templates::Template,
};
use crate::kubernetes::resources::PODS;

/// Pairs each pod of the templates with the declared pod that is most like it, and takes the
/// greater amounts of the two. Pods of either side that are left over count as they are.
pub(crate) fn raise(found: &[(PodSet, Value)], declared: &[DeclaredPods]) -> Vec<(PodSet, Value)> {
    let mut places: Vec<_> = declared
        .iter()
        .map(|pods| (pods.replicas, request_of(pods)))
        .collect();
    let mut largest_first: Vec<_> = found.iter().collect();
    largest_first.sort_by_key(|(set, _)| Reverse(size(&set.request)));
    let mut sets = Vec::new();
    for like @ (set, _) in largest_first {
        let mut left = set.count;
        while left > 0 {
            let open = places.iter_mut().filter(|(count, _)| *count > 0);
            let nearest = open.min_by_key(|(_, offer)| {
                let short = set
                    .request
                    .iter()
                    .filter(|(name, amount)| offer.get(name) < *amount);
                (short.count(), size(offer))
            });
            let (mut count, mut request) = (left, set.request.clone());
            if let Some((free, offer)) = nearest {
                count = left.min(*free);
                *free -= count;
                request.raise_to(offer);
            }
            left -= count;
            push(&mut sets, count, request, like);
        }
    }
    for (set, pod) in found.iter().filter(|(set, _)| set.extra > 0) {
        let autoscaled = PodSet {
            count: 0,
            ..set.clone()
        };
        sets.push((autoscaled, pod.clone()));
    }
    let like = found.last().cloned().unwrap_or_default();
    for (count, request) in places.into_iter().filter(|(count, _)| *count > 0) {
        push(&mut sets, count, request, &like);
    }
    sets
}

/// The templates that `podSets` names, and then those in `found` that it leaves out.
pub(crate) fn with_unnamed(named: &[Template], mut found: Vec<Template>) -> Vec<Template> {
    let mut all = named.to_vec();
    found.retain(|template| {
        let same = all
            .iter_mut()
            .take(named.len())
            .find(|it| it.pointer == template.pointer);
        same.map(|same| same.count = same.count.max(template.count))
            .is_none()
    });
    all.extend(found);
    all
}

/// A zero or missing request takes the limit.
fn request_of(pods: &DeclaredPods) -> Resources {
    let mut request = pods.limits.clone();
    for (name, amount) in pods.requests.clone().without_zeros().iter() {
        request.set(name, amount);
    }
    request.set(PODS, 1.into());
    request.without_zeros()
}

/// For ordering only: a request that covers another never has the smaller size.
fn size(request: &Resources) -> i128 {
    request
        .iter()
        .fold(0, |sum, (_, amount)| amount.nanos().saturating_add(sum))
}

fn push(sets: &mut Vec<(PodSet, Value)>, count: u32, request: Resources, like: &(PodSet, Value)) {
    let constraints = like.0.constraints.clone();
    match sets.last_mut() {
        Some((last, _)) if last.request == request && last.constraints == constraints => {
            last.count = last.count.saturating_add(count);
        }
        _ => {
            let mut of_container = request.clone();
            of_container.set(PODS, 0.into());
            let pod = placeholder_pod(&like.1, of_container.without_zeros().into());
            sets.push((
                PodSet {
                    count,
                    request,
                    constraints,
                    extra: 0,
                },
                pod,
            ));
        }
    }
}
