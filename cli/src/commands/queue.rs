//! `roadstead queue`, which shows each queue's usage and the jobs that wait.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use jiff::Timestamp;
use roadstead_model::{
    api::batch::{Order, Queue, Resources, Stage, WrapperSpec, WrapperStatus},
    kubernetes::manifest::Identity,
};
use serde::Serialize;
use serde_json::Value;

use crate::args::{self, Global};
use crate::hub::{self, Hub, Query};
use crate::kinds::job_status;
use crate::output::{self, Cell, Format, Screen, Table, Text};
use crate::typed;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Positions are estimates, among the jobs that you may see: by priority, then by how many jobs each user
has ahead, then by age. A job that is suspended or backing off has none. A queue's share is what it
borrows, in thousandths of its cohort's quota, over its weight.

Examples:
  roadstead queue
  roadstead queue research -o json")]
pub struct Args {
    /// Show only this queue
    #[arg(value_name = "QUEUE", value_parser = args::name)]
    name: Option<String>,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Overview {
    queues: Vec<QueueUse>,
    waiting: Vec<Waiting>,
}

#[derive(Serialize)]
struct QueueUse {
    name: String,
    hold: bool,
    admitted: usize,
    waiting: usize,
    quota: Resources,
    used: Resources,
    cohort: String,
    borrowed: Resources,
    share: i64,
    flavors: Vec<FlavorUse>,
    /// The jobs that hold quota on a cluster that is unreachable.
    stranded: Vec<Stranded>,
}

#[derive(Serialize)]
struct FlavorUse {
    name: String,
    quota: Resources,
    used: Resources,
}

#[derive(Serialize)]
struct Stranded {
    namespace: String,
    name: String,
    cluster: String,
    holds: Resources,
}

#[derive(Serialize)]
struct Waiting {
    queue: String,
    position: Option<usize>,
    namespace: String,
    name: String,
    priority: i32,
    submitted: Timestamp,
    reason: String,
    message: String,
}

struct ListedJob {
    namespace: String,
    name: String,
    priority: i32,
    status: WrapperStatus,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let name = self.name.as_deref().unwrap_or_default();
        let queues = Query::named(hub.resource("queues")?, "", name);
        let queues = match hub.try_list(queues, typed::read::<Queue>).await {
            // Such a user still sees their own jobs.
            Err(error) if hub::is_forbidden(&error) => Vec::new(),
            listed => listed?,
        };
        let mut fields = "status.state!=Completed".to_owned();
        if !name.is_empty() {
            fields += &format!(",status.roadstead.queue={name}");
        }
        let wrappers = hub.resource("appwrappers")?;
        let in_namespace = |namespace| Query {
            fields: &fields,
            ..Query::all(wrappers, namespace)
        };
        let own = global.namespace.as_deref();
        let jobs = match hub.try_list(in_namespace(""), listed_job).await {
            Err(error) if hub::is_forbidden(&error) => {
                hub.try_list(
                    in_namespace(own.unwrap_or(hub.default_namespace())),
                    listed_job,
                )
                .await?
            }
            listed => listed?,
        };
        if queues.is_empty() && jobs.is_empty() && !name.is_empty() {
            bail!("there is no queue named {name} that you may see");
        }
        // Only someone with rights over the whole hub may read cohorts.
        let cohorts = hub.try_list(Query::all(hub.resource("cohorts")?, ""), |_| Ok(()));
        let sees_all_jobs = match cohorts.await {
            Err(error) if hub::is_forbidden(&error) => false,
            listed => listed.map(|_| true)?,
        };
        let mut overview = Overview::of(queues, jobs, sees_all_jobs);
        overview
            .waiting
            .retain(|job| own.is_none_or(|own| job.namespace == own));
        match self.output {
            Some(format) => format.print(&overview),
            None => overview.print(),
        }
    }
}

fn listed_job(wrapper: &Value) -> anyhow::Result<ListedJob> {
    let (identity, status) = (Identity::of(wrapper), job_status(wrapper)?);
    Ok(ListedJob {
        namespace: identity.namespace.into(),
        name: identity.name.into(),
        priority: (status.priority).unwrap_or(typed::spec::<WrapperSpec>(wrapper)?.priority),
        status,
    })
}

