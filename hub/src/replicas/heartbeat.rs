//! Acquires and renews this replica's lease, and removes the leases of peers that have stopped
//! renewing theirs. The server runs it for as long as the hub serves.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    Lease, Membership, RENEWED_KEY, REPLICAS, Replicas, address_of,
    failure_detector::RENEWALS_PER_TIMEOUT,
};
use crate::{
    store::{Change, Error, Key, Record, Write},
    system::{moment::Moment, random},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// If releasing the lease takes longer, the peers remove it after the timeout.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

impl Replicas {
    /// Keeps a lease until `shutdown`, and then releases it, so that no peer has to wait for the
    /// timeout.
    pub async fn run(&self, shutdown: &CancellationToken) {
        let process = hex::encode(random::bytes::<4>());
        tokio::select! {
            () = shutdown.cancelled() => {}
            never = self.keep_lease(&process, shutdown) => match never {},
            never = self.follow_peers() => match never {},
        }
        let own = self.records(|replica| replica.key().name.starts_with(&process));
        let removals = own.iter().map(|it| Write::remove(it)).collect();
        _ = timeout(RELEASE_TIMEOUT, self.store.commit_urgent(removals)).await;
    }

    async fn keep_lease(&self, process: &str, shutdown: &CancellationToken) -> Infallible {
        let (mut attempts, mut has_joined) = (0_u64, false);
        loop {
            attempts += 1;
            // The process's own earlier leases are removed. At its first join, so is any lease with
            // the same address: this process listens there, so the one before it has ended.
            let earlier = self.records(|replica| {
                replica.key().name.starts_with(process)
                    || (!has_joined && address_of(replica) == Some(&self.address))
            });
            let name = format!("{process}-{attempts}");
            let joined = timeout(self.timeout, self.join(&name, &earlier, shutdown)).await;
            let Ok(Ok(membership)) = joined else {
                // The store logs its own failures.
                sleep(RETRY_INTERVAL).await;
                continue;
            };
            has_joined = true;
            tracing::info!(
                replica = name,
                address = self.address,
                "joined the replicas"
            );
            self.membership.send_replace(Some(membership.clone()));
            let renewing = self.renew(&membership);
            membership.ended.run_until_cancelled(renewing).await;
            membership.ended.cancel();
            self.membership.send_replace(None);
            if shutdown.is_cancelled() {
                return std::future::pending().await;
            }
            tracing::warn!(
                replica = name,
                "could not renew this replica's lease in time; serving no requests until the database answers"
            );
        }
    }

    async fn join(
        &self,
        name: &str,
        earlier: &[Arc<Record>],
        shutdown: &CancellationToken,
    ) -> Result<Arc<Membership>, Error> {
        let (key, started) = (Key::new(REPLICAS, "", name), Instant::now());
        let mut writes: Vec<_> = earlier.iter().map(|it| Write::remove(it)).collect();
        let lease = Lease {
            address: Some(&self.address),
            schema_version: Some(crate::kinds::SCHEMA_VERSION),
        };
        writes.push(Write::create(key.clone(), lease.desired(name)));
        let record = self.store.commit_urgent(writes).await?.pop();
        let record = record.ok_or(Error::Missing(key))?;
        Ok(Arc::new(Membership {
            store: self.store.fence(&record),
            record,
            ended: shutdown.child_token(),
            shutdown: shutdown.clone(),
            expires: Mutex::new(started + self.timeout),
        }))
    }

    /// Returns when the lease is lost.
    async fn renew(&self, membership: &Membership) {
        let mut has_warned = false;
        while membership.is_valid(&self.store.view()) {
            let (started, deadline) = (Instant::now(), *membership.expires.lock());
            let renewed = Timestamp::now().to_string();
            let renewal = vec![Write::touch(&membership.record).set_private(RENEWED_KEY, renewed)];
            match timeout_at(deadline, membership.store.commit_urgent(renewal)).await {
                Ok(Ok(_)) => *membership.expires.lock() = started + self.timeout,
                Ok(Err(_)) => {
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
                Err(_) => return,
            }
            let peers = self.records(|replica| replica.key().name != membership.name());
            let shares_address = peers.iter().any(|it| address_of(it) == Some(&self.address));
            if shares_address && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    address = self.address,
                    "another replica has the same address, so logs, reclaiming and queues cannot reach its agents; give each its own --replica-address"
                );
            }
            // This must not delay the next renewal.
            let next = started + self.timeout / RENEWALS_PER_TIMEOUT;
            _ = timeout_at(next, self.remove_expired(membership, &peers)).await;
            sleep_until(next).await;
        }
    }

    async fn remove_expired(&self, membership: &Membership, peers: &[Arc<Record>]) {
        let overdue: Vec<_> = {
            let mut detector = self.detector.lock();
            let revisions = peers.iter().map(|it| (&*it.key().name, it.revision));
            detector.observe(revisions, Moment::now());
            let peers = peers.iter();
            peers
                .filter(|it| detector.is_overdue(&it.key().name))
                .collect()
        };
        for peer in overdue {
            let removal = vec![Write::remove(peer).if_unchanged(peer)];
            if membership.store.commit_urgent(removal).await.is_ok() {
                let (replica, address) = (peer.key().name.as_str(), address_of(peer));
                tracing::warn!(
                    replica,
                    address,
                    "removed a replica that stopped renewing its lease"
                );
            }
        }
    }

    /// Signals the subscribers when a peer joins or leaves, or when the feed has skipped changes.
    async fn follow_peers(&self) -> Infallible {
        let mut feed = self.store.subscribe();
        let joins_or_leaves = |change: &Change| {
            change.record.key().resource == REPLICAS && (change.removed || change.before.is_none())
        };
        loop {
            let changes = feed.next().await.ok();
            if changes.is_none_or(|changes| changes.iter().any(joins_or_leaves)) {
                self.membership.send_modify(|_| {});
            }
        }
    }

    fn records(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Record>> {
        let view = self.store.view();
        let replicas = view.all(REPLICAS);
        replicas.filter(|it| wanted(it)).cloned().collect()
    }
}
