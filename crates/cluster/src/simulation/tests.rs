use std::time::Duration;

use super::process::LEASE_TICKS;
use super::*;
use crate::FeedState;

const FEEDS: [&str; 2] = ["x", "y"];

/// How far a span has got on its way from one writer to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Stopping,
    Ended,
    Reported,
    Assigned,
    Started,
    Opened,
}

impl World {
    /// The phase of some span that is on its way, and the process that it is with.
    fn moving(&mut self) -> Option<(Phase, usize)> {
        let view = self.view();
        let phase = |slot: &crate::Slot| {
            let writer = slot.writer.as_ref()?;
            let index = self.processes.iter().position(|it| it.identity.node == writer.node)?;
            let running = self.processes[index].writers.get(&writer.id);
            let report = view.report(slot);
            let phase = match (writer.stop, running) {
                _ if report.is_some_and(|it| it.end.is_some()) => Phase::Reported,
                (true, Some(_)) => Phase::Stopping,
                (true, None) => Phase::Ended,
                (false, None) => Phase::Assigned,
                (false, Some(running)) if running.opened.is_none() => Phase::Started,
                (false, Some(_)) => {
                    report.is_none_or(|it| it.checkpoint.is_none()).then_some(Phase::Opened)?
                }
            };
            Some((phase, index))
        };
        let moving: Vec<_> =
            view.feeds().flat_map(|(_, feed)| &feed.slots).filter_map(phase).collect();
        self.env.rng.choice(moving)
    }

    /// Kills the node that a moving span is with, the owner, or both.
    fn crash_a_move(&mut self) -> Option<(Phase, [bool; 2])> {
        let (phase, index) = self.moving()?;
        let owner = self.view().owner()?.to_owned();
        let node = self.processes[index].identity.node.clone();
        let victims = self.env.rng.choice([[true, false], [false, true], [true, true]])?;
        let dies = |id: &String| {
            [*id == node, *id == owner].iter().zip(victims).any(|(is, dies)| *is && dies)
        };
        self.processes.retain(|process| !dies(&process.identity.node));
        (node != owner).then_some((phase, victims))
    }

    fn disturb(&mut self) {
        let rng = &mut self.env.rng;
        let feed = FEEDS[rng.usize(..2)];
        let key = KEYS[rng.usize(..16)];
        let index = rng.usize(..self.processes.len());
        let node = self.processes[index].identity.node.clone();
        let first = rng.bool();
        let second = rng.bool();
        match rng.u8(..14) {
            0 => self.processes[index].frozen_until = self.env.tick + rng.u64(..2 * LEASE_TICKS),
            1 => self.processes[index].agent.report.leaving = true,
            2 => {
                if let Some(owner) = &self.etcd.view.owner {
                    self.in_flight.push(Txn::resign(owner.revision));
                }
            }
            3 => {
                self.env.loads =
                    BTreeMap::from_iter((key..key + 4).map(|key| (key, rng.u64(..2000))))
            }
            4 => self.env.loads.clear(),
            5 => self.env.refused = BTreeSet::from_iter((first && second).then_some(key)),
            6 => self.command(feed, Feed::pause),
            7 | 8 => self.command(feed, Feed::resume),
            9 if first && second => self.command(feed, |feed| feed.halt(FeedState::Removed)),
            9 => self.command(feed, Feed::rebalance),
            10 => self.resync(feed, &Span::new(vec![key], vec![key + 3])),
            11 => self.create(feed, first, feed == "x" || second),
            _ => self.command(feed, |feed| {
                let id = feed.slots[key as usize % feed.slots.len()]
                    .writer
                    .as_ref()
                    .map_or(0, |it| it.id);
                feed.move_span(id, &node);
            }),
        }
    }

    fn step_at_random(&mut self) -> Option<(Phase, [bool; 2])> {
        while self.processes.len() < 3 {
            self.add_process();
        }
        let rng = &mut self.env.rng;
        let index = rng.usize(..self.processes.len());
        let action = rng.usize(..process::ACTIONS);
        match rng.u32(..1000) {
            0..2 => return self.crash_a_move(),
            2..12 => self.disturb(),
            12..60 => self.pass_time(),
            60..300 => self.processes[index].hear(&self.etcd, rng.usize(1..8)),
            lot @ 300..550 if !self.in_flight.is_empty() => {
                let txn = self.in_flight.swap_remove(rng.usize(..self.in_flight.len()));
                if lot >= 310 {
                    self.etcd.commit(&txn);
                }
            }
            _ => self.act(index, action),
        }
        None
    }

