//! Bounds the connections that have not authenticated. `listener` registers each connection here.
//!
//! A full port evicts an old connection and never refuses the new one. A real client authenticates
//! within a few round trips, so a crowd that holds connections open cannot lock it out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::addresses::network_of;

/// A connection of this age is evicted first, whatever its address. Otherwise a few connections from
/// each of many addresses would displace a fleet behind one load balancer.
const OVERDUE: Duration = Duration::from_secs(10);

/// The unauthenticated connections of one port. Each has a weight, by the memory that it may hold.
pub struct UnauthenticatedConnections {
    max_weight: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    weight: usize,
    /// By ID, and so oldest first.
    connections: BTreeMap<u64, Entry>,
    networks: HashMap<IpAddr, Network>,
}

struct Entry {
    network: IpAddr,
    weight: usize,
    accepted: Instant,
    closed: CancellationToken,
}

#[derive(Default)]
struct Network {
    weight: usize,
    connections: BTreeSet<u64>,
}

impl State {
    fn change_weight(&mut self, id: u64, change: impl Fn(usize) -> usize) {
        let Some(entry) = self.connections.get_mut(&id) else {
            return;
        };
        let network = self.networks.entry(entry.network).or_default();
        network.connections.insert(id);
        for weight in [&mut entry.weight, &mut network.weight, &mut self.weight] {
            *weight = change(*weight);
        }
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.connections.remove(&id)?;
        self.weight -= entry.weight;
        let network = self.networks.get_mut(&entry.network)?;
        network.weight -= entry.weight;
        network.connections.remove(&id);
        if network.connections.is_empty() {
            self.networks.remove(&entry.network);
        }
        Some(entry)
    }

    /// Closes the oldest connection if it is overdue, and otherwise the oldest of the network that
    /// holds most.
    fn evict(&mut self, now: Instant) -> Option<()> {
        let (oldest, entry) = self.connections.first_key_value()?;
        let victim = match now - entry.accepted >= OVERDUE {
            true => oldest,
            false => {
                let networks = self.networks.values();
                let first = networks.filter_map(|it| Some((it.weight, it.connections.first()?)));
                first.max_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(a.1)))?.1
            }
        };
        self.remove(*victim)?.closed.cancel();
        Some(())
    }
}

impl UnauthenticatedConnections {
    pub fn new(max_weight: usize) -> Arc<Self> {
        Arc::new(Self {
            max_weight,
            state: Mutex::default(),
        })
    }

    /// Registers a connection with a weight of one.
    pub fn accept(self: &Arc<Self>, address: IpAddr, now: Instant) -> Arc<Connection> {
        let closed = CancellationToken::new();
        let entry = Entry {
            network: network_of(address),
            weight: 0,
            accepted: now,
            closed: closed.clone(),
        };
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.connections.insert(id, entry);
        self.add_weight(&mut state, id, 1, now);
        Arc::new(Connection {
            id,
            port: self.clone(),
            is_authenticated: AtomicBool::new(false),
            closed,
        })
    }

    fn add_weight(&self, state: &mut State, id: u64, more: usize, now: Instant) {
        state.change_weight(id, |weight| weight + more);
        while state.weight > self.max_weight && state.evict(now).is_some() {}
    }

    /// Evicts up to `count` connections, to free their file descriptors. Returns how many.
    pub fn evict(&self, count: usize, now: Instant) -> usize {
        let mut state = self.state.lock();
        (0..count).map_while(|_| state.evict(now)).count()
    }
}

pub struct Connection {
    id: u64,
    port: Arc<UnauthenticatedConnections>,
    is_authenticated: AtomicBool,
    closed: CancellationToken,
}

impl Connection {
    /// From now on the connection is neither counted nor evicted.
    pub fn mark_authenticated(&self) {
        if !self.is_authenticated.swap(true, Ordering::Relaxed) {
            self.port.state.lock().remove(self.id);
        }
    }

    pub fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Ordering::Relaxed)
    }

    /// Cuts the connection, whatever is in flight.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Adds to the weight until the result is dropped. `None` if the connection is not counted.
    pub fn add_weight(self: &Arc<Self>, weight: usize) -> Option<AddedWeight> {
        (!self.is_authenticated()).then(|| {
            let port = &self.port;
            port.add_weight(&mut port.state.lock(), self.id, weight, Instant::now());
            AddedWeight(self.clone(), weight)
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.port.state.lock().remove(self.id);
    }
}

pub struct AddedWeight(Arc<Connection>, usize);

impl Drop for AddedWeight {
    fn drop(&mut self) {
        let Self(connection, added) = self;
        let mut state = connection.port.state.lock();
        state.change_weight(connection.id, |weight| weight - *added);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed(connections: &[Arc<Connection>]) -> Vec<usize> {
        let indexes = 0..connections.len();
        (indexes.filter(|index| connections[*index].closed.is_cancelled())).collect()
    }

    fn host(number: u8) -> IpAddr {
        [192, 0, 2, number].into()
    }

    #[test]
    fn a_crowd_evicts_its_own_oldest() {
        let (port, now) = (UnauthenticatedConnections::new(3), Instant::now());
        let all = [1, 2, 2, 2, 2].map(|number| port.accept(host(number), now));
        assert_eq!(closed(&all), [1, 2]);
    }

    #[test]
    fn an_overdue_connection_goes_before_a_larger_and_younger_crowd() {
        let (port, now) = (UnauthenticatedConnections::new(3), Instant::now());
        let old = port.accept(host(1), now);
        let fleet = [2, 2, 2].map(|number| port.accept(host(number), now + OVERDUE));
        assert_eq!((closed(&[old]), closed(&fleet)), (vec![0], vec![]));
    }

    #[test]
    fn only_open_connections_that_have_not_authenticated_count() {
        let (port, now) = (UnauthenticatedConnections::new(2), Instant::now());
        let client = port.accept(host(1), now);
        let request = client.add_weight(1);
        client.mark_authenticated();
        drop((request, port.accept(host(1), now)));
        let all = [client, port.accept(host(1), now), port.accept(host(1), now)];
        assert_eq!(closed(&all), [0; 0]);
        let _request = all[2].add_weight(1);
        assert_eq!(closed(&all), [1]);
        drop((_request, all));
        let state = port.state.lock();
        assert_eq!((state.weight, state.networks.len()), (0, 0));
    }
}
