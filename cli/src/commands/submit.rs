//! `roadstead submit`, which wraps jobs in AppWrappers and creates them.

use std::time::Duration;

use anyhow::{Context, bail};
use http::{Method, StatusCode};
use roadstead_model::{
    api::batch::{self, PRIORITY_CLASS_LABELS, QUEUE_LABEL},
    kubernetes::{
        manifest::{Identity, text},
        workloads,
    },
};
use serde_json::{Value, json};

use super::wait::announce;
use crate::args::{self, Files, Global};
use crate::hub::Hub;
use crate::target::CommandTarget;
use crate::waiting::{self, Deadline, Generation};
use crate::{input, kinds, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each Job, TFJob, PyTorchJob, JobSet or RayJob becomes an AppWrapper of the same name. Beside one
job, other objects such as its ConfigMaps go into the same wrapper. An AppWrapper is sent as it is.

Examples:
  roadstead submit -f job.yaml --wait
  roadstead submit -f training.yaml --queue research --priority 10 -n team-a")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The queue. By default, the one that lists the namespace
    #[arg(long, value_parser = args::name)]
    queue: Option<String>,
    /// Higher goes first. The queue caps a tenant's, at 100 by default
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Instead, a WorkloadPriorityClass
    #[arg(long, value_name = "NAME", value_parser = args::name, conflicts_with = "priority")]
    priority_class: Option<String>,
    /// Wait until the job has completed, and fail if it fails
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = args::duration, requires = "wait")]
    timeout: Duration,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let objects = input::read(&self.files)?
            .into_iter()
            .map(|object| object.value);
        let mut wrappers = wrap(objects.collect())?;
        let hub = Hub::connect(global).await?;
        for wrapper in &mut wrappers {
            self.complete(
                wrapper,
                global.namespace.as_deref(),
                hub.default_namespace(),
            )?;
        }
        // All are sent as dry runs first, so that a mistake in the last does not leave the first
        // running.
        for wrapper in wrappers.iter().filter(|_| wrappers.len() > 1) {
            create(&hub, wrapper, true).await?;
        }
        let mut submitted = Vec::new();
        for wrapper in &wrappers {
            let created = create(&hub, wrapper, false).await?.print_warnings();
            let target = CommandTarget::of(hub.resource_for(&Identity::of(wrapper))?, &created);
            match kinds::job_status(&created)?.queue.as_str() {
                "" => output::line(&format!("{target} submitted"))?,
                queue => output::line(&format!("{target} submitted to queue {queue}"))?,
            }
            submitted.push((target, created));
        }
        let deadline = Deadline::after(self.timeout);
        for (target, created) in submitted.iter().filter(|_| self.wait) {
            let last =
                waiting::until_healthy(&hub, target, created, Generation::Latest, deadline).await?;
            announce(target, &last)?;
        }
        Ok(())
    }

    fn complete(
        &self,
        wrapper: &mut Value,
        asked: Option<&str>,
        usual: &str,
    ) -> anyhow::Result<()> {
        let metadata = &wrapper["metadata"];
        let is_map = |value: &Value| value.is_object() || value.is_null();
        if ![metadata, &metadata["labels"], &wrapper["spec"]]
            .into_iter()
            .all(is_map)
        {
            bail!(
                "{}: metadata, its labels and spec must be maps",
                Identity::of(wrapper)
            );
        }
        let namespace = match (text(&metadata["namespace"]), asked) {
            ("", asked) => asked.unwrap_or(usual),
            (own, Some(asked)) if own != asked => {
                bail!(
                    "{} names its namespace, and -n names {asked}",
                    Identity::of(wrapper)
                )
            }
            (own, _) => own,
        };
        wrapper["metadata"]["namespace"] = namespace.to_owned().into();
        if let Some(queue) = &self.queue {
            wrapper["metadata"]["labels"][QUEUE_LABEL] = queue.as_str().into();
        }
        if let Some(class) = &self.priority_class {
            wrapper["metadata"]["labels"][PRIORITY_CLASS_LABELS[0]] = class.as_str().into();
        }
        if let Some(priority) = self.priority {
            wrapper["spec"]["priority"] = priority.into();
        }
        Ok(())
    }
}

