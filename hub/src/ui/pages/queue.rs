//! Queues: use against quota, and why each job waits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use askama::{Template, filters::HtmlSafe};
use axum::{Extension, extract::Path};
use roadstead_model::api::{
    batch::{QueueSpec, Resources, Stage, WrapperStatus},
    health::{Health, HealthState},
};

use crate::{
    auth::Grant,
    kinds::{Queues, Works, Wrappers},
    store::{Record, Store},
    ui::{
        filter::{Filter, Pager},
        frame::{Page, PageError},
        links::{self, Link},
        parts::*,
        user::DashboardUser,
    },
};

const CARDS_PER_PAGE: usize = 24;
const ROWS_PER_PAGE: usize = 50;

#[derive(Default)]
struct QueueView {
    name: String,
    /// `None` for a tenant whose jobs are in a queue that does not list it.
    spec: Option<QueueSpec>,
    /// The user may see the spec, but this hub cannot read it.
    is_unreadable: bool,
    /// Summed from the jobs, because the queue's status can lag behind them.
    used: Resources,
    /// In the order in which they are considered for admission.
    waiting: Vec<Job>,
    /// Those that run or have failed, the worst first.
    others: Vec<Job>,
    admitted: usize,
}

struct Job {
    record: Arc<Record>,
    status: WrapperStatus,
    health: Health,
    priority: i32,
    requests: Resources,
    /// None for one that is suspended or backing off.
    position: Option<usize>,
    work: Option<Link>,
}

impl Job {
    fn unreadable(record: Arc<Record>) -> Self {
        Self {
            record,
            status: WrapperStatus::default(),
            health: Health::new(HealthState::Unknown, UNREADABLE, UNREADABLE_MESSAGE),
            priority: 0,
            requests: Resources::default(),
            position: None,
            work: None,
        }
    }

    fn of(record: Arc<Record>, status: WrapperStatus, works: Option<&Grant>) -> Self {
        let requirements = Wrappers::requirements_of(&record);
        let run = status.run.as_ref();
        let run = run.filter(|run| works.is_some_and(|it| it.covers_cluster(&run.cluster)));
        Self {
            health: match &requirements {
                Some(requirements) => status.health(requirements.needs.completes, 0),
                None => Health::new(HealthState::Unknown, UNREADABLE, UNREADABLE_MESSAGE),
            },
            priority: (status
                .priority
                .or(requirements.as_ref().map(|it| it.priority)))
            .unwrap_or_default(),
            requests: requirements
                .map(|requirements| requirements.needs.total())
                .unwrap_or_default(),
            position: None,
            work: run.map(|run| Link::new(&run.cluster, links::work(&run.cluster, &run.work))),
            status,
            record,
        }
    }

    fn waits(&self) -> bool {
        use Stage::*;
        matches!(
            self.status.stage,
            Queued | Suspended | Provisioning | Stopping
        )
    }

    fn is_eligible(&self) -> bool {
        self.status.stage == Stage::Queued && self.status.not_before.is_none()
    }

