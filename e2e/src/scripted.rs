//! An agent that sends only what a test tells it to, over the real protocol and real mutual TLS.

use std::sync::LazyLock;

use rcgen::{CertificateParams, KeyPair};
use roadstead_model::api::{agent::InventoryDigest, capability};
use roadstead_proto::agent::{self as wire, agent_service_client::AgentServiceClient};
pub use roadstead_proto::agent::{agent_message::Message as Up, hub_message::Message as Down};
use serde_json::Value;
use tokio::{runtime::Runtime, sync::mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming, transport::Channel};

use crate::{Hub, OrFail, WAIT_TIMEOUT, grpc, manifests::managed_cluster, unique};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().or_fail("start a runtime"));

/// Runs a call with the tests' deadline.
#[track_caller]
fn wait<T>(call: impl Future<Output = T>) -> T {
    let limited = async { tokio::time::timeout(WAIT_TIMEOUT, call).await };
    RUNTIME.block_on(limited).or_fail("hear from the hub")
}

pub struct ScriptedAgent {
    pub cluster: String,
    pub key: KeyPair,
    /// In PEM, once it has joined.
    pub certificate: Option<String>,
    pub hello: wire::Hello,
}

impl ScriptedAgent {
    pub fn new(cluster: &str) -> Self {
        Self {
            cluster: cluster.to_owned(),
            key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).or_fail("make a key"),
            certificate: None,
            hello: wire::Hello {
                protocol_version: wire::PROTOCOL_VERSION,
                agent_version: "scripted".into(),
                capabilities: capability::ALL.map(String::from).into(),
                ..wire::Hello::default()
            },
        }
    }

    #[track_caller]
    pub fn joined(hub: &Hub, cluster: &str) -> Self {
        let mut scripted = Self::new(cluster);
        scripted.join(hub, &hub.join_token(cluster)).or_fail("join");
        scripted
    }

    pub fn join(&mut self, hub: &Hub, token: &str) -> Result<(), Status> {
        let request = wire::JoinRequest {
            cluster: self.cluster.clone(),
            token: token.to_owned(),
            certificate_request: self.certificate_request(),
            trusts_all_cas: false,
        };
        let issued = wait(self.client(hub).join(request))?;
        self.certificate = Some(issued.into_inner().certificate_pem);
        Ok(())
    }

    pub fn renew(&mut self, hub: &Hub) -> Result<(), Status> {
        let request = wire::RenewRequest {
            certificate_request: self.certificate_request(),
            trusts_all_cas: false,
        };
        let issued = wait(self.client(hub).renew(request))?;
        self.certificate = Some(issued.into_inner().certificate_pem);
        Ok(())
    }

    /// Opens a stream on a new connection, and sends the handshake: a Hello and the inventory.
    pub fn open(
        &self,
        hub: &Hub,
        inventory_works: &[wire::WorkHeader],
    ) -> Result<ScriptedStream, Status> {
        let inventory = wire::Inventory {
            works: inventory_works.to_vec(),
            last: true,
        };
        self.open_with(
            hub,
            vec![Up::Hello(self.hello.clone()), Up::Inventory(inventory)],
        )
    }

    /// As [`Self::open`], with the inventory's digest in place of the inventory.
    pub fn open_by_digest(
        &self,
        hub: &Hub,
        inventory_works: &[wire::WorkHeader],
    ) -> Result<ScriptedStream, Status> {
        let hello = wire::Hello {
            inventory_digest: inventory_digest(inventory_works),
            ..self.hello.clone()
        };
        self.open_with(hub, vec![Up::Hello(hello)])
    }

    fn open_with(&self, hub: &Hub, handshake: Vec<Up>) -> Result<ScriptedStream, Status> {
        let (outgoing, queued) = mpsc::channel(64);
        let request = tokio_stream::iter(handshake).chain(ReceiverStream::new(queued));
        let incoming = wait(self.client(hub).sync(request.map(wire::AgentMessage::from)))?;
        Ok(ScriptedStream {
            cluster: self.cluster.clone(),
            outgoing,
            incoming: incoming.into_inner(),
        })
    }

    /// As [`Self::open`], and makes the cluster reachable. Also returns what the hub sent between
    /// its Welcome and its CaughtUp.
    #[track_caller]
    pub fn connect(
        &self,
        hub: &Hub,
        inventory_works: &[wire::WorkHeader],
    ) -> (ScriptedStream, Vec<Down>) {
        let mut stream = self.open(hub, inventory_works).or_fail("open a stream");
        assert!(matches!(stream.receive(), Down::Welcome(_)));
        let messages = std::iter::repeat_with(|| stream.receive());
        let difference = messages.take_while(|message| !matches!(message, Down::CaughtUp(_)));
        let difference = difference.collect();
        stream.send(Up::CaughtUp(wire::CaughtUp {}));
        stream.heartbeat();
        stream.flush(hub);
        (stream, difference)
    }

    fn certificate_request(&self) -> Vec<u8> {
        let request = CertificateParams::default().serialize_request(&self.key);
        request.or_fail("make a certificate request").der().to_vec()
    }

    fn client(&self, hub: &Hub) -> AgentServiceClient<Channel> {
        let identity = self.certificate.as_deref().map(|pem| (pem, &self.key));
        let tls = grpc::tls(&hub.ca, identity).or_fail("set up TLS");
        let _runtime = RUNTIME.enter();
        AgentServiceClient::new(grpc::channel(hub.agent_port.address(), tls))
    }
}