async fn create(
    hub: &Hub,
    wrapper: &Value,
    dry_run: bool,
) -> anyhow::Result<crate::hub::ApiResponse> {
    let identity = Identity::of(wrapper);
    let path = hub.resource_for(&identity)?.collection(identity.namespace);
    match hub.write(Method::POST, &path, wrapper, dry_run).await {
        Err(error) if error.has_code(StatusCode::CONFLICT) => bail!(
            "{identity} has been submitted before; run it again with `roadstead rerun {name} -n {namespace}`, or to change it, first run: roadstead delete appwrapper/{name} -n {namespace}",
            name = identity.name,
            namespace = identity.namespace
        ),
        answer => answer.with_context(|| format!("cannot submit {identity}")),
    }
}

fn wrap(objects: Vec<Value>) -> anyhow::Result<Vec<Value>> {
    let (mut wrappers, rest): (Vec<_>, Vec<_>) = objects
        .into_iter()
        .partition(|it| Identity::of(it).kind == batch::KIND);
    let (jobs, others): (Vec<_>, Vec<_>) = rest.into_iter().partition(workloads::runs_once);
    match (jobs.len(), others.first()) {
        (1, _) | (_, None) => {}
        (0, Some(other)) => bail!(
            "{} is not a job: submit takes a Job, TFJob, PyTorchJob, JobSet, RayJob or AppWrapper",
            Identity::of(other)
        ),
        (_, Some(other)) => bail!(
            "{} could belong to any of several jobs: submit them one by one",
            Identity::of(other)
        ),
    }
    wrappers.extend(jobs.into_iter().map(|job| wrapper_of(job, &others)));
    Ok(wrappers)
}

/// The wrapper is a v1beta1, because that version, unlike v1beta2, never runs a failed job again.
fn wrapper_of(job: Value, others: &[Value]) -> Value {
    let mut metadata = json!({});
    for field in ["name", "generateName", "namespace", "labels"] {
        if let Some(value) = job["metadata"].get(field) {
            metadata[field] = value.clone();
        }
    }
    let items: Vec<_> = [&job]
        .into_iter()
        .chain(others)
        .map(|it| json!({"generictemplate": it}))
        .collect();
    json!({
        "apiVersion": format!("{}/v1beta1", batch::CODEFLARE_GROUP),
        "kind": batch::KIND,
        "metadata": metadata,
        "spec": {"resources": {"GenericItems": items}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str, name: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
    }

    #[test]
    fn each_job_gets_a_wrapper_and_other_objects_need_exactly_one_job() {
        let kinds = [
            ("batch/v1", "Job"),
            ("kubeflow.org/v1", "TFJob"),
            ("kubeflow.org/v1", "PyTorchJob"),
            ("jobset.x-k8s.io/v1alpha2", "JobSet"),
            ("ray.io/v1", "RayJob"),
        ];
        let jobs = kinds.map(|(version, kind)| object(version, kind, &kind.to_lowercase()));
        let wrappers = wrap(jobs.to_vec()).unwrap();
        assert_eq!(wrappers.len(), 5);
        assert_eq!(wrappers[4]["metadata"]["name"], "rayjob");

        let settings = object("v1", "ConfigMap", "settings");
        let together = wrap(vec![settings.clone(), jobs[0].clone()]).unwrap();
        assert_eq!(
            together[0]["spec"]["resources"]["GenericItems"][1]["generictemplate"],
            settings
        );
        let refusal = |objects| wrap(objects).unwrap_err().to_string();
        assert!(refusal(vec![settings.clone()]).contains("is not a job"));
        assert!(refusal(vec![settings, jobs[0].clone(), jobs[1].clone()]).contains("several jobs"));
    }
}