impl QueueUse {
    fn without_jobs(
        Queue {
            metadata,
            spec,
            status,
            ..
        }: &Queue,
    ) -> Self {
        let flavors = spec.flavors.iter().map(|flavor| FlavorUse {
            name: flavor.name.clone(),
            quota: flavor.quota.clone(),
            used: status
                .flavors
                .get(&flavor.name)
                .cloned()
                .unwrap_or_default(),
        });
        Self {
            name: metadata.name.clone(),
            hold: spec.hold,
            admitted: 0,
            waiting: 0,
            quota: spec.total_quota(),
            used: Resources::default(),
            cohort: spec.cohort.clone(),
            borrowed: status.borrowed.clone(),
            share: status.share,
            flavors: flavors.collect(),
            stranded: Vec::new(),
        }
    }
}

/// For example `cpu 3/8, pods 2`.
fn used_of_quota(used: &Resources, quota: &Resources) -> String {
    let names: BTreeSet<_> = quota
        .iter()
        .chain(used.iter())
        .map(|(name, _)| name)
        .collect();
    let each = names.into_iter().map(|name| match quota.find(name) {
        Some(limit) => format!("{name} {}/{limit}", used.get(name)),
        None => format!("{name} {}", used.get(name)),
    });
    Vec::from_iter(each).join(", ")
}

impl Overview {
    /// Usage is summed from the jobs, because a queue's status can lag behind them. Only the status
    /// counts other tenants' jobs.
    fn of(all_queues: Vec<Queue>, jobs: Vec<ListedJob>, sees_all_jobs: bool) -> Self {
        let unused = all_queues
            .iter()
            .map(|it| (it.metadata.name.clone(), QueueUse::without_jobs(it)));
        let mut queues: BTreeMap<_, _> = unused.collect();
        let strict = all_queues
            .iter()
            .filter(|it| it.spec.order == Order::Strict);
        let jobs = in_order(jobs, &strict.map(|it| &*it.metadata.name).collect());
        let (mut waiting, mut positions) = (Vec::new(), BTreeMap::<_, usize>::new());
        for ListedJob {
            namespace,
            name,
            priority,
            status,
        } in jobs
        {
            let waits = matches!(
                status.stage,
                Stage::Queued | Stage::Suspended | Stage::Provisioning | Stage::Stopping
            );
            if let Some(queue) = queues.get_mut(&status.queue) {
                queue.waiting += usize::from(waits && status.quota_reservation().is_none());
                queue.admitted += usize::from(status.quota_reservation().is_some());
                status
                    .quota_reservation()
                    .into_iter()
                    .for_each(|reservation| queue.used.add(reservation, 1));
                if let Some(run) = status.run.as_ref().filter(|run| run.unreachable)
                    && let Some(holds) = run.quota_reservation.clone()
                {
                    let (namespace, name, cluster) =
                        (namespace.clone(), name.clone(), run.cluster.clone());
                    queue.stranded.push(Stranded {
                        namespace,
                        name,
                        cluster,
                        holds,
                    });
                }
            }
            if waits {
                let position = positions.entry(status.queue.clone()).or_default();
                *position += 1;
                let health = status.health(true, 0);
                waiting.push(Waiting {
                    position: is_in_line(&status).then_some(*position),
                    queue: status.queue,
                    namespace,
                    name,
                    priority,
                    submitted: status.submitted,
                    reason: health.reason,
                    message: health.message,
                });
            }
        }
        for (queue, stored) in queues
            .values_mut()
            .zip(&all_queues)
            .filter(|_| !sees_all_jobs)
        {
            queue.used.raise_to(&stored.status.used);
            queue.admitted = queue.admitted.max(stored.status.admitted);
            queue.waiting = queue.waiting.max(stored.status.waiting);
        }
        Self {
            queues: queues.into_values().collect(),
            waiting,
        }
    }

