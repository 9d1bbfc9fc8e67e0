//! The combinations of flavors that a queue offers a job. The scheduler tries them in order.

use std::{borrow::Cow, collections::BTreeMap};

use crate::api::batch::{AssignedFlavor, FlavorQuota, FlavorSpec, Needs, PodSet, Resources};

/// A queue's flavors, in groups that list the same resources. A job gets one flavor from each group
/// whose resources it requests.
#[derive(Default)]
pub struct FlavorGroups(Vec<(Vec<String>, Vec<AssignedFlavor>)>);

impl FlavorGroups {
    /// A flavor with no ResourceFlavor is left out, since its nodes are unknown.
    pub fn new(quotas: &[FlavorQuota], known: &BTreeMap<String, FlavorSpec>) -> Self {
        let mut groups = Vec::<(Vec<String>, Vec<_>)>::new();
        for listed in quotas {
            let resources: Vec<_> = listed
                .quota
                .iter()
                .map(|(name, _)| name.to_owned())
                .collect();
            let flavor = known.get(&listed.name).map(|nodes| AssignedFlavor {
                name: listed.name.clone(),
                resources: resources.clone(),
                nodes: nodes.clone(),
            });
            match groups.iter_mut().find(|(same, _)| *same == resources) {
                Some((_, flavors)) => flavors.extend(flavor),
                None => groups.push((resources, Vec::from_iter(flavor))),
            }
        }
        Self(groups)
    }

    pub fn choices(&self, demand: &Resources) -> Vec<Vec<AssignedFlavor>> {
        let needed =
            (self.0.iter()).filter(|(resources, _)| resources.iter().any(|it| demand.lists(it)));
        needed.fold(vec![Vec::new()], |choices, (_, flavors)| {
            let longer = choices.iter().flat_map(|choice| {
                (flavors.iter()).map(|flavor| [&choice[..], std::slice::from_ref(flavor)].concat())
            });
            longer.collect()
        })
    }
}

/// The job's pod sets on these flavors' nodes. `None` if its own selectors rule those out.
pub fn pod_sets<'a>(needs: &'a Needs, flavors: &[AssignedFlavor]) -> Option<Cow<'a, [PodSet]>> {
    let mut sets = Cow::Borrowed(&needs.sets[..]);
    for flavor in flavors {
        let total = needs.total();
        for set in sets
            .to_mut()
            .iter_mut()
            .filter(|it| flavor.applies_to(&it.request, &total))
        {
            set.constraints = set.constraints.on(&flavor.nodes)?;
        }
    }
    Some(sets)
}