pub fn inventory_digest<'a>(works: impl IntoIterator<Item = &'a wire::WorkHeader>) -> Vec<u8> {
    let mut works = Vec::from_iter(
        works
            .into_iter()
            .filter_map(|it| Some((it.version.as_ref()?, it))),
    );
    works.sort_by_key(|(version, _)| &version.name);
    let mut digest = InventoryDigest::default();
    for (version, header) in works {
        let texts = [&version.name, &version.uid, &version.spec_hash].map(String::as_str);
        let created = roadstead_proto::from_timestamp(header.created, "created");
        let labels = header.labels.clone().into();
        digest.add(
            texts,
            version.generation,
            created.or_fail("read a time"),
            &labels,
        );
    }
    digest.finish()
}

/// Closes when dropped. It sends no heartbeats by itself.
#[derive(Debug)]
pub struct ScriptedStream {
    cluster: String,
    outgoing: mpsc::Sender<Up>,
    incoming: Streaming<wire::HubMessage>,
}

impl ScriptedStream {
    #[track_caller]
    pub fn send(&self, message: Up) {
        wait(self.outgoing.send(message)).or_fail("send to the hub");
    }

    pub fn heartbeat(&self) {
        self.send(Up::Heartbeat(wire::Heartbeat {
            sent: Some(roadstead_proto::to_timestamp(jiff::Timestamp::now())),
            ..wire::Heartbeat::default()
        }));
    }

    pub fn report(&self, version: &wire::WorkVersion, status: &Value) {
        self.send(Up::Report(wire::Report {
            version: Some(version.clone()),
            status_json: status.to_string().into_bytes(),
            fingerprint: 0,
        }));
    }

    /// Waits until the hub has processed everything sent so far. It sends a unique Kubernetes
    /// version, and waits for the hub to store that.
    #[track_caller]
    pub fn flush(&self, hub: &Hub) {
        let mark = unique("mark");
        self.send(Up::ClusterInfo(wire::ClusterInfo {
            kubernetes_version: mark.clone(),
            ..wire::ClusterInfo::default()
        }));
        hub.wait(&managed_cluster(&self.cluster), |cluster| {
            cluster["status"]["version"]["kubernetes"] == mark
        });
    }

    /// The next message that is no heartbeat, or why the stream ended.
    #[track_caller]
    pub fn try_receive(&mut self) -> Result<Down, Status> {
        wait(async {
            loop {
                let message = self.incoming.message().await?;
                match message
                    .ok_or_else(|| Status::ok("the stream ended"))?
                    .message
                {
                    Some(Down::Heartbeat(_)) | None => {}
                    Some(message) => return Ok(message),
                }
            }
        })
    }

    #[track_caller]
    pub fn receive(&mut self) -> Down {
        self.try_receive().or_fail("receive from the hub")
    }

    /// The next message, which must be a delivery.
    #[track_caller]
    pub fn delivery(&mut self) -> wire::WorkHeader {
        match self.receive() {
            Down::Delivery(delivery) => delivery.header.unwrap_or_default(),
            other => panic!("expected a delivery, and got {other:?}"),
        }
    }
}
