//! Regular expressions that are small enough to have ten thousand of.
//!
//! The `regex` crate trades memory for speed. It spells each class out as UTF-8 and gives each
//! expression caches of its own, which is about 20 KiB for a plain name and more for each `\w`. Rules
//! are many and names are short. So this takes that crate's parser, and runs an automaton over whole
//! characters, at 16 bytes a state. The two match the same texts.

use regex_automata::util::look::{Look, LookMatcher};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{self, Hir, HirKind, Repetition};

use super::class::Class;

const LENGTH_MAX: usize = 32 << 10;
const STATES_MAX: usize = 65_536;

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    states: Box<[State]>,
    start: StateId,
}

type StateId = u32;

#[derive(Clone, Debug)]
enum State {
    Match,
    /// Takes one character of the class.
    Take(Class, StateId),
    /// Takes nothing, and goes on only where the assertion holds, such as `^` or `\b`.
    Assert(Look, StateId),
    Fork(StateId, StateId),
}

/// Builds from the end to the start, so each state knows its successor.
struct Compiler {
    states: Vec<State>,
}

impl Pattern {
    /// The error is one line.
    pub fn new(regex: &str, case_sensitive: bool) -> Result<Self, String> {
        if regex.len() > LENGTH_MAX {
            return Err(format!("a pattern has at most {LENGTH_MAX} bytes"));
        }
        spanfeed_core::check_pattern_classes(regex)?;
        let mut parser = ParserBuilder::new().case_insensitive(!case_sensitive).build();
        let tree = parser.parse(regex).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let mut compiler = Compiler { states: Vec::new() };
        let end = compiler.add(State::Match)?;
        let start = compiler.compile(&tree, end)?;
        Ok(Self { states: compiler.states.into(), start })
    }

    /// What it takes of memory, apart from its classes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.states)
    }

    pub(super) fn classes(&self) -> impl Iterator<Item = &Class> {
        self.states.iter().filter_map(|state| match state {
            State::Take(class, _) => Some(class),
            _ => None,
        })
    }

    /// Whether it matches anywhere in `text`.
    pub fn is_match(&self, text: &str) -> bool {
        let State::Assert(Look::Start, mut id) = *self.state(self.start) else {
            return self.search(text, 0, self.start, false);
        };
        // Most rules begin with a fixed prefix, and most names fail it. That needs no allocation.
        let mut rest = text.chars();
        while let State::Take(class, next) = self.state(id) {
            if !rest.next().is_some_and(|c| class.contains(c)) {
                return false;
            }
            id = *next;
        }
        self.search(text, text.len() - rest.as_str().len(), id, true)
    }

    /// Follows all paths together, so it visits each state at most once for each character.
    fn search(&self, text: &str, mut at: usize, start: StateId, is_anchored: bool) -> bool {
        let looks = LookMatcher::new();
        let mut visited_at = vec![usize::MAX; self.states.len()];
        let mut present = vec![start];
        let mut following = Vec::new();
        while !present.is_empty() {
            let character = text[at..].chars().next();
            while let Some(id) = present.pop() {
                if std::mem::replace(&mut visited_at[id as usize], at) == at {
                    continue;
                }
                match self.state(id) {
                    State::Match => return true,
                    State::Fork(one, other) => present.extend([*one, *other]),
                    State::Assert(look, next) if looks.matches(*look, text.as_bytes(), at) => {
                        present.push(*next);
                    }
                    State::Take(class, next) if character.is_some_and(|c| class.contains(c)) => {
                        following.push(*next);
                    }
                    State::Assert(..) | State::Take(..) => {}
                }
            }
            let Some(character) = character else { break };
            at += character.len_utf8();
            if !is_anchored {
                following.push(start);
            }
            std::mem::swap(&mut present, &mut following);
        }
        false
    }

    fn state(&self, id: StateId) -> &State {
        &self.states[id as usize]
    }
}

