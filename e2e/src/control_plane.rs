//! A real Kubernetes control plane on loopback.

use std::{
    fs,
    net::Ipv4Addr,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    AuditTrail, Authority, Client, Invocation, Issued, OrFail, Port, Process, Tool, audit,
    manifests::{namespace, object},
    node::{self, SimulatedNode},
    pki, scratch_dir, scratch_file, unique,
};

pub(crate) const ADMIN: &str = "admin";
const API_SERVER: &str = "system:apiserver";

/// What runs beside etcd and the API server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Controllers {
    /// kube-controller-manager and a simulated node.
    #[default]
    Running,
    /// Nothing writes a status, collects garbage or finishes deleting a namespace.
    Absent,
}

/// What a control plane is tuned for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// etcd does not wait for the disk, and the administrator's requests are not audited.
    Testing,
    /// etcd is durable, as a real one is, and a request costs the same whoever makes it.
    Measuring,
}

/// Dereferences to the administrator's [`Client`].
pub struct ControlPlane {
    client: Client,
    dir: PathBuf,
    authority: Authority,
    front_proxy_authority: Authority,
    controllers: Controllers,
    address: Ipv4Addr,
    api_port: Port,
    etcd_ports: [Port; 2],
    node: Option<SimulatedNode>,
    controller_manager: Option<Process>,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
}

impl ControlPlane {
    /// The control plane that all tests in this program share. It is not for tests that stop it, or
    /// that install a webhook, an APIService or a cluster-scoped object with a fixed name.
    pub fn shared(controllers: Controllers) -> Arc<Self> {
        static FULL: LazyLock<Arc<ControlPlane>> =
            LazyLock::new(|| ControlPlane::private(Controllers::Running));
        static BARE: LazyLock<Arc<ControlPlane>> =
            LazyLock::new(|| ControlPlane::private(Controllers::Absent));
        match controllers {
            Controllers::Running => FULL.clone(),
            Controllers::Absent => BARE.clone(),
        }
    }

    /// A new control plane. It costs some seconds of CPU time.
    pub fn private(controllers: Controllers) -> Arc<Self> {
        let mut plane = Self::listen_on(Ipv4Addr::LOCALHOST, controllers, Purpose::Testing);
        if controllers == Controllers::Running {
            plane.node = Some(SimulatedNode::start(plane.client.clone()));
        }
        Arc::new(plane)
    }

    /// A control plane with no node yet, at an address that real nodes and their pods can reach.
    pub fn for_real_nodes(address: Ipv4Addr) -> Self {
        Self::listen_on(address, Controllers::Running, Purpose::Testing)
    }

    /// A control plane with no controllers, on which the times of requests can be compared.
    pub fn for_measuring() -> Arc<Self> {
        let address = Ipv4Addr::LOCALHOST;
        Arc::new(Self::listen_on(
            address,
            Controllers::Absent,
            Purpose::Measuring,
        ))
    }