    fn assert_at_rest(&mut self) {
        let started = self.env.started.len();
        self.run(3);
        assert_eq!(self.env.started.len(), started, "spans are still being moved");
        for (id, feed) in self.view().feeds() {
            assert!(
                self.env.now().since(self.view().checkpoint(feed)) < Duration::from_secs(1),
                "{id} is behind"
            );
        }
        assert!(
            self.view().reports.keys().all(|node| self.view().is_alive(node)),
            "a dead node's report is kept"
        );
    }
}

#[test]
fn hazard_no_crash_in_a_move_gives_a_key_two_writers_or_lets_a_checkpoint_pass_unsent_data() {
    let seeds = std::env::var("SPANFEED_SEEDS")
        .map_or(40, |seeds| seeds.parse().expect("a number of seeds"));
    let mut crashes = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed, 3);
        FEEDS.iter().for_each(|id| world.create(id, seed % 2 == 0, true));
        for _ in 0..4000 {
            crashes.extend(world.step_at_random());
            world.check();
        }
        world.env.refused.clear();
        world.add_process();
        world.run(5);
        FEEDS.iter().for_each(|id| world.command(id, Feed::resume));
        world.run(10);
        world.assert_at_rest();
    }
    assert_eq!(
        crashes.len(),
        6 * 3,
        "some phase of a move saw no crash of its node, the owner or both: {crashes:?}"
    );
}

#[test]
fn a_feed_spreads_over_the_nodes_and_comes_together_when_its_regions_do() {
    let mut world = World::new(0, 3);
    world.create("x", false, true);
    world.run(5);
    assert_eq!(world.layout("x"), "a..e:1 e..i:3 i..q:2");
    world.assert_at_rest();
    world.env.shrunk = true;
    world.run(5);
    assert_eq!(world.view().feed("x").unwrap().slots.len(), 1, "{}", world.layout("x"));
}

#[test]
fn a_hot_span_is_split_and_merged_again_once_cold() {
    let mut world = World::new(0, 2);
    world.create("x", false, true);
    world.run(5);
    world.env.loads = BTreeMap::from([(b'a', 3000), (b'b', 3000)]);
    world.run(5);
    assert_eq!(world.layout("x"), "a..b:1 b..i:2 i..q:2");
    world.assert_at_rest();
    world.env.loads.clear();
    world.run(5);
    assert_eq!(world.view().feed("x").unwrap().slots.len(), 2, "{}", world.layout("x"));
}

#[test]
fn a_new_node_takes_its_share_of_many_feeds_a_few_at_a_time() {
    let mut world = World::new(0, 1);
    (0..24).for_each(|index| world.create(&format!("f{index}"), false, false));
    world.run(2);
    world.add_process();
    let mut most = 0;
    for _ in 0..50 {
        world.tick();
        most =
            most.max(world.view().feeds().filter(|(_, feed)| feed.reassignment.is_some()).count());
    }
    assert_eq!(most, REASSIGNMENTS_MAX);
    assert_eq!(
        world.processes.iter().map(|process| process.writers.len()).collect::<Vec<_>>(),
        [13, 11]
    );
    world.assert_at_rest();
}

#[test]
fn a_span_that_keeps_failing_backs_off_while_the_others_run_on() {
    let mut world = World::new(0, 2);
    world.create("x", false, true);
    world.run(5);
    let started = world.env.started.len();
    let stuck = world.env.now();
    world.env.refused.insert(b'a');
    world.run(120);
    let view = world.view();
    let feed = view.feed("x").unwrap();
    assert_eq!((feed.state, &*feed.error.as_ref().unwrap().message), (FeedState::Error, "refused"));
    assert!((8..=10).contains(&(world.env.started.len() - started)));
    assert!(view.checkpoint(feed) <= stuck);
    assert!(
        view.state(feed, feed.slots.last().unwrap()).progress.min()
            > stuck.plus(Duration::from_secs(119))
    );

    world.env.refused.clear();
    world.run(61);
    let feed = world.view().feed("x").unwrap();
    assert_eq!((feed.state, feed.error.clone()), (FeedState::Normal, None));
}

#[test]
fn a_feed_finishes_when_its_last_span_reaches_the_target() {
    let mut world = World::new(0, 3);
    world.create("x", true, true);
    let target_ts = world.env.now().plus(Duration::from_secs(6));
    world.command("x", |feed| feed.definition.target_ts = Some(target_ts));
    world.run(8);
    let feed = world.view().feed("x").unwrap();
    assert_eq!((feed.state, world.view().checkpoint(feed)), (FeedState::Finished, target_ts));
    assert_eq!(world.layout("x"), "a..e:- e..i:- i..q:-");
}
