//! Reads the start of a `Sync` stream: the agent's `Hello`, and the inventory of its works or
//! the digest of that.

use std::time::Duration;

use roadstead_expr::text::truncate;
use roadstead_model::{api::agent::WorkHeader, kubernetes::names};
use roadstead_proto::agent::{PROTOCOL_VERSION, agent_message::Message as Up};
use tonic::Status;

use super::{AgentInventory, inventory, stream_closed};
use crate::{agents::services::Incoming, store::Store};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_WORKS: usize = 100_000;
const MAX_CAPABILITIES: usize = 256;
const MAX_VERSION_BYTES: usize = 64;
const MAX_AUTHORITIES: usize = 4;
const FINGERPRINT_BYTES: usize = 64;
const MAX_NAMESPACES: usize = 1000;

pub struct Handshake {
    pub agent_version: String,
    pub capabilities: Vec<String>,
    pub restarted: bool,
    pub ca_fingerprints: Vec<String>,
    pub only_namespaces: Vec<String>,
    pub inventory: AgentInventory,
}

impl Handshake {
    pub async fn read(
        incoming: &mut Incoming,
        store: &Store,
        cluster: &str,
    ) -> Result<Self, Status> {
        let late = |_| {
            Status::deadline_exceeded(format!(
                "the agent did not send Hello and its Inventory within {HANDSHAKE_TIMEOUT:?}"
            ))
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, read_all(incoming, store, cluster))
            .await
            .map_err(late)?
    }
}

async fn read_all(
    incoming: &mut Incoming,
    store: &Store,
    cluster: &str,
) -> Result<Handshake, Status> {
    let Up::Hello(mut hello) = next(incoming).await? else {
        return Err(Status::invalid_argument("a stream must start with Hello"));
    };
    if !(1..=PROTOCOL_VERSION).contains(&hello.protocol_version) {
        return Err(Status::failed_precondition(format!(
            "the agent speaks protocol version {}, and this hub up to {PROTOCOL_VERSION}; upgrade the hub first",
            hello.protocol_version
        )));
    }
    truncate(&mut hello.agent_version, MAX_VERSION_BYTES);
    hello.capabilities.truncate(MAX_CAPABILITIES);
    hello.ca_fingerprints.truncate(MAX_AUTHORITIES);
    hello
        .ca_fingerprints
        .iter_mut()
        .for_each(|it| truncate(it, FINGERPRINT_BYTES));
    hello
        .only_namespaces
        .retain(|name| names::dns_label(name).is_ok());
    hello.only_namespaces.truncate(MAX_NAMESPACES);
    let inventory =
        match hello.inventory_digest.is_empty() {
            true => read_inventory(incoming).await?,
            false => inventory::with_digest(store, cluster, &hello.inventory_digest).ok_or_else(
                || Status::failed_precondition("the hub has other works; send the whole Inventory"),
            )?,
        };
    Ok(Handshake {
        agent_version: hello.agent_version,
        capabilities: hello.capabilities,
        restarted: hello.restarted,
        ca_fingerprints: hello.ca_fingerprints,
        only_namespaces: hello.only_namespaces,
        inventory,
    })
}

async fn read_inventory(incoming: &mut Incoming) -> Result<AgentInventory, Status> {
    let mut inventory = AgentInventory::new();
    loop {
        let Up::Inventory(piece) = next(incoming).await? else {
            return Err(Status::invalid_argument(
                "the whole Inventory must follow Hello",
            ));
        };
        if inventory.len() + piece.works.len() > MAX_WORKS {
            let message = format!("the inventory is past the limit of {MAX_WORKS} works");
            return Err(Status::resource_exhausted(message));
        }
        for header in piece.works {
            let header = WorkHeader::try_from(header)?;
            inventory.insert(header.version.name.as_str().into(), (&header).into());
        }
        if piece.last {
            return Ok(inventory);
        }
    }
}

/// Skips the messages that only a newer hub would know.
async fn next(incoming: &mut Incoming) -> Result<Up, Status> {
    loop {
        if let Some(message) = incoming.message().await?.ok_or_else(stream_closed)?.message {
            return Ok(message);
        }
    }
}