impl Compiler {
    /// Returns the state from which to match `tree` and then go on at `next`.
    fn compile(&mut self, tree: &Hir, mut next: StateId) -> Result<StateId, String> {
        match tree.kind() {
            HirKind::Empty => Ok(next),
            HirKind::Literal(literal) => {
                for c in String::from_utf8_lossy(&literal.0).chars().rev() {
                    next = self.add(State::Take(Class::new([(c, c)]), next))?;
                }
                Ok(next)
            }
            HirKind::Class(hir::Class::Unicode(class)) => {
                let ranges = class.iter().map(|range| (range.start(), range.end()));
                self.add(State::Take(Class::new(ranges), next))
            }
            // The parser lets only ASCII be matched as bytes.
            HirKind::Class(hir::Class::Bytes(class)) => {
                let ranges = class.iter().map(|range| (range.start().into(), range.end().into()));
                self.add(State::Take(Class::new(ranges), next))
            }
            HirKind::Look(look) => {
                let look = Look::from_repr(look.as_repr()).ok_or("an assertion is unknown")?;
                self.add(State::Assert(look, next))
            }
            HirKind::Capture(group) => self.compile(&group.sub, next),
            HirKind::Concat(parts) => {
                parts.iter().rev().try_fold(next, |next, part| self.compile(part, next))
            }
            HirKind::Alternation(branches) => {
                let mut start = self.compile(&branches[0], next)?;
                for branch in &branches[1..] {
                    let other = self.compile(branch, next)?;
                    start = self.add(State::Fork(start, other))?;
                }
                Ok(start)
            }
            HirKind::Repetition(repetition) => self.repeat(repetition, next),
        }
    }

    fn repeat(&mut self, repetition: &Repetition, next: StateId) -> Result<StateId, String> {
        let Repetition { min, max, sub, .. } = repetition;
        let mut start = next;
        if let Some(max) = max {
            for _ in *min..*max {
                let once_more = self.compile(sub, start)?;
                start = self.add(State::Fork(once_more, next))?;
            }
        } else {
            // The loop's body leads back to its fork, so the fork is completed afterwards.
            start = self.add(State::Fork(next, next))?;
            let body = self.compile(sub, start)?;
            self.states[start as usize] = State::Fork(body, next);
        }
        for _ in 0..*min {
            start = self.compile(sub, start)?;
        }
        Ok(start)
    }

    fn add(&mut self, state: State) -> Result<StateId, String> {
        if self.states.len() == STATES_MAX {
            return Err(format!(
                "with its repetitions written out, a pattern has at most {STATES_MAX} parts"
            ));
        }
        self.states.push(state);
        Ok(self.states.len() as StateId - 1)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use regex::RegexBuilder;

    use super::*;

    const ATOMS: [&str; 24] = [
        "a",
        "b",
        "K",
        "é",
        "σ",
        "表",
        "_",
        ".",
        r"\d",
        r"\w",
        r"\W",
        "[a-k]",
        "[^b]",
        r"\p{Greek}",
        r"(?-u:\w)",
        "[a&&b]",
        "^",
        "$",
        "(?m:^)",
        "(?m:$)",
        r"\b",
        r"\B",
        r"\b{start}",
        "()",
    ];
    const REPETITIONS: [&str; 7] = ["*", "+", "?", "*?", "{2}", "{0,2}", "{2,}"];
    /// With the Kelvin sign and the final sigma, which fold to other letters.
    const LETTERS: &str = "aAbk\u{212a}ÉéΣς表_7٣ \n";

    fn expression(random: &mut Rng, depth: u8) -> String {
        if depth == 0 {
            return random.choice(ATOMS).unwrap().to_owned();
        }
        let first = expression(random, depth - 1);
        match random.u8(..5) {
            0 => first,
            1 => format!("(?:{first}){}", random.choice(REPETITIONS).unwrap()),
            2 => format!("({first}|{})", expression(random, depth - 1)),
            _ => first + &expression(random, depth - 1),
        }
    }

    #[test]
    fn it_matches_what_the_regex_crate_matches() {
        let mut random = Rng::with_seed(1);
        let letters = Vec::from_iter(LETTERS.chars());
        for _ in 0..400 {
            let inner = expression(&mut random, 3);
            let regex = if random.bool() { format!("^{inner}$") } else { inner };
            let case_sensitive = random.bool();
            let ours = Pattern::new(&regex, case_sensitive).unwrap();
            let theirs = RegexBuilder::new(&regex).case_insensitive(!case_sensitive).build();
            let theirs = theirs.unwrap();
            for length in (0..5).cycle().take(100) {
                let text = String::from_iter((0..length).map(|_| random.choice(&letters).unwrap()));
                assert_eq!(ours.is_match(&text), theirs.is_match(&text), "{regex} on {text:?}");
            }
        }
    }

    #[test]
    fn repetitions_cannot_make_it_large_or_endless() {
        assert!(Pattern::new("(a{1000}){1000}", true).unwrap_err().contains("65536 parts"));
        assert!(Pattern::new("((){999999999}){999999999}", true).unwrap().is_match(""));
        assert!(!Pattern::new("^((a*)*)*b", true).unwrap().is_match(&"a".repeat(1000)));
    }
}