    fn print(&self) -> anyhow::Result<()> {
        let has_cohorts = self.queues.iter().any(|it| !it.cohort.is_empty());
        let columns = [
            "queue",
            "admitted",
            "waiting",
            "used/quota",
            "cohort",
            "borrowed",
            "share",
        ];
        let width = if has_cohorts { columns.len() } else { 4 };
        let mut queues = Table::new(columns.into_iter().take(width));
        let mut stranded = Table::new(["queue", "job", "unreachable cluster", "stranded quota"]);
        for queue in &self.queues {
            let is_in_cohort = !queue.cohort.is_empty();
            let cells = [
                format!(
                    "{}{}",
                    queue.name,
                    if queue.hold { " (on hold)" } else { "" }
                ),
                queue.admitted.to_string(),
                queue.waiting.to_string(),
                used_of_quota(&queue.used, &queue.quota),
                queue.cohort.clone(),
                queue.borrowed.to_string(),
                if is_in_cohort {
                    queue.share.to_string()
                } else {
                    String::new()
                },
            ];
            queues.row(cells.iter().take(width).map(|it| Cell::or_dash(it)));
            for flavor in &queue.flavors {
                let cells = [
                    format!("  {}", flavor.name),
                    String::new(),
                    String::new(),
                    used_of_quota(&flavor.used, &flavor.quota),
                ];
                queues.row(
                    cells
                        .into_iter()
                        .chain(std::iter::repeat(String::new()))
                        .take(width)
                        .map(Cell::from),
                );
            }
            for job in &queue.stranded {
                let cells = [
                    queue.name.clone(),
                    format!("{}/{}", job.namespace, job.name),
                    job.cluster.clone(),
                    job.holds.to_string(),
                ];
                stranded.row(cells.map(Cell::from));
            }
        }
        let mut jobs = Table::new([
            "queue",
            "position",
            "job",
            "priority",
            "age",
            "why it waits",
        ]);
        for job in &self.waiting {
            jobs.row([
                Cell::or_dash(&job.queue),
                Cell::or_dash(&job.position.map(|it| it.to_string()).unwrap_or_default()),
                format!("{}/{}", job.namespace, job.name).into(),
                job.priority.to_string().into(),
                output::age(Some(job.submitted), Timestamp::now()).into(),
                job.message.as_str().into(),
            ]);
        }
        let mut text = Text::new(Screen::stdout());
        if !queues.is_empty() {
            text.table(&queues);
            text.blank();
        }
        if !stranded.is_empty() {
            text.table(&stranded);
            text.line("`roadstead move --from CLUSTER` frees that quota, and the jobs may then run twice.");
            text.blank();
        }
        match jobs.is_empty() {
            true => text.line("No job is waiting."),
            false => text.table(&jobs),
        }
        text.print()
    }
}

fn is_in_line(status: &WrapperStatus) -> bool {
    status.stage == Stage::Queued && status.not_before.is_none() && !status.queue.is_empty()
}

/// The hub weighs users by their recent use, which it does not publish. Their counts of jobs stand
/// in for that.
fn in_order(mut jobs: Vec<ListedJob>, strict_queues: &BTreeSet<&str>) -> Vec<ListedJob> {
    jobs.sort_by_cached_key(|job| (is_in_line(&job.status), job.status.rank(job.priority)));
    let mut counts = BTreeMap::<_, usize>::new();
    let keyed = jobs.into_iter().map(|job| {
        let status = &job.status;
        let count = counts
            .entry((status.queue.clone(), status.user.clone()))
            .or_default();
        let takes_turns = is_in_line(status) && !strict_queues.contains(&*status.queue);
        let ahead = if takes_turns { *count } else { 0 };
        *count += usize::from(takes_turns || status.quota_reservation().is_some());
        let (priority, age) = status.rank(job.priority);
        (
            (
                status.queue.clone(),
                !is_in_line(status),
                priority,
                ahead,
                age,
            ),
            job,
        )
    });
    let mut keyed = Vec::from_iter(keyed);
    keyed.sort_by(|(one, _), (other, _)| one.cmp(other));
    keyed.into_iter().map(|(_, job)| job).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colleagues_job_is_not_shown_behind_a_sweep() {
        for (strict, expected) in [("other", ["a1", "b1", "a2"]), ("q", ["a1", "a2", "b1"])] {
            let jobs = ["a1", "a2", "b1"]
                .into_iter()
                .zip(0..)
                .map(|(name, second)| ListedJob {
                    namespace: "team".into(),
                    name: name.into(),
                    priority: 0,
                    status: WrapperStatus {
                        user: name[..1].into(),
                        ..WrapperStatus::new("q".into(), Timestamp::from_second(second).unwrap())
                    },
                });
            let jobs = in_order(jobs.collect(), &[strict].into());
            assert_eq!(Vec::from_iter(jobs.iter().map(|it| &it.name)), expected);
        }
    }
}
