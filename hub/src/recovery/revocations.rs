//! Keeps a restore from letting in whoever the replaced database had shut out. The `restore` command
//! calls it on the backup, before that is installed.

use std::{collections::HashMap, sync::Arc};

use crate::{
    agents::{ClusterRegistration, carry_over_registration},
    auth::describe_credential,
    kinds::{
        AccessTokens, Bindings, ClusterAddOns, Clusters, DECLARED, JoinTokens, Kind, RoleGrants,
        add_on_token::TOKENS,
    },
    pki::ca_store,
    registry::{Error, Registry},
    store::{CLUSTERS, Key, Record, Write},
};

/// What [`keep`] needs of the replaced database.
pub fn resources() -> Vec<&'static str> {
    let credentials = DECLARED.iter().filter(|kind| kind.credential().is_some());
    let mut resources = Vec::from_iter(credentials.map(|kind| kind.resource()));
    resources.sort_unstable();
    resources.extend([
        ca_store::RESOURCE,
        Bindings::RESOURCE,
        CLUSTERS,
        ClusterAddOns::RESOURCE,
    ]);
    resources
}

/// Whether the backup and the replaced database come from one hub. The record of its CA keeps its UID
/// through rotations and restores.
pub fn is_same_hub(registry: &Registry, replaced: &[Arc<Record>]) -> bool {
    let own = ca_store::record(&registry.store().view());
    own.is_some_and(|own| replaced.iter().any(|it| it.meta().uid == own.meta().uid))
}

/// Carries the CA, and each token, grant, binding and cluster's registration, over as the replaced
/// database had it. Returns those that stay revoked, such as `token ci`.
pub async fn keep(registry: &Registry, replaced: &[Arc<Record>]) -> Result<Vec<String>, Error> {
    let live = replaced
        .iter()
        .filter(|it| it.meta().deletion_timestamp.is_none());
    let later: HashMap<&Key, &Record> = live.map(|it| (it.key(), &**it)).collect();
    let store = registry.store();
    let restored = {
        let view = store.view();
        Vec::from_iter(resources().into_iter().flat_map(|it| view.all(it)).cloned())
    };
    let (mut writes, mut revoked) = (Vec::new(), Vec::new());
    for record in &restored {
        let (key, same_name) = (record.key(), later.get(record.key()).copied());
        let same = same_name.filter(|it| it.meta().uid == record.meta().uid);
        match (key.resource.as_str(), same) {
            (CLUSTERS, _) => {
                let (before, now) = (
                    ClusterRegistration::of(Some(record)),
                    ClusterRegistration::of(same_name),
                );
                if before.has_agent() && (!now.has_agent() || (before.accepted && !now.accepted)) {
                    revoked.push(describe_credential(key));
                }
                writes.push(carry_over_registration(record, same_name));
                if same_name.is_some() && before.accepted && !now.accepted {
                    let mut cluster = record.read::<Clusters>()?;
                    cluster.spec.hub_accepts_client = false;
                    registry.update::<Clusters>(&cluster).await?;
                }
            }
            (ca_store::RESOURCE, Some(later)) => writes.push(ca_store::carry_over(record, later)),
            (AccessTokens::RESOURCE, Some(later)) => {
                writes.push(AccessTokens::carry_over(record, later)?)
            }
            (ClusterAddOns::RESOURCE, _) => writes.push(match same_name {
                Some(later) => Write::touch(record).copy_private(later, &[TOKENS]),
                None => Write::touch(record).clear_private(TOKENS),
            }),
            (JoinTokens::RESOURCE, Some(later)) => {
                writes.push(Write::status::<JoinTokens>(
                    record,
                    &later.read_status::<JoinTokens>()?,
                ));
            }
            (RoleGrants::RESOURCE, _) if let Some(later) = same_name => {
                let mut grant = record.read::<RoleGrants>()?;
                grant.spec = later.read_spec::<RoleGrants>()?;
                registry.update::<RoleGrants>(&grant).await?;
            }
            (Bindings::RESOURCE, _) if let Some(later) = same_name => {
                let mut binding = record.read::<Bindings>()?;
                binding.spec.roadstead = later.read_spec::<Bindings>()?.roadstead;
                registry.update::<Bindings>(&binding).await?;
            }
            (_, Some(later)) if later.spec_digest() == record.spec_digest() => {}
            _ => {
                revoked.push(describe_credential(key));
                writes.push(Write::remove(record));
            }
        }
    }
    super::commit(store, writes).await?;
    Ok(revoked)
}
