use super::*;

const GRACE: Duration = Duration::from_secs(30);

/// A cluster that joined at second 0, with a clock that the test moves.
struct Story {
    start: Instant,
    contact: Contact,
    status: ClusterStatus,
    accepted: bool,
}

impl Story {
    fn joined() -> Self {
        let start = Instant::now();
        Self {
            start,
            contact: Contact::new(start),
            status: joined(ClusterStatus::default(), Timestamp::UNIX_EPOCH),
            accepted: true,
        }
    }

    fn connected() -> Self {
        let mut story = Self::joined();
        story.contact.connect();
        story.catch_up();
        story.heartbeat(0, "");
        assert_eq!(story.reason_at(0), "Connected");
        story
    }

    fn at(&self, second: u32) -> Moment {
        Moment {
            instant: self.start + Duration::from_secs(second.into()),
            time: Timestamp::from_second(second.into()).unwrap(),
        }
    }

    fn catch_up(&mut self) {
        self.contact
            .advance(|p| (p.hub_caught_up, p.agent_caught_up) = (true, true));
    }

    fn heartbeat(&mut self, second: u32, error: &str) -> bool {
        let now = self.at(second);
        self.contact.heartbeat(now.time, error.into(), now, GRACE)
    }

    fn reason_at(&mut self, second: u32) -> &str {
        let stored = Stored {
            generation: 1,
            accepted: self.accepted,
            status: &self.status,
        };
        self.status = self.contact.status(&stored, self.at(second), GRACE);
        &self.status.health.reason
    }

    fn condition(&self, r#type: &str) -> (ConditionStatus, &str) {
        let found = find_condition(&self.status.conditions, r#type).unwrap();
        (found.status, &found.reason)
    }
}

#[test]
fn heartbeats_of_a_settled_cluster_change_nothing() {
    let mut story = Story::connected();
    let settled = story.status.clone();
    for second in [10, 20, 30, 40] {
        assert!(!story.heartbeat(second, ""));
        story.reason_at(second);
        assert_eq!(story.status, settled);
    }
}

#[test]
fn the_grace_period_counts_from_the_loss() {
    let mut story = Story::connected();
    story.contact.disconnect(story.at(9), GRACE);
    assert_eq!(
        story.contact.deadline(story.at(9).instant, GRACE),
        Some(story.at(39).instant)
    );
    assert_eq!(story.reason_at(38), "Connected");
    assert_eq!(story.reason_at(39), "ClusterUnreachable");
    assert_eq!(story.status.health.last_contact, Some(story.at(9).time));
    assert_eq!(story.contact.deadline(story.at(39).instant, GRACE), None);
}

#[test]
fn closing_a_stream_that_was_long_silent_revives_nothing() {
    let mut story = Story::connected();
    story.contact.disconnect(story.at(50), GRACE);
    assert_eq!(story.reason_at(50), "ClusterUnreachable");
}

#[test]
fn a_cluster_returns_only_once_its_works_are_checked() {
    let mut story = Story::connected();
    story.reason_at(60);
    story.contact.connect();
    story.heartbeat(61, "");
    story
        .contact
        .advance(|progress| progress.agent_caught_up = true);
    assert_eq!(story.reason_at(61), "ClusterUnreachable");
    story.catch_up();
    assert_eq!(story.reason_at(62), "Connected");
    assert_eq!(story.status.health.last_contact, None);
}

#[test]
fn a_lost_api_server_is_told_from_a_lost_agent() {
    let mut story = Story::connected();
    story.heartbeat(20, "refused");
    assert_eq!(story.reason_at(29), "Connected");
    assert_eq!(story.reason_at(30), "ClusterUnreachable");
    let expected = (
        ConditionStatus::False,
        "ManagedClusterKubeAPIServerUnavailable",
    );
    assert_eq!(story.condition(condition::AVAILABLE), expected);

    let lost = story.status.clone();
    story.heartbeat(40, "timed out");
    story.reason_at(40);
    assert_eq!(story.status, lost);

    story.reason_at(70);
    let expected = (ConditionStatus::Unknown, "ManagedClusterLeaseUpdateStopped");
    assert_eq!(story.condition(condition::AVAILABLE), expected);
    assert_eq!(story.status.health.since, lost.health.since);
}

#[test]
fn a_restarted_hub_grants_a_new_grace_period_and_revives_nothing() {
    let mut story = Story::connected();
    let before = story.status.clone();
    story.contact = Contact::new(story.at(1000).instant);
    story.reason_at(1029);
    assert_eq!(story.status, before);
    assert_eq!(story.reason_at(1030), "ClusterUnreachable");
    story.contact = Contact::new(story.at(2000).instant);
    assert_eq!(story.reason_at(2000), "ClusterUnreachable");
}

#[test]
fn a_cluster_that_is_not_accepted_gets_no_grace() {
    let mut story = Story::connected();
    story.accepted = false;
    assert_eq!(story.reason_at(1), NOT_ACCEPTED);
    let expected = (ConditionStatus::False, "HubClusterAdminDenied");
    assert_eq!(story.condition(condition::HUB_ACCEPTED), expected);
    (story.accepted, story.contact) = (true, Contact::new(story.at(2).instant));
    assert_eq!(story.reason_at(2), CONNECTING);
}

#[test]
fn a_skewed_clock_is_shown_and_costs_no_reachability() {
    let mut story = Story::connected();
    assert!(
        story
            .contact
            .heartbeat(story.at(900).time, String::new(), story.at(10), GRACE)
    );
    assert_eq!(story.reason_at(10), "Connected");
    assert_eq!(
        story.condition(condition::CLOCK_SYNCED).0,
        ConditionStatus::False
    );
}
