//! `roadstead token`, which creates, lists, rotates and revokes AccessTokens.

use std::time::Duration;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::{Method, StatusCode};
use jiff::Timestamp;
use roadstead_model::{
    api::access_token::{
        self, AccessToken, AccessTokenSpec, AccessTokenStatus, Role, TokenRotation,
    },
    kubernetes::meta,
};
use serde_json::{Value, json};

use crate::args::{self, Global};
use crate::hub::{self, Hub, Query, Resource};
use crate::output::{self, Cell, Format, Screen, Table};
use crate::typed;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a token, and print only that. The hub cannot show it again
    Create(Create),
    /// List the tokens, with their roles and scopes
    #[command(after_help = "Examples:\n  roadstead token list")]
    List {
        /// Print the objects instead of a table
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Give a token a new secret and a new lifetime, and print only that
    #[command(
        after_help = "Examples:\n  roadstead token rotate ci\n  roadstead token rotate ci --overlap 0"
    )]
    Rotate {
        #[arg(value_parser = args::name)]
        name: String,
        /// How much longer the earlier secret works
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = args::duration)]
        overlap: Duration,
        /// What to print
        #[arg(short, long, value_name = "FORMAT", default_value = "token")]
        output: Shape,
    },
    /// Revoke tokens. Their open watches end
    #[command(after_help = "Examples:\n  roadstead token revoke alice ci")]
    Revoke {
        #[arg(value_name = "NAME", required = true, value_parser = args::name)]
        names: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With none of --cluster, --cluster-set and --tenant, the role holds over the whole hub.

Examples:
  roadstead token create on-call --role viewer --logs
  roadstead token create ci --role editor --tenant shop --ttl 90d
  roadstead token create alice --role editor --tenant shop -o kubeconfig > alice.kubeconfig")]
pub struct Create {
    /// Who or what will use it. The audit log shows this name
    #[arg(value_parser = args::name)]
    name: String,
    /// A viewer reads all but Secrets' values, an editor also delivers, and an admin also manages
    #[arg(long, value_parser = role(), required_unless_present = "no_role")]
    role: Option<Role>,
    /// The token has only the RoleGrants that name it
    #[arg(long, conflicts_with_all = ["role", "clusters", "cluster_sets", "tenants", "logs", "approve"])]
    no_role: bool,
    /// Rights over this cluster and its works. Can be repeated
    #[arg(long = "cluster", value_name = "NAME", value_parser = args::name)]
    clusters: Vec<String>,
    /// Rights over whichever clusters are in this set. Can be repeated
    #[arg(long = "cluster-set", value_name = "NAME", value_parser = args::name)]
    cluster_sets: Vec<String>,
    /// Rights over the placements and replica sets in this namespace. Can be repeated
    #[arg(long = "tenant", value_name = "NAMESPACE", value_parser = args::name)]
    tenants: Vec<String>,
    /// Lets a viewer read pods' logs too, as an editor may
    #[arg(long)]
    logs: bool,
    /// Lets a viewer or an editor approve revisions too, as an admin may
    #[arg(long)]
    approve: bool,
    /// How long the token is valid
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = args::positive_duration)]
    ttl: Duration,
    /// The token is valid until it is revoked
    #[arg(long, conflicts_with = "ttl")]
    no_expiry: bool,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "token")]
    output: Shape,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Shape {
    Token,
    Kubeconfig,
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::as_str))
        .try_map(|word| serde_json::from_value(word.into()))
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        // Ignoring it would give a wider token than its user may have meant.
        if matches!(self, Self::Create(_)) && global.namespace.is_some() {
            return Err(args::Usage(
                "-n does not narrow a token; use --tenant or --cluster".into(),
            )
            .into());
        }
        let hub = Hub::connect(global).await?;
        let tokens = hub.resource("AccessToken")?;
        match self {
            Self::Create(create) => create.run(global, &hub, tokens).await,
            Self::List { output } => list(&hub, tokens, output).await,
            Self::Rotate {
                name,
                overlap,
                output,
            } => {
                let address = output.address(global, &hub).await?;
                let path = tokens.path("", &name);
                let token = hub
                    .get(&path)
                    .await?
                    .with_context(|| format!("there is no token named {name}"))?;
                let spec: AccessTokenSpec = typed::spec(&token)?;
                let rotation = TokenRotation {
                    overlap_seconds: overlap.as_secs().try_into()?,
                };
                let path = format!("{path}/{}", access_token::ROTATE_SUBRESOURCE);
                let answer = hub.send(Method::POST, &path, &json!(rotation)).await?;
                output.print(&spec, &typed::read(&answer.object)?, address)
            }
            Self::Revoke { names } => revoke(&hub, tokens, &names).await,
        }
    }
}

