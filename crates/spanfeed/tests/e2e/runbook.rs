//! Runs the commands of a page of the manual.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::common::{BINARY, run, testdata};

pub fn page(name: &str) -> String {
    std::fs::read_to_string(testdata("../docs").join(name)).unwrap()
}

pub struct Runbook {
    page: String,
    /// The headings whose commands have yet to run.
    pub unused: BTreeSet<String>,
    pub variables: Vec<(&'static str, String)>,
    pub dir: TempDir,
}

impl Runbook {
    pub fn open(name: &str, variables: Vec<(&'static str, String)>) -> Self {
        let page = page(name);
        let with_commands = page.split("\n## ").filter(|section| section.contains("```"));
        let unused = with_commands.map(|it| it.lines().next().unwrap().to_owned()).collect();
        Self { page, unused, variables, dir: TempDir::new().unwrap() }
    }

    /// Runs all the commands under a heading, in one shell.
    pub async fn follow(&mut self, heading: &str) {
        let section = self.page.split("\n## ").find(|it| it.lines().next() == Some(heading));
        let blocks = section.unwrap().split("```sh").skip(1);
        let script: String = blocks.map(|block| block.split_once("```").unwrap().0).collect();
        let programs = Path::new(BINARY).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell.args(["-eux", "-c", &script]).envs(self.variables.clone()).current_dir(&self.dir);
        shell.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        shell.env("XDG_STATE_HOME", self.dir.path());
        run(&mut shell).await.assert_code(0);
        self.unused.remove(heading);
    }
}

/// The first group of each match.
pub fn found(pattern: &str, text: &str) -> Vec<String> {
    regex::Regex::new(pattern).unwrap().captures_iter(text).map(|it| it[1].to_owned()).collect()
}