    fn requests(&self) -> String {
        let each = self.requests.iter();
        let each = each.map(|(name, quantity)| format!("{name} {}", amount(name, quantity)));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// The queues by name. Jobs that are in no queue are under the empty name.
async fn read(
    user: &DashboardUser,
    only: Option<String>,
) -> Result<BTreeMap<String, QueueView>, PageError> {
    user.require_list_grant::<Wrappers>("").await?;
    let specs = user.records::<Queues>("").await?;
    let jobs = user.records::<Wrappers>("").await?;
    let works = user.list_grant::<Works>("").await?;
    let gather = move |_: &Store| {
        let is_wanted = |name: &str| only.as_ref().is_none_or(|only| only == name);
        let mut queues: BTreeMap<String, QueueView> = BTreeMap::new();
        for record in specs.iter().filter(|it| is_wanted(&it.key().name)) {
            let queue = queues.entry(record.key().name.to_string()).or_default();
            queue.spec = record.read_spec::<Queues>().ok();
            queue.is_unreadable = queue.spec.is_none();
        }
        for record in jobs {
            let job = match record.read_status::<Wrappers>() {
                Ok(status) if !is_wanted(&status.queue) || status.stage == Stage::Completed => {
                    continue;
                }
                Ok(status) => Job::of(record, status, works.as_ref()),
                // Its queue is unknown, so it is listed with the jobs that are in none.
                Err(_) => Job::unreadable(record),
            };
            queues.entry(job.status.queue.clone()).or_default().add(job);
        }
        for (name, queue) in &mut queues {
            queue.name.clone_from(name);
            queue.sort();
        }
        queues
    };
    user.scan(gather).await
}

impl QueueView {
    fn add(&mut self, job: Job) {
        if let Some(reservation) = job.status.quota_reservation() {
            self.used.add(reservation, 1);
            self.admitted += 1;
        }
        match job.waits() {
            true => self.waiting.push(job),
            false => self.others.push(job),
        }
    }

    fn sort(&mut self) {
        self.others.sort_by_key(|job| job.health.state);
        let waiting = &mut self.waiting;
        waiting.sort_by_key(|job| (!job.is_eligible(), job.status.rank(job.priority)));
        for (index, job) in waiting.iter_mut().enumerate() {
            job.position = (job.is_eligible() && !self.name.is_empty()).then_some(index + 1);
        }
    }

    fn href(&self) -> String {
        links::queue(&self.name)
    }

    fn is_held(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.hold)
    }

    fn reasons(&self) -> BTreeMap<&str, usize> {
        let mut reasons = BTreeMap::new();
        for job in &self.waiting {
            *reasons.entry(job.health.reason.as_str()).or_default() += 1;
        }
        reasons
    }

    fn meters(&self) -> QuotaMeters {
        let quota = (self.spec.as_ref().map(QueueSpec::total_quota)).unwrap_or_default();
        let names = quota.iter().chain(self.used.iter()).map(|(name, _)| name);
        let meter = |name: &str| {
            let (used, limit) = (self.used.get(name), quota.get(name));
            let free = (limit.nanos() - used.nanos()).max(0) as f64;
            let shares = [("Used", used.nanos() as f64), ("Idle", free)];
            QuotaMeter {
                resource: name.to_owned(),
                used: amount(name, used),
                quota: (quota.lists(name)).then(|| (amount(name, limit), Bar::of(shares))),
                is_full: quota.lists(name) && used >= limit,
            }
        };
        let mut meters: Vec<_> = BTreeSet::from_iter(names).into_iter().map(meter).collect();
        meters.sort_by_key(|meter| meter.quota.is_none());
        QuotaMeters { meters }
    }
}

#[derive(Template)]
#[template(path = "parts/meters.html")]
struct QuotaMeters {
    meters: Vec<QuotaMeter>,
}

struct QuotaMeter {
    resource: String,
    used: String,
    quota: Option<(String, Bar)>,
    is_full: bool,
}

/// A page of waiting jobs.
#[derive(Template)]
#[template(path = "parts/waiting.html")]
struct Waiting<'a> {
    jobs: &'a [Job],
}

impl HtmlSafe for QuotaMeters {}
impl HtmlSafe for Waiting<'_> {}

#[derive(Template)]
#[template(path = "queues.html")]
struct QueuesPage<'a> {
    queues: &'a [QueueView],
    pager: Pager,
    /// The first of the jobs that are in no queue.
    unqueued: Waiting<'a>,
    more_unqueued: usize,
}

pub async fn list(
    Extension(user): Extension<DashboardUser>,
    filter: Filter,
) -> Result<Page, PageError> {
    let mut queues = read(&user, None).await?;
    let mut unqueued = queues.remove("").unwrap_or_default().waiting;
    let mut queues: Vec<_> = queues.into_values().collect();
    queues.sort_by_key(|queue| queue.waiting.is_empty());
    let pager = filter.pager(links::QUEUES, queues.len(), CARDS_PER_PAGE);
    let list = QueuesPage {
        queues: &queues[pager.shown.clone()],
        pager,
        more_unqueued: cut(&mut unqueued, ROWS_PER_PAGE),
        unqueued: Waiting { jobs: &unqueued },
    };
    Ok(Page::new(links::QUEUES, "Queues", &list))
}

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    queue: &'a QueueView,
    waiting: Waiting<'a>,
    pager: Pager,
    more_others: usize,
}

pub async fn page(
    Extension(user): Extension<DashboardUser>,
    Path(name): Path<String>,
    filter: Filter,
) -> Result<Page, PageError> {
    let queue = read(&user, Some(name.clone())).await?.remove(&name);
    let mut queue = queue.ok_or_else(|| PageError::not_found("queue"))?;
    let pager = filter.pager(&queue.href(), queue.waiting.len(), ROWS_PER_PAGE);
    let page = QueuePage {
        more_others: cut(&mut queue.others, ROWS_PER_PAGE),
        waiting: Waiting {
            jobs: &queue.waiting[pager.shown.clone()],
        },
        queue: &queue,
        pager,
    };
    Ok(Page::new(links::QUEUES, name, &page))
}