impl Create {
    async fn run(self, global: &Global, hub: &Hub, tokens: &Resource) -> anyhow::Result<()> {
        let address = self.output.address(global, hub).await?;
        let spec = AccessTokenSpec {
            role: self.role,
            clusters: self.clusters.into_iter().collect(),
            cluster_sets: self.cluster_sets.into_iter().collect(),
            tenants: self.tenants.into_iter().collect(),
            logs: self.logs,
            approve: self.approve,
            ttl_seconds: (!self.no_expiry).then(|| self.ttl.as_secs().max(1)),
        };
        let object = json!({"apiVersion": meta::API_VERSION, "kind": tokens.kind, "metadata": {"name": self.name}, "spec": spec});
        let answer = hub
            .write(Method::POST, &tokens.collection(""), &object, false)
            .await?;
        let status: AccessTokenStatus = typed::status(&answer.print_warnings())?;
        self.output.print(&spec, &status, address)?;
        if spec.role >= Some(Role::Editor)
            && spec.tenants.is_empty()
            && !spec.cluster_sets.is_empty()
        {
            output::note(
                "This token can write single clusters' works. To roll out with --cluster-selector, it needs --tenant.",
            );
        }
        if Screen::stderr().is_terminal() {
            let until = status
                .expiration_time
                .map_or("it is revoked".into(), |time| time.to_string());
            output::note(&format!(
                "{} is {} over {} until {until}.",
                self.name,
                self.role.map_or("given a role", Role::as_str),
                spec.scope()
            ));
        }
        Ok(())
    }
}

impl Shape {
    /// Call it before a secret is made, since a failure afterwards would lose that.
    async fn address(self, global: &Global, hub: &Hub) -> anyhow::Result<Option<Value>> {
        match self {
            Self::Kubeconfig => own_address(global, hub).await,
            Self::Token => Ok(None),
        }
    }

    fn print(
        self,
        spec: &AccessTokenSpec,
        status: &AccessTokenStatus,
        address: Option<Value>,
    ) -> anyhow::Result<()> {
        let bearer = status
            .token
            .as_ref()
            .context("the hub's answer holds no token")?;
        if matches!(self, Self::Token) {
            return output::line(bearer);
        }
        let mut config = access_token::kubeconfig(&status.hub_url, &status.ca_bundle, bearer);
        if let Some(address) = address {
            config["clusters"][0]["cluster"] = address;
        }
        // Otherwise the user's first command would go to a namespace in which they have no rights.
        if let Some(tenant) = spec.tenants.first() {
            config["contexts"][0]["context"]["namespace"] = tenant.as_str().into();
        }
        Format::Yaml.print(&config)
    }
}

/// A kubeconfig's `cluster` for the way that this command reached the hub. `None` if that was
/// through a management cluster, where the hub's tokens mean nothing.
async fn own_address(global: &Global, hub: &Hub) -> anyhow::Result<Option<Value>> {
    let version = hub.get("/version").await?.unwrap_or_default();
    if version["roadsteadVersion"].is_null() {
        return Ok(None);
    }
    let (config, _) = hub::load_config(global).await?;
    let mut cluster = json!({"server": config.cluster_url.to_string().trim_end_matches('/')});
    if let Some(roots) = config.root_cert {
        let pem: String = roots.iter().map(|der| pem_certificate(der)).collect();
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
    }
    if let Some(name) = config.tls_server_name {
        cluster["tls-server-name"] = name.into();
    }
    Ok(Some(cluster))
}

fn pem_certificate(der: &[u8]) -> String {
    let lines: Vec<_> = der
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line))
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        lines.join("\n")
    )
}

async fn list(hub: &Hub, tokens: &Resource, format: Option<Format>) -> anyhow::Result<()> {
    let objects = hub.list(Query::all(tokens, ""), |object| object).await?;
    if let Some(format) = format {
        return format.print_list(objects);
    }
    let mut table = Table::new(["NAME", "ROLE", "EXPIRES", "SCOPE"]);
    for object in &objects {
        let AccessToken {
            metadata,
            spec,
            status,
            ..
        } = typed::read(object)?;
        let expires = match status.expiration_time {
            None => "never".into(),
            Some(time) if time <= Timestamp::now() => "expired".into(),
            Some(time) => time.to_string(),
        };
        let role = spec.role.map(Role::as_str).unwrap_or_default();
        table.row([&metadata.name, role, &expires, &spec.scope()].map(Cell::or_dash));
    }
    table.flush()
}

/// An unknown name is reported at the end, so that the tokens after it are still revoked.
async fn revoke(hub: &Hub, tokens: &Resource, names: &[String]) -> anyhow::Result<()> {
    let mut unknown = Vec::new();
    for name in names {
        match hub
            .send(Method::DELETE, &tokens.path("", name), &json!({}))
            .await
        {
            Ok(_) => output::line(&format!("token {name} revoked"))?,
            Err(error) if error.has_code(StatusCode::NOT_FOUND) => unknown.push(name.as_str()),
            Err(error) => return Err(error.into()),
        }
    }
    anyhow::ensure!(
        unknown.is_empty(),
        "there is no token named {}",
        unknown.join(" or ")
    );
    Ok(())
}
