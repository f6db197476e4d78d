//! A cluster without I/O, driven by a seed: the real scheduler, agents, records and conditional
//! writes, around a model of etcd and of the writers.
//!
//! Nodes hear of changes late, their writes arrive late or not at all, and they crash, freeze and
//! leave between any two steps. [`World::check`] runs after each step.

mod etcd;
mod process;
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_core::{Mode, Span, Ts};
use spanfeed_engine::State;
use spanfeed_sink::Delivery;

use self::etcd::Etcd;
use self::process::Process;
use crate::scheduler::STEPS_MAX;
use crate::txn::Txn;
use crate::{Definition, Feed, Policy, View};

/// Each is a region of its own.
const KEYS: &[u8; 16] = b"abcdefghijklmnop";
const TICK_MS: u64 = 100;
const LEASE_TICKS: u64 = 20;
const POLICY: Policy = Policy { split_regions: 6, hot_load: 1000 };

struct World {
    etcd: Etcd,
    processes: Vec<Process>,
    /// Writes that have left their nodes.
    in_flight: Vec<Txn>,
    outside: Outside,
    /// The revision, and the number of writers started, at the last check.
    checked: (i64, usize),
}

/// The source and the sinks.
struct Outside {
    rng: fastrand::Rng,
    tick: u64,
    /// Changes a second, by key.
    loads: BTreeMap<u8, u64>,
    /// Every region has been merged into its neighbours.
    shrunk: bool,
    /// Keys that sinks refuse.
    refused: BTreeSet<u8>,
    /// By the feed's uid and the key.
    sinks: BTreeMap<(String, u8), Key>,
    started: BTreeSet<u64>,
}

/// What a sink has of one key.
#[derive(Default)]
struct Key {
    /// Everything up to here has been sent, with no gap.
    sent: Ts,
    /// A write may still be on its way.
    dirty: bool,
    /// Writers that have opened the sink, and that no successor has fenced.
    unfenced: BTreeSet<u64>,
}

impl World {
    fn new(seed: u64, nodes: usize) -> Self {
        let (loads, refused, sinks, started) = Default::default();
        let rng = fastrand::Rng::with_seed(seed);
        let outside = Outside { rng, tick: 1000, loads, shrunk: false, refused, sinks, started };
        let mut world = Self {
            etcd: Etcd::default(),
            processes: Vec::new(),
            in_flight: Vec::new(),
            checked: (0, 0),
            outside,
        };
        (0..nodes).for_each(|_| world.add_process());
        world
    }

    fn view(&self) -> &View {
        &self.etcd.view
    }

    fn add_process(&mut self) {
        self.processes.push(Process::join(&mut self.etcd, self.outside.tick));
    }

    /// Does nothing if the id is taken.
    fn create(&mut self, id: &str, copy: bool, spreads: bool) {
        let (now, span) = (self.outside.now(), Span::new("a", "q"));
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
            let key = || Key { sent: feed.definition.start_ts, ..Key::default() };
            self.outside.sinks.extend(KEYS.map(|name| ((feed.uid.clone(), name), key())));
        }
    }

    fn command(&mut self, id: &str, change: impl FnOnce(&mut Feed)) {
        let Some(mut feed) = self.view().feed(id).cloned() else { return };
        change(&mut feed);
        assert!(self.etcd.commit(&Txn::feed(id, self.view().feeds[id].revision, &feed)));
    }

    fn resync(&mut self, id: &str, span: &Span) {
        let (now, Some(feed)) = (self.outside.now(), self.view().feed(id).cloned()) else { return };
        self.command(id, |feed| feed.resync(span, now).unwrap());
        keys_in(span).for_each(|key| self.outside.key(&feed.uid, key).sent = Ts::ZERO);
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
        self.in_flight.extend(self.processes[index].act(action, &mut self.etcd, &mut self.outside));
    }

    fn pass_time(&mut self) {
        self.outside.tick += 1;
        self.etcd.expire(self.outside.tick);
        self.processes.retain(|process| !process.has_left);
    }

    fn check(&mut self) {
        // Nothing else can break what held before.
        let now = (self.view().revision, self.outside.started.len());
        if std::mem::replace(&mut self.checked, now) == now {
            return;
        }
        let (view, mut writing) = (self.view(), BTreeSet::new());
        for process in self.processes.iter().filter(|process| process.may_write(self.outside.tick))
        {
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
                assert!(state.needs() > Ts::ZERO, "{id} holds GC at the beginning of time");
                for key in keys_in(&slot.span()) {
                    let sent = self.outside.sinks[&(feed.uid.clone(), key)].sent;
                    assert!(
                        state.progress.at(&[key]) <= Some(sent),
                        "the checkpoint of {id} has passed unsent data"
                    );
                }
            }
        }
        let steps =
            view.feeds().filter(|(_, feed)| feed.step.as_ref().is_some_and(|step| !step.pinned));
        // An owner that is behind may not know yet of the steps that it began last.
        assert!(steps.count() <= 2 * STEPS_MAX, "too many steps at once");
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

impl Outside {
    fn now(&self) -> Ts {
        Ts::from_parts(self.tick * TICK_MS, 0)
    }

    fn key(&mut self, uid: &str, key: u8) -> &mut Key {
        self.sinks.get_mut(&(uid.to_owned(), key)).unwrap()
    }

    fn load(&self, span: &Span) -> u64 {
        keys_in(span).filter_map(|key| self.loads.get(&key)).sum()
    }
}

fn keys_in(span: &Span) -> impl Iterator<Item = u8> + use<> {
    let span = span.clone();
    KEYS.iter().copied().filter(move |key| span.contains(&[*key]))
}