    fn listen_on(address: Ipv4Addr, controllers: Controllers, purpose: Purpose) -> Self {
        // An API server that is starved while it starts gives up.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();

        let dir = scratch_dir("cluster");
        let authority = Authority::new("kubernetes");
        let front_proxy_authority = Authority::new("front-proxy");
        let api_port = Port::reserve();
        let token = hex::encode(Sha256::digest(pki::new_key().serialize_der()));
        write_files(
            &dir,
            &authority,
            &front_proxy_authority,
            address,
            &token,
            purpose,
        )
        .or_fail("write the control plane's keys");
        let config = kubeconfig(
            &format!("https://{address}:{}", api_port.address().port()),
            &authority,
            json!({"token": token}),
        );
        let etcd_ports = [Port::reserve(), Port::reserve()];
        let mut plane = Self {
            client: Client::from_kubeconfig(config).or_fail("read the kubeconfig"),
            _etcd: etcd(&dir, &etcd_ports, purpose).spawn(),
            api_server: Mutex::new(None),
            node: None,
            controller_manager: None,
            address,
            dir,
            authority,
            front_proxy_authority,
            controllers,
            api_port,
            etcd_ports,
        };
        plane.start();
        if controllers == Controllers::Running {
            let manager = plane.controller_manager_command().spawn();
            let account = "/api/v1/namespaces/default/serviceaccounts/default";
            manager.wait_until("the controllers", || plane.check(account));
            plane.controller_manager = Some(manager);
        }
        plane
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop(&self) {
        self.api_server.lock().take();
    }

    /// Starts the API server again, on the same port.
    pub fn start(&self) {
        self.stop();
        let process = self.api_server().spawn();
        process.wait_until("the API server", || self.check("/readyz"));
        *self.api_server.lock() = Some(process);
    }

    /// The API server, for signals.
    pub fn api_server_process(&self) -> MappedMutexGuard<'_, Process> {
        MutexGuard::map(self.api_server.lock(), |process| {
            process.as_mut().expect("the API server is stopped")
        })
    }

    /// kube-controller-manager. While it is paused, no workload gets a status.
    pub fn controllers(&self) -> &Process {
        self.controller_manager
            .as_ref()
            .expect("this control plane has no controllers")
    }

    /// Keeps every pod as it is until the guard is dropped.
    pub fn hold_node(&self) -> MutexGuard<'_, ()> {
        self.node
            .as_ref()
            .expect("this control plane has no simulated node")
            .hold()
    }

    /// Creates `PREFIX-N`, ready for pods.
    pub fn new_namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.create(&namespace(&name));
        if self.controllers == Controllers::Running {
            self.wait_exists(&object("v1", "ServiceAccount", &name, "default"));
        }
        name
    }

    /// Makes the pods that exist now and match a label selector behave as if they ran `image`.
    /// Waits until there is one.
    #[track_caller]
    pub fn steer_pods(&self, namespace: &str, selector: &str, image: &str) {
        node::steer(self, namespace, selector, image);
    }

    /// A kubeconfig that reaches this API server at `url` as another user. The group
    /// `system:masters` may do everything.
    pub fn kubeconfig_for(&self, url: &str, user: &str, group: Option<&str>) -> String {
        let issued = self.client_certificate(user, group);
        let credentials = json!({
            "client-certificate-data": BASE64_STANDARD.encode(issued.certificate),
            "client-key-data": BASE64_STANDARD.encode(issued.key),
        });
        kubeconfig(url, &self.authority, credentials)
    }

    pub fn client_certificate(&self, user: &str, group: Option<&str>) -> Issued {
        self.authority.client(user, group)
    }

    /// The kubeconfig of a new user who may do everything, and that user's requests.
    pub fn audited_user(&self) -> (String, AuditTrail) {
        let user = unique("user");
        let kubeconfig = self.kubeconfig_for(&self.url, &user, Some("system:masters"));
        (kubeconfig, AuditTrail::new(self.audit_log(), &user))
    }

    /// Signs the certificate that the API server shows to aggregated APIs.
    pub fn front_proxy_authority(&self) -> &Authority {
        &self.front_proxy_authority
    }

    pub fn port(&self) -> &Port {
        &self.api_port
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    fn api_server(&self) -> Invocation {
        // No controller makes default ServiceAccounts on a bare plane, or untaints the node.
        let unwanted_plugins = match self.controllers {
            Controllers::Running => "TaintNodesByCondition",
            Controllers::Absent => "TaintNodesByCondition,ServiceAccount",
        };
        let address = self.address;
        let real_nodes = !address.is_loopback();
        // The `kubernetes` Service cannot point at loopback.
        let reconciler = if real_nodes { "lease" } else { "none" };
        go_program(Tool::ApiServer, &self.dir).words(&format!(
            "--etcd-servers http://{etcd} --bind-address {address} --advertise-address {address}
             --secure-port {port} --endpoint-reconciler-type {reconciler} --cert-dir .
             --enable-aggregator-routing={real_nodes} --kubelet-preferred-address-types InternalIP
             --tls-cert-file server.crt --tls-private-key-file server.key
             --client-ca-file ca.crt --token-auth-file tokens.csv --authorization-mode RBAC
             --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key
             --service-account-issuer https://kubernetes.default.svc
             --requestheader-client-ca-file front-proxy-ca.crt
             --requestheader-allowed-names front-proxy-client
             --requestheader-username-headers X-Remote-User
             --requestheader-group-headers X-Remote-Group
             --requestheader-extra-headers-prefix X-Remote-Extra-
             --proxy-client-cert-file front-proxy.crt --proxy-client-key-file front-proxy.key
             --service-cluster-ip-range 10.96.0.0/16 --allow-privileged
             --disable-admission-plugins {unwanted_plugins} --enable-priority-and-fairness=false
             --audit-policy-file audit-policy.json --audit-log-path audit.log --audit-log-maxsize 4096",
            etcd = self.etcd_ports[0],
            port = self.api_port.address().port(),
        ))
    }

    fn controller_manager_command(&self) -> Invocation {
        go_program(Tool::ControllerManager, &self.dir).arg("--kubeconfig").arg(&self.kubeconfig).words(
            "--leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000
             --root-ca-file ca.crt --flex-volume-plugin-dir plugins
             --controllers *,-node-lifecycle-controller,-pod-garbage-collector-controller,-serviceaccount-token-controller",
        )
    }
}

