//! The part of a caller's rights that decides what their sets, jobs and bindings may do. The API
//! gives it to the kinds' admission.

use roadstead_model::api::batch::Submitter;

use super::{Access, Caller, Denied, Verb};
use crate::{
    kinds::{AuthorRights, Kind, Queues},
    store::WORKS,
};

impl Caller {
    /// An admin is whoever may change queues, which only an admin of the whole hub may.
    pub async fn author_rights(&self) -> Result<AuthorRights, Denied> {
        let access = Access::new(Verb::Update, Queues::RESOURCE, "", "");
        let is_admin = match self.authorize(&access).await {
            Ok(grant) => grant.covers_all(),
            Err(Denied::Forbidden { .. }) => false,
            Err(undecided) => return Err(undecided),
        };
        let submitter = self.as_submitter().await?;
        Ok(AuthorRights {
            user: self.name.to_string(),
            submitter,
            is_admin,
            is_add_on: matches!(self.credential, super::caller::Credential::AddOn(_)),
        })
    }

    /// A management cluster cannot be asked about every cluster, so for its users only a right in
    /// all namespaces counts.
    async fn as_submitter(&self) -> Result<Submitter, Denied> {
        let decision = self
            .authorize(&Access::new(Verb::Create, WORKS, "", ""))
            .await;
        match decision {
            Ok(grant) if grant.covers_all() => Ok(Submitter::Everywhere),
            Ok(grant) => Ok(Submitter::Only {
                clusters: grant
                    .sources
                    .iter()
                    .flat_map(|it| it.rights.clusters.clone())
                    .collect(),
                cluster_sets: grant
                    .sources
                    .iter()
                    .flat_map(|it| it.rights.cluster_sets.clone())
                    .collect(),
            }),
            Err(Denied::Forbidden { .. }) => Ok(Submitter::default()),
            Err(undecided) => Err(undecided),
        }
    }
}
