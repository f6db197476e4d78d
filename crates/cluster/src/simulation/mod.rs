//! A cluster without I/O, driven by a seed: the real scheduler, agents, records and conditional
//! writes, around a model of etcd and of the writers.
//!
//! Nodes hear of changes late, their writes arrive late or not at all, and they crash, freeze and
//! leave between any two steps. [`World::check`] runs after each step.

mod environment;
mod etcd;
mod process;
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_core::{Mode, Span, Ts};
use spanfeed_engine::State;
use spanfeed_sink::Delivery;

use self::environment::{Environment, KEYS, SinkKey, TICK_MS, keys_in};
use self::etcd::Etcd;
use self::process::Process;
use crate::scheduler::REASSIGNMENTS_MAX;
use crate::txn::Txn;
use crate::{Definition, Feed, View};

struct World {
    etcd: Etcd,
    processes: Vec<Process>,
    /// Writes that have left their nodes.
    in_flight: Vec<Txn>,
    env: Environment,
    /// The revision, and the number of writers started, at the last check.
    checked: (i64, usize),
}

impl World {
    fn new(seed: u64, nodes: usize) -> Self {
        let mut world = Self {
            etcd: Etcd::default(),
            processes: Vec::new(),
            in_flight: Vec::new(),
            checked: (0, 0),
            env: Environment::new(seed),
        };
        (0..nodes).for_each(|_| world.add_process());
        world
    }

    fn view(&self) -> &View {
        &self.etcd.view
    }

    fn add_process(&mut self) {
        self.processes.push(Process::join(&mut self.etcd, self.env.tick));
    }

    /// Does nothing if the id is taken.
    fn create(&mut self, id: &str, copy: bool, spreads: bool) {
        let now = self.env.now();
        let span = Span::new("a", "q");
        let state = if copy {
            State::copying(Mode::Raw, span, now, Ts::MAX)
        } else {
            State::starting(span, now)
        };
        let definition = Definition {
            sink_uri: "blackhole://".into(),
            created: String::new(),
            creator_version: String::new(),
            mode: Mode::Raw,
            keyspace: None,
            format: "raw".into(),
            start_key: "a".into(),
            end_key: "q".into(),
            start_ts: state.start_ts,
            target_ts: None,
            delivery: Delivery::Eager,
            rate: None,
            spreads,
            sort_engine: String::new(),
            opts: BTreeMap::new(),
            config: Default::default(),
        };
        let feed = Feed::new(format!("{id}-{}", self.view().revision), definition, state, copy);
        if self.etcd.commit(&Txn::feed(id, 0, &feed)) {
            let key = || SinkKey { sent: feed.definition.start_ts, ..SinkKey::default() };
            self.env.sinks.extend(KEYS.map(|name| ((feed.uid.clone(), name), key())));
        }
    }

    fn command(&mut self, id: &str, change: impl FnOnce(&mut Feed)) {
        let Some(mut feed) = self.view().feed(id).cloned() else { return };
        change(&mut feed);
        assert!(self.etcd.commit(&Txn::feed(id, self.view().feeds[id].revision, &feed)));
    }

    fn resync(&mut self, id: &str, span: &Span) {
        let now = self.env.now();
        let Some(feed) = self.view().feed(id).cloned() else { return };
        self.command(id, |feed| feed.resync(span, now).unwrap());
        keys_in(span).for_each(|key| self.env.key(&feed.uid, key).sent = Ts::ZERO);
    }

    fn run(&mut self, seconds: u64) {
        (0..seconds * 1000 / TICK_MS).for_each(|_| self.tick());
    }

    /// Everything that can happen happens, in order and without delay.
    fn tick(&mut self) {
        self.pass_time();
        for index in 0..self.processes.len() {
            (0..process::ACTIONS).for_each(|action| self.act(index, action));
            while !self.in_flight.is_empty() {
                self.etcd.commit(&self.in_flight.remove(0));
            }
            self.processes[index].hear(&self.etcd, usize::MAX);
        }
        self.check();
    }

    fn act(&mut self, index: usize, action: usize) {
        self.in_flight.extend(self.processes[index].act(action, &mut self.etcd, &mut self.env));
    }

    fn pass_time(&mut self) {
        self.env.tick += 1;
        self.etcd.expire(self.env.tick);
        self.processes.retain(|process| !process.has_left);
    }

    fn check(&mut self) {
        // Nothing else can break what held before.
        let now = (self.view().revision, self.env.started.len());
        if std::mem::replace(&mut self.checked, now) == now {
            return;
        }
        let view = self.view();
        let mut writing = BTreeSet::new();
        for process in self.processes.iter().filter(|process| process.may_write(self.env.tick)) {
            for writer in process.writers.values() {
                for key in keys_in(&writer.slot.span()) {
                    assert!(
                        writing.insert((&writer.feed_id, key)),
                        "key {} of {} has two writers",
                        key as char,
                        writer.feed_id
                    );
                }
            }
        }
        assert_eq!(view.unreadable, BTreeMap::new());
        for (id, feed) in view.feeds() {
            let keys: Vec<_> = feed.slots.iter().flat_map(|slot| keys_in(&slot.span())).collect();
            assert_eq!(
                (&keys[..], feed.span()),
                (&KEYS[..], Span::new("a", "q")),
                "the spans of {id} do not tile it"
            );
            assert!(feed.definition.spreads || feed.slots.len() == 1, "{id} was cut");
            for slot in &feed.slots {
                let state = view.state(feed, slot);
                assert!(state.needed_ts() > Ts::ZERO, "{id} holds GC at the beginning of time");
                for key in keys_in(&slot.span()) {
                    let sent = self.env.sinks[&(feed.uid.clone(), key)].sent;
                    assert!(
                        state.progress.at(&[key]) <= Some(sent),
                        "the checkpoint of {id} has passed unsent data"
                    );
                }
            }
        }
        let reassignments = view.feeds().filter(|(_, feed)| {
            feed.reassignment.as_ref().is_some_and(|reassignment| !reassignment.pinned)
        });
        // An owner that is behind may not know yet of the reassignments that it began last.
        assert!(reassignments.count() <= 2 * REASSIGNMENTS_MAX, "too many reassignments at once");
    }

    /// The feed's spans with their nodes, such as `a..i:1 i..q:2`.
    fn layout(&self, id: &str) -> String {
        let slots = self.view().feed(id).unwrap().slots.iter();
        let show = |slot: &crate::Slot| {
            format!("{}:{}", slot.span(), slot.writer.as_ref().map_or("-", |it| &it.node))
        };
        slots.map(show).collect::<Vec<_>>().join(" ")
    }
}