impl Deref for ControlPlane {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Trades memory for CPU time, which tests are short of.
fn go_program(tool: Tool, dir: &Path) -> Invocation {
    tool.run("").current_dir(dir).env("GOGC", "300")
}

fn etcd(dir: &Path, [client, peer]: &[Port; 2], purpose: Purpose) -> Invocation {
    let skips_fsync = purpose == Purpose::Testing;
    go_program(Tool::Etcd, dir).words(&format!(
        "--data-dir etcd --unsafe-no-fsync={skips_fsync} --logger zap --log-level error
         --listen-client-urls http://{client} --advertise-client-urls http://{client}
         --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}
         --initial-cluster default=http://{peer}"
    ))
}

fn write_files(
    dir: &Path,
    authority: &Authority,
    front_proxy_authority: &Authority,
    address: Ipv4Addr,
    token: &str,
    purpose: Purpose,
) -> std::io::Result<()> {
    let unaudited: &[&str] = match purpose {
        Purpose::Testing => &[API_SERVER, ADMIN],
        Purpose::Measuring => &[API_SERVER],
    };
    let server = authority.server(&[&address.to_string(), "localhost", "10.96.0.1"]);
    let accounts = pki::new_key();
    let front_proxy = front_proxy_authority.client("front-proxy-client", None);
    [
        ("ca.crt", authority.certificate()),
        ("server.crt", server.certificate),
        ("server.key", server.key),
        ("accounts.pub", accounts.public_key_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("front-proxy-ca.crt", front_proxy_authority.certificate()),
        ("front-proxy.crt", front_proxy.certificate),
        ("front-proxy.key", front_proxy.key),
        (
            "tokens.csv",
            format!("{token},{ADMIN},{ADMIN},system:masters\n"),
        ),
        ("audit-policy.json", audit::policy(unaudited).to_string()),
        ("audit.log", String::new()),
    ]
    .into_iter()
    .try_for_each(|(name, content)| fs::write(dir.join(name), content))
}

fn kubeconfig(url: &str, authority: &Authority, credentials: Value) -> String {
    let ca = BASE64_STANDARD.encode(authority.certificate());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority-data": ca}}],
        "users": [{"name": "local", "user": credentials}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
    });
    scratch_file("kubeconfig", config.to_string())
}
