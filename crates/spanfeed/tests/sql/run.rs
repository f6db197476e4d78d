//! Carries out a script's steps on a live TiDB, while feeds follow it.

use fastrand::Rng;
use spanfeed_testkit::Pd;
use spanfeed_testkit::sql::{LiveSource, Session, live_source};

use crate::fault::Outcome;
use crate::feeds::{Event, Feeds, Plan};
use crate::judge::{Snapshot, drop_databases};
use crate::locks::Lock;
use crate::script::{Script, Statement, Step, TableName};
use crate::source::values::Values;
use crate::source::writer::Writer;
use crate::source::{Answer, Clients};

/// The session of the directives that write.
const WRITER: &str = "writer";

pub struct Run {
    /// The steps so far, without writes that changed nothing.
    pub transcript: Script,
    /// What the feeds were told, each with the source's ts at that moment.
    pub events: Vec<(u64, Event)>,
    pub source: LiveSource,
    /// Before the first statement.
    pub start_ts: u64,
    pub feeds: Feeds,
    clients: Clients,
    pd: Pd,
    random: Rng,
    _globals: Lock,
}

impl Run {
    /// Drops what an earlier run left of the plan's databases.
    pub async fn begin(plan: Plan, is_lenient: bool) -> Self {
        let source = live_source().await;
        let pd = Pd::new(vec![source.pd.to_string()], None);
        let transcript = Script {
            is_copy: plan.is_copy,
            is_lenient,
            settings: plan.settings.clone(),
            models: plan.models.clone(),
            steps: Vec::new(),
        };
        let feeds = Feeds::new(plan, source.pd.to_string()).await;
        let _globals = Lock::globals(feeds.plan.sets_globals).await;
        let mut clients = Clients::connect(source.tidb).await;
        if clients.inspector.query("SELECT @@tidb_enable_check_constraint").await[0][0] == "0" {
            clients.inspector.query("SET GLOBAL tidb_enable_check_constraint = ON").await;
        }
        drop_databases(&mut clients.inspector, &feeds.plan.databases).await;
        let start_ts = pd.now().await;
        let random = Rng::with_seed(1);
        Self {
            transcript,
            events: Vec::new(),
            source,
            start_ts,
            feeds,
            clients,
            pd,
            random,
            _globals,
        }
    }

    pub async fn play(&mut self, script: &Script) -> Outcome {
        for step in &script.steps {
            match step {
                Step::Write(tables) => self.write(tables).await,
                Step::WriteInEachState(tables, ddl) => {
                    self.write_in_each_state(tables, ddl).await?
                }
                _ => self.step(step.clone()).await?,
            }
        }
        self.finish().await
    }

    /// Takes any step but those that make up their own writes.
    pub async fn step(&mut self, step: Step) -> Outcome {
        if let Step::Sql(statement) = step {
            let answer = self.execute(statement.clone()).await;
            self.check(&statement, &answer);
            return Ok(());
        }
        self.transcript.steps.push(step.clone());
        match step {
            Step::Hold(tables, ddl) => {
                self.release().await;
                self.clients.hold(&tables, &ddl).await;
                Ok(())
            }
            Step::NextState => {
                self.announce(Event::StateEnds).await?;
                self.clients.next_state().await;
                Ok(())
            }
            Step::Release => {
                self.release().await;
                Ok(())
            }
            Step::FeedStarts => {
                self.clients.close_default_session();
                self.announce(Event::Start).await
            }
            Step::Kill => self.announce(Event::Kill).await,
            Step::CatchUp => self.announce(Event::CatchUp).await,
            Step::Compare => self.compare().await,
            Step::AddRule(table) => self.announce(Event::AddRule(table)).await,
            Step::Resync(table) => self.announce(Event::Resync(table)).await,
            Step::Sql(_) | Step::Write(_) | Step::WriteInEachState(..) => unreachable!(),
        }
    }

    /// Compares every route's target with the source.
    pub async fn finish(&mut self) -> Outcome {
        self.compare().await?;
        self.feeds.finish().await
    }

    /// Leaves shared servers with little for later feeds to read.
    pub async fn clean_up(mut self) {
        self.clients.release().await;
        drop_databases(&mut self.clients.inspector, &self.feeds.plan.databases).await;
        self.feeds.clean_up().await;
    }

    pub fn inspector(&mut self) -> &mut Session {
        &mut self.clients.inspector
    }

    pub fn is_holding(&self) -> bool {
        self.clients.is_holding()
    }

    pub async fn execute(&mut self, statement: Statement) -> Answer {
        let is_write = ["INSERT", "REPLACE", "UPDATE", "DELETE"].contains(&&*statement.verb());
        self.transcript.steps.push(Step::Sql(statement.clone()));
        let answer = self.clients.execute(&statement).await;
        // A refused DDL stays, since its job may have taken steps before it was rolled back.
        if is_write && !matches!(answer, Ok(1..)) {
            self.transcript.steps.pop();
        }
        answer
    }

    /// Lets a held DDL finish, and says whether the source took it.
    pub async fn release(&mut self) -> bool {
        let Some((ddl, answer)) = self.clients.release().await else { return false };
        self.check(&ddl, &answer);
        answer.is_ok()
    }

    async fn write_in_each_state(&mut self, tables: &[TableName], ddl: &Statement) -> Outcome {
        self.step(Step::Hold(tables.to_vec(), ddl.clone())).await?;
        let was_held = self.is_holding();
        while self.is_holding() {
            self.write(tables).await;
            self.step(Step::NextState).await?;
        }
        self.step(Step::Release).await?;
        assert!(was_held, "no state of this DDL was held: {}", ddl.sql);
        self.write(tables).await;
        Ok(())
    }

    /// A state may refuse some writes, such as those to a partition that is being dropped.
    async fn write(&mut self, tables: &[TableName]) {
        for table in tables {
            let inspector = &mut self.clients.inspector;
            let writer = Writer::new(inspector, table, Values::Tame, &mut self.random).await;
            let Some(statements) = writer.map(|mut writer| writer.one_of_each()) else { continue };
            let mut answers = Vec::new();
            for sql in statements {
                answers.push(self.execute(Statement::new(WRITER, sql)).await);
            }
            let has_written = answers.iter().any(|answer| matches!(answer, Ok(1..)));
            assert!(has_written, "{table} took no write: {answers:?}");
        }
    }

    async fn compare(&mut self) -> Outcome {
        self.release().await;
        let Plan { databases, models, .. } = &self.feeds.plan;
        let shown = if models.is_empty() { databases } else { models };
        let expected = Snapshot::read(&mut self.clients.inspector, shown).await;
        self.announce(Event::Compare(expected)).await
    }

    async fn announce(&mut self, event: Event) -> Outcome {
        let ts = self.pd.now().await;
        self.events.push((ts, event.clone()));
        self.feeds.handle(ts, event).await
    }

    fn check(&self, statement: &Statement, answer: &Answer) {
        let is_expected = answer.is_err() == statement.must_be_refused;
        assert!(self.transcript.is_lenient || is_expected, "{statement} gave {answer:?}");
    }
}
